"""Constants and dropout masks, made on the GPU rather than uploaded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda.array import DeviceArray
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.compiler.unsupported import require
from refluid.ir import VarType
from refluid.ops.random.dropout import apply_mask, dropout
from refluid.ops.tensor.fill import fill_constant, whole_shape
from refluid.values import Array, Spec
from refluid.values.device import cupy


def _filler(spec: Spec, value: Any) -> Callable[..., Any]:
    shape = whole_shape(spec)
    return lambda: DeviceArray(cupy().full(shape, value, spec.dtype))


@kernel_for("fill_constant")
def fill(op: fill_constant, value_tensor: Spec | None, out: Spec) -> Callable[..., Any]:
    require(not value_tensor, "its value is a tensor")
    return _filler(out, op.filled(out.replace([1])).item())


@kernel_for("fill_constant_batch_size_like", "fill_any_like", "fill_zeros_like", "fill_zeros_like2")
def fill_like(op: Any, out: Spec) -> Callable[..., Any]:
    return _filler(out, op.run(out.replace([1])).item())


@kernel_for("or_zeros")
def zeros(op: Any, x: Spec | None, like: Spec | None) -> Callable[..., Any]:
    is_absent = not x or x.kind == VarType.RAW
    require(is_absent and like and like.kind == VarType.LOD_TENSOR, "it makes no dense zeros")
    assert like is not None
    return _filler(like, 0)


@kernel_for("dropout")
def unseeded_dropout(op: dropout, seed: Spec | None) -> Callable[..., Any]:
    require(not op.is_test, "it draws no mask")
    require(not (op.fix_seed or seed), "with a seed the mask is Fluid's own, which the host draws")

    def run(x: Array) -> Any:
        kept = cupy().random.random(x.shape, np.float32) >= op.dropout_prob
        mask: Any = DeviceArray(kept.view(np.uint8))
        return apply_mask({"factor": op.factor}).run(x, mask), mask

    return run
