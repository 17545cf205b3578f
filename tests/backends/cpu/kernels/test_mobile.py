"""Inputs large enough for the tuned kernels."""

import numpy as np
import pytest
from op_table import Case, each, randn, table_test, uniform

from refluid import apply, fluid
from refluid.fluid import layers


def swish(x):
    return x * np.clip(x / 6 + 0.5, 0, 1)


IMAGES = randn(2, 5, 31, 29) * 3
CASES = [
    Case("hard_swish", X=IMAGES, expect=swish, smooth=False),
    Case("conv2d", Input=randn(2, 70, 21, 23), Filter=randn(65, 70, 1, 1)),
    Case(
        "conv2d_batch_norm",
        Input=each(randn(4, 120, 2, 96), randn(9, 120, 1, 96)),
        Filter=randn(120, 1, 5, 5),
        **dict.fromkeys(["Scale", "Bias", "Mean", "Variance"], uniform(0.5, 2, 120)),
        groups=120,
        paddings=each([2, 2], [3, 1, 2, 2]),
        strides=each([1, 1], [2, 1]),
        output_format=each("", "NHWC"),
    ),
    Case(
        "pool2d",
        X=IMAGES,
        pooling_type="avg",
        ksize=[1, 1],
        adaptive=True,
        expect=lambda x: x.mean((2, 3), keepdims=True),
    ),
]
test_op = table_test(CASES)


@pytest.mark.reaches("generated_loops")
@pytest.mark.parametrize("images", [IMAGES, randn(1, 5, 2, 2)], ids=["large", "small"])
def test_a_chain_of_terms_by_channel_is_one_loop(images, bindings, forced):
    values = {"x": images, "bias": randn(5), "a": randn(1), "b": randn(1), "c": randn(1)}
    x, bias, a, b, c = (fluid.data(name, value.shape) for name, value in values.items())
    out = (layers.hard_swish(layers.elementwise_add(x, bias, axis=1) * a) + b) * c
    feed = {name: value.astype("float32") for name, value in values.items()}
    (got,) = fluid.Executor().run(feed=feed, fetch_list=[out])
    x, bias, a, b, c = values.values()
    np.testing.assert_allclose(got, (swish((x + bias[:, None, None]) * a) + b) * c, atol=1e-4)
    assert len(bindings) == 1


@pytest.mark.reaches("product_of_patches")
def test_a_window_that_covers_most_of_its_image_trains_as_a_product(bindings):
    values = {"x": randn(150, 40, 6, 6), "w": randn(70, 40, 5, 5)}

    def results(dtype):  # float64 runs the reference kernel
        with fluid.program_guard(fluid.Program()):
            x, w = (fluid.data(name, value.shape, dtype) for name, value in values.items())
            x.stop_gradient = w.stop_gradient = False
            out = apply("conv2d", Input=x, Filter=w)
            fetches = [out, *fluid.gradients(layers.square(out), [x, w])]
            feed = {name: value.astype(dtype) for name, value in values.items()}
            return fluid.Executor().run(feed=feed, fetch_list=fetches)

    for got, want in zip(results("float32"), results("float64"), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max())
    kernels = [binding.kernel.name for binding in bindings if binding.kernel]
    assert kernels.count("product_of_patches") == 2
