"""Constants and dropout masks, made on the GPU rather than uploaded."""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda.array import DeviceArray, empty, mirrored
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.backends.cuda.launch import Module, per_thread
from refluid.compiler.unsupported import require
from refluid.ir import VarType
from refluid.ops.random.dropout import dropout
from refluid.ops.tensor.fill import fill_constant, whole_shape
from refluid.values import Array, Spec, Tensor
from refluid.values.device import cupy

_DROPOUT = Module("dropout")


def _filler(spec: Spec, value: Any) -> Callable[..., Any]:
    shape = whole_shape(spec)
    if shape == (1,):  # a counter, or a bound that a loop's condition reads
        return lambda: mirrored(np.full(shape, value, spec.dtype))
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


@kernel_for("step_numbers")
def counters_on_the_host(op: Any) -> Callable[..., Any]:
    def run(steps: Any) -> Tensor:
        numbers = op.run(steps.to_host())
        numbers.data.data = mirrored(numbers.data.data)
        return numbers

    return run


@per_thread
def replays() -> Any:
    """How many graphs this thread has replayed."""
    return cupy().zeros(1, np.int64)


@kernel_for("dropout")
def unseeded_dropout(op: dropout, x: Spec, seed: Spec | None) -> Callable[..., Any]:
    require(not op.is_test, "it draws no mask")
    require(not (op.fix_seed or seed), "with a seed the mask is Fluid's own, which the host draws")
    launch, settings = _DROPOUT.function("dropout", x.dtype), (op.dropout_prob, op.factor)

    def run(x: Array) -> tuple[Array, Array]:
        out, mask = empty(x.shape, x.dtype), empty(x.shape, np.uint8)
        launch.each(x.size, secrets.randbits(63), replays(), *map(float, settings), x, mask, out)
        return out, mask

    return run
