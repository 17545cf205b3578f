"""The channels-last kernels against the reference kernels, between guard values."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from refluid.backends.cpu.gemm.matmul import pack
from refluid.backends.cpu.matrices import transposed
from refluid.backends.cpu.nhwc import depthwise, patches, pooling, winograd
from refluid.backends.cpu.nhwc.geometry import axes_of
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE
from refluid.ops.nn.convolution import PatchProducts
from refluid.ops.nn.pooling import pool2d
from refluid.ops.nn.windows import WindowAxis

GUARD = 64
CHANNELS = st.sampled_from([1, 3, 8, 16, 21, 40, 64])


def geometries(kernel, step):
    sizes, paddings = st.integers(1, 19), st.integers(0, 4)
    axes = st.builds(WindowAxis, sizes, kernel, step, step, paddings, paddings)
    return st.lists(axes, min_size=2, max_size=2)


def guarded(array):
    """A copy with NaN on either side, and the memory that holds it."""
    memory = np.full(array.size + 2 * GUARD, np.nan, np.float32)
    memory[GUARD:-GUARD] = array.ravel()
    return memory[GUARD:-GUARD].reshape(array.shape), memory


def check(randn, convolve, lay_out, geometry, batch, groups, filter):
    image = randn(batch, groups * filter.shape[1], *(axis.size for axis in geometry))
    bias = randn(len(filter))
    want = PatchProducts(geometry, groups).result(image, filter, bias)
    want, image = (each.transpose(0, 2, 3, 1).reshape(-1, each.shape[1]) for each in (want, image))
    out, memory = guarded(np.full_like(want, np.nan))
    convolve(guarded(image)[0], *axes_of(geometry), lay_out(filter), bias, NO_EPILOGUE, out)
    np.testing.assert_allclose(out, want, atol=3e-5 * abs(want).max())
    assert np.isnan(memory).sum() == 2 * GUARD


@settings(max_examples=60)
@given(geometries(st.integers(1, 5), st.integers(1, 3)), st.integers(1, 3), CHANNELS, CHANNELS)
def test_patches(randn, threads, geometry, batch, channels, filters):
    filter = randn(filters, channels, *(axis.kernel for axis in geometry))
    check(randn, patches.convolve, lambda f: pack(patches.as_matrix(f)), geometry, batch, 1, filter)


@settings(max_examples=60)
@given(geometries(st.integers(1, 5), st.integers(1, 3)), st.integers(1, 3), CHANNELS)
def test_depthwise(randn, threads, geometry, batch, channels):
    filter = randn(channels, 1, *(axis.kernel for axis in geometry))
    check(randn, depthwise.convolve, depthwise.as_matrix, geometry, batch, channels, filter)


@settings(max_examples=40)
@given(geometries(st.just(3), st.just(1)), st.integers(1, 5), CHANNELS, CHANNELS)
def test_winograd(randn, threads, geometry, batch, channels, filters):
    filter = randn(filters, channels, 3, 3)
    check(randn, winograd.convolve, winograd.mixed_filter, geometry, batch, 1, filter)


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 4), CHANNELS, st.booleans())
def test_pooling(randn, threads, window, stride, padding, channels, is_max):
    assume(window <= 6 + 2 * padding)
    attrs = {"ksize": [window] * 2, "strides": [stride] * 2, "paddings": [padding] * 2}
    op = pool2d(attrs | {"pooling_type": "max" if is_max else "avg", "data_format": "NHWC"})
    images, boxes = guarded(randn(2, 6, 9, channels))[0], op.boxes((6, 9))
    images[1, 2, 3, 0] = np.nan
    edges = ((spans.starts, spans.ends) for spans in boxes)
    windows = pooling.Windows((6, 9), *edges)
    divisor, want = 1 if is_max else op.divisor(boxes, images.dtype), op.run(images)
    got = windows.reduce_pixels(images, is_max).transpose(0, 3, 1, 2)
    planes, want = guarded(images.transpose(0, 3, 1, 2))[0], want.transpose(0, 3, 1, 2)
    for each in got, windows.reduce_planes(planes, is_max):
        np.testing.assert_allclose(each / divisor, want, atol=1e-5)
    if is_max and padding < window:
        planes[...], d_out = (
            np.nan_to_num(planes).round(),
            guarded(randn(*want.shape))[0],
        )  # with ties
        want = op.replace(data_format="NCHW").backward(planes, d_out)
        np.testing.assert_allclose(windows.route_planes(planes, d_out), want, atol=1e-5)


@given(st.integers(0, 4), st.integers(0, 70), st.integers(0, 70))
def test_transposing(randn, threads, count, height, width):
    matrices = guarded(randn(count, height, width))[0]
    np.testing.assert_array_equal(transposed(matrices), matrices.mT)


def test_a_result_of_the_wrong_size_is_refused(randn):
    axes = axes_of([WindowAxis(4, 3, 1, 1, 1, 1)] * 2)
    with pytest.raises(ValueError, match="do not fit"):
        depthwise.convolve(randn(16, 2), *axes, randn(9, 2), randn(2), NO_EPILOGUE, randn(15, 2))
