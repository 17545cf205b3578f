import numpy as np
import pytest
from op_table import Case, each, integers, kernels_match_reference, randn, uniform

from refluid.backends.cpu import jit, pool


def affine(width):
    return {"Scale": randn(width), "Bias": randn(width)}


IMAGES, ROWS = randn(7, 12, 21, 19), randn(3, 300, 37)
RUNNING = {**affine(12), "Mean": randn(12), "Variance": uniform(0.5, 2, 12)}
MASKED = np.where(ROWS > 1, -1e9, 10 * ROWS - 200)
TABLE = [
    Case("conv2d", Input=IMAGES, Filter=randn(17, 12, 3, 3), paddings=[1, 1]),
    Case("conv2d", Input=IMAGES, Filter=randn(90, 19, 3, 2), strides=[1, 2], data_format="NHWC"),
    Case("depthwise_conv2d", Input=IMAGES, Filter=randn(60, 1, 3, 3), groups=12, paddings=[1, 1]),
    Case("conv2d_transpose", Input=IMAGES, Filter=randn(12, 16, 3, 3), strides=[2, 2]),
    Case("depthwise_conv2d_transpose", Input=IMAGES, Filter=randn(12, 14, 3, 3), groups=4),
    Case("conv2d_batch_norm", Input=IMAGES, Filter=randn(12, 12, 5, 3), Shift=randn(12), **RUNNING),
    Case("batch_norm", X=randn(8, 12, 21, 19) + 9, **RUNNING, use_global_stats=each(False, True)),
    Case("inplace_abn", X=randn(8, 12, 21, 19), **RUNNING, activation="elu"),
    Case("layer_norm", X=ROWS + 9, **affine(37), begin_norm_axis=2),
    Case("layer_norm", X=ROWS, Bias=randn(300 * 37)),
    Case(
        "pool2d",
        X=randn(8, 12, 21, 19).round(),
        pooling_type="max",
        ksize=[3, 2],
        strides=[2, 3],
        paddings=[1, 0],
        ceil_mode=True,
        adaptive=each(False, True),
    ),
    Case("softmax", X=each(ROWS, MASKED)),
    Case(
        "softmax_with_cross_entropy",
        Logits=each(ROWS, MASKED),
        Label=integers(37, 3, 300, 1),
        ignore_index=5,
    ),
]


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def launches(request, monkeypatch):
    """The compiled kernels that have been run."""
    launched, run, share = set(), pool.run, pool.share

    def recording(tasks, *count):
        launched.update(task.func for task in tasks if isinstance(task.func, jit.Compiled))
        run(tasks, *count)

    monkeypatch.setattr(pool, "_configured", lambda: request.param)
    monkeypatch.setattr(pool, "GRAIN", 1)
    monkeypatch.setattr(pool, "PART_GRAIN", 1)
    monkeypatch.setattr(pool, "run", recording)
    monkeypatch.setattr(pool, "share", lambda k, *a, **o: launched.add(k) or share(k, *a, **o))
    return launched


@pytest.mark.parametrize("case", [c for row in TABLE for c in row.expanded()], ids=lambda c: c.op)
def test_kernel_matches_its_reference(case, launches):
    kernels_match_reference(case, forcing=[False])
    assert launches


@pytest.mark.parametrize(
    "case",
    [
        Case("conv2d", Input=randn(2, 3, 8, 8), Filter=randn(4, 3, 3, 3)),
        Case("conv2d", Input=randn(8, 1, 50, 128), Filter=randn(64, 1, 3, 128)),
        Case("batch_norm", X=randn(4000, 12), **RUNNING),
        Case("softmax", X=ROWS, axis=1),
    ],
    ids=["small", "window as wide as the image", "short rows", "inner axis"],
)
def test_numpy_keeps_what_suits_it(case, launches):
    kernels_match_reference(case, forcing=[False])
    general = "gemm.product", "matrices", "pointwise.calling"  # which serve other operators too
    assert all(kernel.function.__module__.endswith(general) for kernel in launches)
