import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from refluid.backends.cpu.conv import winograd
from refluid.backends.cpu.conv.convolution import DirectProducts
from refluid.backends.cpu.nhwc.training import PixelProducts
from refluid.ops.nn.convolution import PatchProducts
from refluid.ops.nn.windows import WindowAxis

AXES = st.builds(
    WindowAxis,
    size=st.integers(1, 40),
    kernel=st.integers(1, 4),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 3),
    before=st.integers(0, 4),
    after=st.integers(0, 4),
)


def check(randn, geometry, batch, groups, channels, filters, flipped=False, kind=DirectProducts):
    plain, direct = PatchProducts(geometry, groups), kind(geometry, groups)
    image = randn(batch, groups * channels, *(axis.size for axis in geometry))
    weights, bias = randn(groups * filters, channels, *plain.kernel), randn(groups * filters)
    result = randn(batch, groups * filters, *plain.output_sizes)
    if flipped:
        image, weights, result = (np.asfortranarray(each) for each in (image, weights, result))
    for name, operands in {
        "result": (image, weights, bias),
        "image": (result, weights),
        "filter": (image, result),
    }.items():
        want = getattr(plain, name)(*operands)
        got = getattr(direct, name)(*operands)
        np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max(), err_msg=name)


@settings(max_examples=100)
@given(
    st.lists(AXES, min_size=2, max_size=2),
    st.integers(1, 7),
    st.integers(1, 3),
    st.integers(1, 7),
    st.integers(1, 8),
    st.booleans(),
)
def test_any_geometry_matches_the_reference(
    randn, threads, geometry, batch, groups, channels, filters, flipped
):
    assume(
        all(
            axis.dilated_size < axis.before + axis.size + axis.after + axis.stride
            for axis in geometry
        )
    )
    check(randn, geometry, batch, groups, channels, filters, flipped)


@settings(max_examples=60)
@given(AXES, AXES, st.integers(1, 7), st.integers(1, 7), st.integers(1, 8), st.booleans())
def test_winograd_matches_the_reference(
    randn, threads, monkeypatch, down, across, batch, channels, filters, flipped
):
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 0)
    monkeypatch.setattr(winograd, "_FEWEST_PIXELS", 0)
    geometry = [
        down._replace(size=down.size + 5, kernel=3, stride=1, dilation=1),
        across._replace(stride=1),
    ]
    assume(across.dilated_size <= across.before + across.size + across.after)
    check(randn, geometry, batch, 1, channels, filters, flipped, winograd.WinogradProducts)


@pytest.mark.parametrize("kind", [DirectProducts, winograd.WinogradProducts])
@pytest.mark.parametrize(("size", "batch"), [(5, 151), (75, 2)], ids=["many small", "few large"])
def test_images_that_take_several_rounds(randn, threads, size, batch, kind):
    check(randn, [WindowAxis(size, 3, 1, 1, 1, 1)] * 2, batch, 1, 10, 13, kind=kind)


def test_shapes_that_do_not_fit_are_refused(randn):
    products = DirectProducts([WindowAxis(5, 3, 1, 1, 0, 0)] * 2, 1)
    with pytest.raises(ValueError, match="do not give"):
        products.result(randn(1, 2, 5, 4), randn(3, 2, 3, 3))


@settings(max_examples=60)
@given(AXES, AXES, st.integers(1, 9), st.integers(1, 20), st.integers(1, 20))
def test_products_of_pixels(randn, threads, down, across, batch, channels, filters):
    assume(min(down.output_size, across.output_size) > 0)
    geometry = [down, across]
    check(randn, geometry, batch, 1, channels, filters, kind=lambda axes, _: PixelProducts(axes))
