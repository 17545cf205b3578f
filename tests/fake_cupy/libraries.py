"""The few calls of cuBLAS and of cuDNN's frontend that are used. Both work from raw addresses."""

import ctypes
import itertools
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fake_cupy import device


def _at(address, dtype, shape=(), strides=()):
    first = np.frombuffer((ctypes.c_char * 8).from_address(address), dtype, 1)
    return as_strided(first, shape, [stride * first.itemsize for stride in strides])


def _require_current(stream):
    if stream != device.get_current_stream().ptr:
        raise device.Misuse("a library's handle is set to another stream than the current one")


class Cublas:
    Math = SimpleNamespace(TF32_TENSOR_OP_MATH=3)

    def __init__(self):
        self.handles, self._numbers = {}, itertools.count(1)
        for letter, dtype in ("s", "float32"), ("d", "float64"):
            setattr(self, f"{letter}gemm_strided_batched", batched := self._batched(dtype))
            setattr(self, f"{letter}gemm", self._single(batched))

    def create(self):
        self.handles[number := next(self._numbers)] = SimpleNamespace(stream=0, workspace=0, mode=0)
        return number

    def destroy(self, handle):
        del self.handles[handle]

    def set_stream(self, handle, stream_id):
        self.handles[handle].stream, self.handles[handle].workspace = stream_id, 0

    def set_workspace(self, handle, workspace, workspace_size_in_bytes):
        self.handles[handle].workspace = workspace

    def set_math_mode(self, handle, mode):
        self.handles[handle].mode = mode

    @staticmethod
    def _single(batched):
        def gemm(handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
            batched(
                handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1
            )

        return gemm

    def _batched(self, dtype):
        def gemm(handle, transa, transb, m, n, k, alpha, *more):
            a, lda, stride_a, b, ldb, stride_b, beta, c, ldc, stride_c, batch_count = more
            state, factor = self.handles[handle], _at(alpha, dtype).copy()
            _require_current(state.stream)
            assert state.workspace and not _at(beta, dtype) and min(m, n, k, batch_count) > 0

            def matrices(address, is_transposed, rows, columns, leading, stride):
                assert leading >= (columns if is_transposed else rows)
                steps = (leading, 1) if is_transposed else (1, leading)
                return _at(address, dtype, (batch_count, rows, columns), (stride, *steps))

            left = matrices(a, transa, m, k, lda, stride_a)
            right = matrices(b, transb, k, n, ldb, stride_b)
            out = matrices(c, 0, m, n, ldc, stride_c)
            name = "cublas in TF32" if state.mode else "cublas"
            device.launch(name, lambda: np.copyto(out, factor * (left @ right)))

        return gemm


class _Tensor:
    def __init__(self, dim=None, stride=None):
        self.dim, self.stride = dim, stride

    def set_output(self, is_output):
        return self

    def set_dim(self, dim):
        self.dim = dim
        return self

    def set_stride(self, stride):
        self.stride = stride
        return self


class NotSupported(Exception):
    pass


class _Graph:
    """One convolution, computed tap by tap."""

    def __init__(self, *, handle, io_data_type, compute_data_type):
        self._name, self._is_built = "cudnn in TF32", False

    def tensor(self, dim, stride, data_type):
        return _Tensor(dim, stride)

    def conv_fprop(self, image, weight, **window):
        return self._operation(2, [image, weight, _Tensor()], **window)

    def conv_dgrad(self, loss, filter, **window):
        return self._operation(0, [_Tensor(), filter, loss], **window)

    def conv_wgrad(self, image, loss, **window):
        return self._operation(1, [image, _Tensor(), loss], **window)

    def _operation(self, made, tensors, *, padding, stride, dilation):
        self._made, self._tensors, self._window = made, tensors, (padding, stride, dilation)
        return tensors[made]

    def deselect_numeric_notes(self, notes):
        self._name = "cudnn"

    def build(self, heuristics):
        image, filter, result = (tensor.dim for tensor in self._tensors)
        for size, taps, count, pad, step, gap in zip(
            image[2:], filter[2:], result[2:], *self._window
        ):
            assert count == (size + 2 * pad - gap * (taps - 1) - 1) // step + 1
        self._is_built = True

    def get_workspace_size(self):
        return 0

    def execute(self, tensor_dict, workspace, handle):
        assert self._is_built
        _require_current(handle.stream)
        arrays = [_at(tensor_dict[t], "float32", t.dim, t.stride) for t in self._tensors]
        device.launch(self._name, lambda: self._compute(*arrays))

    def _compute(self, image, filter, result):
        (top, left), (down, along), (tall, wide) = self._window
        (image, filter, result)[self._made][...] = 0
        padded = np.pad(image, [(0, 0), (0, 0), (top, top), (left, left)])
        groups, (batch, _, rows, columns) = image.shape[1] // filter.shape[1], result.shape
        pixels = padded.reshape(batch, groups, -1, *padded.shape[2:])
        weights = filter.reshape(groups, -1, *filter.shape[1:])
        outputs = result.reshape(batch, groups, -1, rows, columns)
        for i, j in np.ndindex(filter.shape[2:]):
            seen = pixels[..., i * tall :: down, j * wide :: along][..., :rows, :columns]
            parts, axes = [seen, weights[..., i, j], outputs], ["ngchw", "goc", "ngohw"]
            target, wanted = parts.pop(self._made), axes.pop(self._made)
            target += np.einsum(f"{','.join(axes)}->{wanted}", *parts, optimize=True)
        if self._made == 0:
            image[...] = padded[:, :, top : top + image.shape[2], left : left + image.shape[3]]


CUBLAS = Cublas()
CUDNN = SimpleNamespace(
    create_handle=lambda: SimpleNamespace(stream=0),
    cudnnGraphNotSupportedError=NotSupported,
    data_type=SimpleNamespace(FLOAT="float32"),
    destroy_handle=lambda handle: None,
    heur_mode=SimpleNamespace(A="A", FALLBACK="FALLBACK"),
    numerical_note=SimpleNamespace(TENSOR_CORE="TENSOR_CORE"),
    pygraph=_Graph,
    set_stream=lambda handle, stream: setattr(handle, "stream", stream),
)
