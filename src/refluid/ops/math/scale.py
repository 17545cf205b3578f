"""Multiplying by a number and adding one."""

from typing import Any

from refluid.ops import Op, Value, apply, need, numbers, size, sparse, stands_for, tensors
from refluid.values import Array, SparseRows, Spec


class scale(Op):
    """`scale * X + bias`, or `scale * (X + bias)`. Integers and sparse rows stay such."""

    inputs = {"X": sparse(numbers), "ScaleTensor": stands_for("scale")}
    outputs = {"Out": sparse(tensors)}
    pointwise = True
    scale: float = 1.0
    bias: float = 0.0
    bias_after_scale: bool = True

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Any) -> Any:
        if isinstance(x, SparseRows):
            return SparseRows(x.rows, self.run(x.values), x.height).tensor()
        factor, bias = self.scale, self.bias
        if x.dtype.kind != "f":
            factor, bias = int(factor), int(bias)
        if not bias:
            return x * factor
        return x * factor + bias if self.bias_after_scale else (x + bias) * factor

    def grad(self, d_out: Value) -> Value:
        return apply("scale", X=d_out, scale=self.scale)


class increment(Op):
    """A counter, moved on by `step`."""

    inputs = {"X": numbers}
    step: float = 1.0

    def infer(self, x: Spec) -> Spec:
        need(size(x.shape) in (1, -1), f"X must hold one number, not {size(x.shape)}")
        return x

    def run(self, x: Array) -> Array:
        return x + (self.step if x.dtype.kind == "f" else int(self.step))

    def grad(self, d_out: Value) -> Value:
        return d_out
