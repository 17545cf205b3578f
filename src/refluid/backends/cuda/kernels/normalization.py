"""Layer and batch normalisation."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.kernels.table import kernel_for, require_floats
from refluid.backends.cuda.launch import Module, lanes_for
from refluid.backends.cuda.sums import SumGrid
from refluid.compiler.unsupported import require
from refluid.values import Array, Spec

_NORMS = Module("norms")


def _functions(x: Spec, *names: str, lanes: int = 32) -> list[Any]:
    require_floats(x)
    return [_NORMS.function(name, x.dtype, LANES=lanes) for name in names]


def _vectors(count: int, length: int, like: Array) -> list[Array]:
    return [empty(length, like.dtype) for _ in range(count)]


@kernel_for("layer_norm")
def layer_norm(op: Any, x: Spec) -> Callable[..., Any]:
    rows, width = op.norm_groups(x.shape).shape
    lanes, blocks = lanes_for(rows, width)
    [launch] = _functions(x, "layer_norm", lanes=lanes)

    def run(x: Array, scale: Array | None, bias: Array | None) -> tuple[Array, ...]:
        made = *_vectors(2, rows, x), empty(x.shape, x.dtype)
        launch(blocks, rows, width, op.epsilon, x, scale, bias, *made)
        return made

    return run


@kernel_for("layer_norm_backward")
def layer_norm_backward(op: Any, x: Spec) -> Callable[..., Any]:
    rows, width = op.norm_groups(x.shape).shape
    lanes, blocks = lanes_for(rows, width)
    of_x, of_rest = _functions(x, "layer_norm_back", "layer_norm_parameters_back", lanes=lanes)
    grid = SumGrid(width, rows, True, x.dtype, 2)

    def run(x: Array, scale: Array | None, mean: Array, variance: Array, d_y: Array) -> Any:
        known, d_x, d_rest = (op.epsilon, x, mean, variance, d_y), None, []
        if "d_x" in op.wanted:
            of_x(blocks, rows, width, *known, scale, d_x := empty(x.shape, x.dtype))
        if op.wanted - {"d_x"}:
            of_rest(grid.blocks, *grid.arguments(), *known, *(d_rest := _vectors(2, width, x)))
        return d_x, *d_rest

    return run


def _batch(op: Any, x: Spec) -> tuple[int, int, int, SumGrid]:
    """The channels, the numbers that lie together in one, and all of its members."""
    outer, channels, inner = op.norm_groups(x.shape).shape
    require(op.frozen or outer * inner > 1, "a channel has only one number")
    return channels, inner, outer * inner, SumGrid(channels, outer * inner, inner == 1, x.dtype, 2)


@kernel_for("batch_norm")
def batch_norm(op: Any, x: Spec) -> Callable[..., Any]:
    moving, frozen, normalize = _functions(x, "batch_statistics", "frozen_statistics", "batch_norm")
    channels, inner, _, grid = _batch(op, x)

    def run(x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Any:
        saved, y, running = _vectors(2, channels, x), empty(x.shape, x.dtype), [mean, variance]
        if op.frozen:
            frozen.each(channels, op.epsilon, mean, variance, *saved)
        else:
            settings, running = (inner, op.epsilon, float(op.momentum)), _vectors(2, channels, x)
            moving(grid.blocks, *grid.arguments(), *settings, x, mean, variance, *saved, *running)
        normalize.each(x.size, channels, inner, x, *saved, scale, bias, y)
        return *saved, y, *running

    return run


@kernel_for("batch_norm_backward")
def batch_norm_backward(op: Any, x: Spec) -> Callable[..., Any]:
    of_parameters, of_x = _functions(x, "batch_norm_parameters_back", "batch_norm_back")
    channels, inner, members, grid = _batch(op, x)
    share = 0.0 if op.frozen else 1 / members

    def run(x: Array, scale: Array, saved_mean: Array, saved_variance: Array, d_y: Array) -> Any:
        known, d_x, d_rest = (x, saved_mean, saved_variance, d_y), None, _vectors(2, channels, x)
        of_parameters(grid.blocks, *grid.arguments(), inner, *known, *d_rest)
        if "d_x" in op.wanted:
            d_x = empty(x.shape, x.dtype)
            of_x.each(x.size, channels, inner, share, *known, *d_rest, scale, d_x)
        return d_x, *d_rest

    return run
