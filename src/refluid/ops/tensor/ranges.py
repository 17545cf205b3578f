"""Evenly spaced numbers, and grids of them."""

import math
from collections.abc import Mapping, Sized

import numpy as np

from refluid.ops import Op, constant, fits, ints, many, need, numbers, same_dtype, size, tensors
from refluid.ops.tensor.expand import expand
from refluid.values import Array, Spec


def _vector(*bounds: Spec) -> Spec:
    need(all(fits(size(each.shape), 1) for each in bounds), "each input must hold one number")
    return Spec((-1,), bounds[0].dtype)


class range_(Op):
    inputs = {"Start": numbers, "End": numbers, "Step": numbers}
    differentiable = False

    def infer(self, start: Spec, end: Spec, step: Spec) -> Spec:
        same_dtype(start, end, step)
        return _vector(start, end, step)

    def run(self, start: Array, end: Array, step: Array) -> Array:
        first, last, by = start.item(), end.item(), step.item()
        need(by and (last - first) * by >= 0, f"steps of {by} never lead from {first} to {last}")
        if start.dtype.kind != "f":
            return np.arange(first, last, by, dtype=start.dtype)
        count = math.ceil(((end - start) / step).item())  # rounded in the inputs' own precision
        return (first + by * np.arange(count)).astype(start.dtype)


class linspace(Op):
    inputs = {"Start": numbers, "Stop": numbers, "Num": ints}
    differentiable = False

    def infer(self, start: Spec, stop: Spec, num: Spec) -> Spec:
        return _vector(start, stop, num)

    def run(self, start: Array, stop: Array, num: Array) -> Array:
        need(num.item() > 0, f"Num is {num.item()}, but must be positive")
        return np.linspace(start.item(), stop.item(), num.item(), dtype=start.dtype)


class meshgrid(Op):
    """Out[i] varies along axis i as the vector X[i] does."""

    inputs, outputs = {"X": many(tensors)}, {"Out": many(tensors)}
    linear = "jointly"

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs.get("X", ()))

    def infer(self, x: list[Spec]) -> list[Spec]:
        need(all(each.ndim == 1 for each in x), "the inputs must be vectors")
        return [Spec(tuple(axis.shape[0] for axis in x), each.dtype) for each in x]

    def run(self, x: list[Array]) -> list[Array]:
        return list(np.meshgrid(*x, indexing="ij"))

    def backward(self, d_out: list[Array]) -> list[Array]:
        axes = set(range(len(d_out)))
        return [each.sum(tuple(axes - {axis})) for axis, each in enumerate(d_out)]


class expand_as(Op):
    """X tiled to the shape of `target_tensor`."""

    inputs = {"X": tensors, "target_tensor": constant(tensors)}
    linear = "jointly"

    def infer(self, x: Spec, target_tensor: Spec) -> Spec:
        need(x.ndim == target_tensor.ndim, "X and target_tensor must share a rank")
        for own, wanted in zip(x.shape, target_tensor.shape):
            divides = min(own, wanted) < 0 or not (wanted % own if own else wanted)
            need(divides, f"the size {wanted} of target_tensor is no multiple of {own}")
        return x.replace(target_tensor.shape, lod=())

    def tiling(self, shape: tuple[int, ...], target: tuple[int, ...]) -> expand:
        return expand({"expand_times": [n // max(own, 1) for own, n in zip(shape, target)]})

    def run(self, x: Array, out_spec: Spec) -> Array:
        return self.tiling(x.shape, out_spec.shape).run(x, out_spec)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        if not d_out.size:
            return np.zeros_like(d_out, shape=x_spec.shape)
        return self.tiling(x_spec.shape, d_out.shape).backward(x_spec, d_out)
