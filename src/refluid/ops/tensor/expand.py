"""Tiling a tensor."""

from typing import Any

import numpy as np

from refluid.ops import Op, many, need, numbers, shapes_fit, stands_for, tensors
from refluid.ops.backward import backward_of
from refluid.values import Array, Spec

MAX_RANK = 6


class expand(Op):
    """X repeated `expand_times` times along each axis. The LoD stays if the rows do."""

    inputs = {
        "X": tensors,
        "ExpandTimes": stands_for("expand_times"),
        "expand_times_tensor": many(stands_for("expand_times")),
    }
    linear = "jointly"
    expand_times: list[int] = []

    def upgrade_attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return attrs | {"expand_times": attrs.get("expand_times") or attrs.get("expandTimes")}

    def infer(self, x: Spec) -> Spec:
        times = self.expand_times or [-1] * x.ndim * bool(self.deferred)
        need(1 <= x.ndim <= MAX_RANK, f"X must have a rank from 1 to {MAX_RANK}")
        need(len(times) == x.ndim, f"expand_times {times} must have one count for each axis of X")
        least = -1 if self.deferred else 1
        need(min(times) >= least and 0 not in times, f"expand_times {times} must be positive")
        shape = [
            -1 if min(size, count) < 0 else size * count for size, count in zip(x.shape, times)
        ]
        return x.replace(shape, lod=x.lod if times[0] == 1 else ())

    def tiles(self, shape: tuple[int, ...]) -> list[int]:
        """Out's shape with each axis split into (count, size)."""
        return [n for pair in zip(self.expand_times, shape) for n in pair]

    def run(self, x: Array, out_spec: Spec) -> Array:
        out = np.empty_like(x, shape=out_spec.shape, order="C")
        self.fill(out, x)
        return out

    def fill(self, out: Array, x: Array) -> None:
        out.reshape(self.tiles(x.shape))[...] = x.reshape(
            [n for size in x.shape for n in (1, size)]
        )

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        # One axis at a time, outermost first: each sum then runs over long contiguous rows.
        total = d_out.reshape(self.tiles(x_spec.shape))
        for axis, count in enumerate(self.expand_times):
            if count > 1:
                total = total.sum(2 * axis, d_out.dtype, keepdims=True)
        return total.reshape(x_spec.shape)


class expand_grad(backward_of(expand)):  # type: ignore[misc]
    """The backward kernel under Fluid's name, for programs that append it themselves."""

    inputs = expand.inputs | {"X": numbers, "Out@GRAD": numbers}

    def infer(self, x: Spec, d_out: Spec) -> Spec:
        shape = expand.infer(self, x).shape
        need(shapes_fit(d_out.shape, shape), f"Out@GRAD must be {list(shape)}, X expanded")
        return d_out.replace(x.shape, lod=())
