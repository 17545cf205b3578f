"""Giving rows a LoD, changing it, and moving between a LoD and padding."""

import numpy as np

from refluid.ops import (
    Op,
    Value,
    apply,
    constant,
    fits,
    ints,
    need,
    numbers,
    optional,
    same_dtype,
    sequences,
    shapes_fit,
    size,
    stands_for,
    tensors,
)
from refluid.ops.sequence.segments import innermost, pad, unpad
from refluid.ops.tagging.tokens import need_within
from refluid.values import UNKNOWN, Array, Level, LoD, Spec, Tensor, checked_lod, dense


class lod_reset(Op):
    """X under another LoD: Y's, else the offsets that Y holds, else `target_lod`.

    With `append`, the offsets go below X's own levels.
    """

    inputs = {"X": tensors, "Y": optional(constant(tensors))}
    views = True
    target_lod: list[int] = []
    append: bool = False

    def infer(self, x: Spec, y: Spec | None) -> Spec:
        if y and y.lod:
            rows = y.lod[-1].total
            need(fits(rows, x.shape[0]), f"Y's LoD covers {rows} rows, but X has {x.shape[0]}")
            return x.replace(lod=y.lod)
        need(y or self.target_lod, "there is no LoD to give: Y and target_lod are both missing")
        return x.replace(lod=(*self.kept(x), UNKNOWN))

    def kept(self, x: Spec) -> LoD:
        return x.lod if self.append else ()

    def run(self, x: Array, x_spec: Spec, y: Array | None, y_spec: Spec | None) -> Array | Tensor:
        if y_spec and y_spec.lod:
            return x
        need(y is None or y.dtype.kind in "iu", "Y must have a LoD, or hold integer offsets")
        offsets = self.target_lod if y is None else y.ravel()
        return dense(x, checked_lod([*self.kept(x_spec), offsets], len(x)))

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("or_zeros", X=d_out, Like=x_spec)


class sequence_reshape(Op):
    """Cut each sequence's numbers into rows of `new_dim`."""

    inputs = {"X": tensors}
    linear = "jointly"
    views = True
    new_dim: int

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 2, f"X must have a rank of 2, not {x.ndim}")
        need(self.new_dim > 0, f"new_dim is {self.new_dim}, but must be positive")
        if not innermost(x).known:
            return x.replace([-1, self.new_dim])
        offsets, rest = np.divmod(x.lod[-1].offsets * x.shape[1], self.new_dim)
        need(
            not rest.any(),
            f"each sequence's length times {x.shape[1]} must be a multiple of {self.new_dim}",
        )
        level = Level(offsets)
        return x.replace([level.total, self.new_dim], lod=(*x.lod[:-1], level))

    def run(self, x: Array, x_spec: Spec) -> Array:
        sequences(x_spec)
        return x.reshape(-1, self.new_dim)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return d_out.reshape(x_spec.shape)


class sequence_pad(Op):
    """The sequences side by side, filled up with PadValue (a number or a row), and lengths."""

    inputs = {"X": tensors, "PadValue": constant(tensors)}
    outputs = {"Out": tensors, "Length": constant(ints)}
    padded_length: int = -1

    def infer(self, x: Spec, pad_value: Spec) -> tuple[Spec, Spec]:
        need(x.ndim >= 2, "X must have a rank of 2 or more")
        same_dtype(x, pad_value)
        need(
            fits(size(pad_value.shape), 1) or shapes_fit(pad_value.shape, x.shape[1:]),
            "PadValue must be one number, or shaped like a row of X",
        )
        level, length = innermost(x), self.padded_length
        need(length >= -1, f"padded_length is {length}, but must be -1 or a length")
        if level.known:
            length = level.longest if length == -1 else length
            need(length >= level.longest, f"a sequence of {level.longest} does not fit in {length}")
        out = x.replace([level.count, length, *x.shape[1:]], lod=())
        return out, out.replace([level.count], "int64")

    def run(self, x: Array, x_spec: Spec, pad_value: Array) -> tuple[Array, Array]:
        level = sequences(x_spec)
        length = None if self.padded_length == -1 else self.padded_length
        fill = pad_value.reshape(()) if pad_value.size == 1 else pad_value
        return pad(x, level, length, fill), level.lengths.copy()

    def grad(self, x_spec: Value, length: Value, d_out: Value) -> Value:
        return apply("or_zeros", X=apply("sequence_unpad", X=d_out, Length=length), Like=x_spec)


class sequence_unpad(Op):
    """The first `Length[i]` steps of each `X[i]`, as sequences."""

    inputs = {"X": tensors, "Length": ints}
    linear = "jointly"

    def infer(self, x: Spec, length: Spec) -> Spec:
        need(x.ndim >= 2, "X must have a rank of 2 or more: sequences, then steps")
        given = size(length.shape)
        need(fits(given, x.shape[0]), f"there are {given} lengths for {x.shape[0]} sequences")
        return x.replace([-1, *(x.shape[2:] or [1])], lod=(UNKNOWN,))

    def run(self, x: Array, length: Array) -> Tensor:
        need_within("a length", length, x.shape[1])
        level = Level.from_lengths(length.ravel())
        return dense(unpad(x, level).reshape(level.total, *(x.shape[2:] or [1])), (level,))

    def backward(self, x_spec: Spec, length: Array, d_out: Array) -> Array:
        return pad(d_out, Level.from_lengths(length.ravel()), x_spec.shape[1]).reshape(x_spec.shape)


class sequence_mask(Op):
    """For each length in X, that many ones and then zeros, up to `maxlen` or to the longest."""

    inputs, outputs = {"X": numbers, "MaxLenTensor": stands_for("maxlen")}, {"Y": constant(tensors)}
    differentiable = False
    maxlen: int = -1
    out_dtype: np.dtype

    def infer(self, x: Spec) -> Spec:
        length = -1 if "maxlen" in self.deferred else max(int(self.maxlen), -1)
        return Spec((*x.shape, length), self.out_dtype)

    def run(self, x: Array) -> Array:
        length = x.max(initial=0) if self.maxlen < 0 else self.maxlen
        return (np.arange(int(length)) < x[..., None]).astype(self.out_dtype, copy=False)
