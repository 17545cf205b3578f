"""Joining tensors along an axis, and taking them apart."""

from collections.abc import Mapping, Sequence, Sized
from itertools import accumulate, pairwise

import numpy as np

from refluid.ops import (
    Op,
    axis_of,
    fits,
    many,
    need,
    same_dtype,
    shapes_fit,
    stands_for,
    tensors,
    total,
)
from refluid.values import UNKNOWN, Array, Level, LoD, Spec


def cut(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    """Consecutive pieces of x with these sizes along an axis."""
    before = (slice(None),) * (axis % x.ndim)
    bounds = pairwise([0, *accumulate(sizes)])
    return [np.ascontiguousarray(x[*before, start:end], like=x) for start, end in bounds]


def common_shape(shapes: Sequence[Sequence[int]], what: str = "") -> list[int]:
    """The shape that several have, with every size that any of them knows."""
    need(all(len(shape) == len(shapes[0]) for shape in shapes), "the inputs must share a rank")
    common = [max(sizes) for sizes in zip(*shapes)]
    need(all(shapes_fit(s, common) for s in shapes), f"the inputs must share a shape{what}")
    return common


def _joined_lod(lods: Sequence[LoD]) -> LoD:
    if len(set(map(len, lods))) > 1:
        return ()
    return tuple(
        Level.from_lengths(np.concatenate([level.lengths for level in levels]))
        if all(level.known for level in levels)
        else UNKNOWN
        for levels in zip(*lods)
    )


class concat(Op):
    """Along the rows the inputs' sequences follow one another. Otherwise the first LoD stays."""

    inputs = {"X": many(tensors), "AxisTensor": stands_for("axis")}
    linear = "jointly"
    axis: int = 0

    def infer(self, x: list[Spec]) -> Spec:
        same_dtype(*x)
        if self.deferred:
            return x[0].replace([-1] * x[0].ndim)
        x = [each for each in x if each.shape != (0,)] or x
        axis = axis_of(self.axis, x[0].ndim)
        others = [each.shape[:axis] + each.shape[axis + 1 :] for each in x]
        shape = common_shape(others, f" but for axis {axis}")
        shape.insert(axis, total(each.shape[axis] for each in x))
        return x[0].replace(shape, lod=x[0].lod if axis else _joined_lod([each.lod for each in x]))

    def run(self, x: list[Array]) -> Array:
        return np.concatenate([each for each in x if each.shape != (0,)] or x, self.axis)

    def backward(self, x_spec: list[Spec], d_out: Array) -> list[Array]:
        sizes = [0 if each.shape == (0,) else each.shape[self.axis] for each in x_spec]
        return [d.reshape(x.shape) for d, x in zip(cut(d_out, sizes, self.axis), x_spec)]


class split(Op):
    """Into `num` equal parts, or into `sections`, of which one may be -1 for the rest."""

    inputs = {
        "X": tensors,
        "AxisTensor": stands_for("axis"),
        "SectionsTensorList": many(stands_for("sections")),
    }
    outputs = {"Out": many(tensors)}
    views, linear = True, "jointly"
    sections: list[int] = []
    num: int = 0
    axis: int = 0

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return self.num or len(self.sections)

    def sizes(self, whole: int) -> list[int]:
        if self.num > 0:
            need(whole < 0 or whole % self.num == 0, f"{whole} has no {self.num} equal parts")
            return [max(whole // self.num, -1)] * self.num
        if self.deferred:
            return self.sections
        sections, known = self.sections, sum(n for n in self.sections if n > 0)
        need(
            min(sections, default=-2) >= -1 and sections.count(-1) <= 1,
            f"the sections {sections} must be sizes, with at most one -1",
        )
        if whole >= known:
            sections = [whole - known if n < 0 else n for n in sections]
        need(fits(sum(map(abs, sections)), whole), f"the sections {sections} must sum to {whole}")
        return sections

    def infer(self, x: Spec) -> list[Spec]:
        if "axis" in self.deferred:
            return [x.replace([-1] * x.ndim)] * self.output_count("Out", {})
        axis = axis_of(self.axis, x.ndim)
        return [
            x.replace([*x.shape[:axis], n, *x.shape[axis + 1 :]], lod=x.lod if axis else ())
            for n in self.sizes(x.shape[axis])
        ]

    def run(self, x: Array, out_spec: list[Spec]) -> list[Array]:
        return cut(x, [each.shape[self.axis] for each in out_spec], self.axis)

    def backward(self, d_out: list[Array]) -> Array:
        return np.concatenate(d_out, self.axis)


def layers_of(x: Array, axis: int) -> list[Array]:
    """The slices of x across an axis, without that axis."""
    return [np.ascontiguousarray(layer, like=x) for layer in np.moveaxis(x, axis, 0)]


class stack(Op):
    inputs, outputs = {"X": many(tensors)}, {"Y": tensors}
    linear = "jointly"
    axis: int = 0

    def infer(self, x: list[Spec]) -> Spec:
        same_dtype(*x)
        shape = common_shape([each.shape for each in x])
        shape.insert(axis := axis_of(self.axis, len(shape) + 1), len(x))
        return x[0].replace(shape, lod=x[0].lod if axis else ())

    def run(self, x: list[Array]) -> Array:
        return np.stack(x, self.axis)

    def backward(self, d_y: Array) -> list[Array]:
        return layers_of(d_y, self.axis)


class unstack(Op):
    inputs, outputs = {"X": tensors}, {"Y": many(tensors)}
    views, linear = True, "jointly"
    axis: int = 0
    num: int = -1

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return self.num

    def infer(self, x: Spec) -> list[Spec]:
        shape = list(x.shape)
        count = shape.pop(axis_of(self.axis, x.ndim))
        need(fits(count, self.num), f"num is {self.num}, but that axis has the size {count}")
        return [x.replace(shape or [1], lod=())] * max(count, self.num, 1)

    def run(self, x: Array) -> list[Array]:
        return layers_of(x, self.axis)

    def backward(self, x_spec: Spec, d_y: list[Array]) -> Array:
        return np.stack(d_y, self.axis).reshape(x_spec.shape)


class unbind(unstack):
    """`unstack` with another name for its output."""

    outputs = {"Out": many(tensors)}

    def backward(self, x_spec: Spec, d_out: list[Array]) -> Array:
        return super().backward(x_spec, d_out)


class Partial(Op):
    """Works on `length` columns of each matrix, from `start_index`. -1 means all the rest."""

    inputs = {"X": many(tensors)}
    linear = "jointly"
    start_index: int = 0
    length: int = -1

    def columns(self, width: int) -> slice:
        start = axis_of(self.start_index, width)
        end = width if self.length < 0 else start + self.length
        need(end <= width, f"{self.length} columns from {start} do not fit in {width}")
        return slice(start, end)

    def infer(self, x: list[Spec]) -> Spec:
        same_dtype(*x)
        need(all(each.ndim == 2 for each in x), "the inputs must be matrices")
        rows, width = common_shape([each.shape for each in x])
        if width < 0:
            return x[0].replace([rows, -1])
        columns = self.columns(width)
        return x[0].replace([rows, (columns.stop - columns.start) * self.copies(len(x))])

    def copies(self, count: int) -> int:
        return 1

    def parts(self, x: list[Array]) -> list[Array]:
        return [each[:, self.columns(each.shape[1])] for each in x]

    def spread(self, parts: list[Array], like: Spec) -> list[Array]:
        wholes = [np.zeros_like(part, shape=like.shape) for part in parts]
        for columns, part in zip(self.parts(wholes), parts):
            columns[...] = part
        return wholes


class partial_concat(Partial):
    def copies(self, count: int) -> int:
        return count

    def run(self, x: list[Array]) -> Array:
        return np.concatenate(self.parts(x), 1)

    def backward(self, x_spec: list[Spec], d_out: Array) -> list[Array]:
        return self.spread(np.split(d_out, len(x_spec), 1), x_spec[0])


class partial_sum(Partial):
    def run(self, x: list[Array]) -> Array:
        return np.stack(self.parts(x)).sum(0, x[0].dtype)

    def backward(self, x_spec: list[Spec], d_out: Array) -> list[Array]:
        return self.spread([d_out] * len(x_spec), x_spec[0])
