"""Softmax and its logarithm."""

import numpy as np

from refluid.ops import Op, Value, apply, axis_of, floats
from refluid.values import Array, Spec

LOWEST_LOGIT = -64.0  # below the largest; it keeps every probability above zero


class sum_along(Op):
    """X's shape, with every element replaced by the sum of its line along `axis`."""

    outputs = {"Out": floats}
    axis: int = -1

    def infer(self, x: Spec) -> Spec:
        axis_of(self.axis, x.ndim)
        return x

    def run(self, x: Array) -> Array:
        return np.repeat(x.sum(self.axis, keepdims=True), x.shape[self.axis], self.axis)

    def grad(self, d_out: Value) -> Value:
        return apply("sum_along", X=d_out, axis=self.axis)


class softmax(Op):
    """exp(X), scaled to sum to one along `axis`."""

    outputs = {"Out": floats}
    axis: int = -1

    def infer(self, x: Spec) -> Spec:
        axis_of(self.axis, x.ndim)
        return x

    def run(self, x: Array) -> Array:
        out = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        np.exp(np.maximum(out, LOWEST_LOGIT, out=out), out=out)
        out /= out.sum(self.axis, keepdims=True)
        return out

    def grad(self, out: Value, d_out: Value) -> Value:
        return out * (d_out - apply("sum_along", X=d_out * out, axis=self.axis))

    def backward(self, out: Array, d_out: Array) -> Array:
        d_x = d_out - (d_out * out).sum(self.axis, keepdims=True)
        d_x *= out
        return d_x
