"""Constants and dropout masks, made on the GPU rather than uploaded."""

from typing import Any

import numpy as np

from refluid.backends.cuda.array import DeviceArray
from refluid.backends.cuda.kernels.table import device_kernel
from refluid.ir import VarType
from refluid.ops.gradients import or_zeros
from refluid.ops.random.dropout import apply_mask, dropout
from refluid.ops.tensor.fill import fill_constant, whole_shape
from refluid.values import Array, Spec, Tensor
from refluid.values.device import cupy, on_host


def _full(spec: Spec, value: Any) -> DeviceArray:
    return DeviceArray(cupy().full(whole_shape(spec), value, spec.dtype))


@device_kernel("fill_constant")
def _fill_constant(self: fill_constant, value_tensor: Array | None, out_spec: Spec) -> Any:
    return _full(out_spec, self.filled(out_spec.replace([1]), on_host(value_tensor)).item())


@device_kernel("fill_constant_batch_size_like", "fill_any_like")
@device_kernel("fill_zeros_like", "fill_zeros_like2")
def _fill_like(self: Any, out_spec: Spec) -> Any:
    return _full(out_spec, self.run(out_spec.replace([1])).item())


@device_kernel("or_zeros")
def _or_zeros(self: or_zeros, x: Any, x_spec: Spec, like_spec: Spec | None) -> Any:
    if x is None and like_spec and like_spec.kind == VarType.LOD_TENSOR:
        return Tensor(_full(like_spec, 0), like_spec)
    return self.run(x, x_spec, like_spec)


def _is_unseeded(self: dropout, seed: Spec | None) -> bool:
    """With a seed, the mask is Fluid's own, which the host draws."""
    return not (self.is_test or self.fix_seed or seed)


@device_kernel("dropout", when=_is_unseeded)
def _dropout(self: dropout, x: Array) -> Any:
    kept = cupy().random.random(x.shape, np.float32) >= self.dropout_prob
    mask: Any = DeviceArray(kept.view(np.uint8))
    return apply_mask({"factor": self.factor}).run(x, mask), mask
