"""Functions of one tensor, element by element."""

import numpy as np

from refluid.ops import Op, Value, apply, constant, floats
from refluid.values import Array, Spec


class Activation(Op):
    """Out is shaped like X."""

    def infer(self, x: Spec) -> Spec:
        return x


class where_positive(Op):
    """X where Test is above zero, and zero elsewhere."""

    inputs = {"X": floats, "Test": constant(floats)}

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array, test: Array) -> Array:
        return x * (test > 0)

    def grad(self, test: Value, d_out: Value) -> Value:
        return apply("where_positive", X=d_out, Test=test)


class relu(Activation):
    def run(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def grad(self, out: Value, d_out: Value) -> Value:
        return apply("where_positive", X=d_out, Test=out)


class tanh(Activation):
    def run(self, x: Array) -> Array:
        return np.tanh(x)

    def grad(self, out: Value, d_out: Value) -> Value:
        return d_out * (1 - out * out)

    def backward(self, out: Array, d_out: Array) -> Array:
        return d_out * (1 - out * out)


class sigmoid(Activation):
    def run(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    def grad(self, out: Value, d_out: Value) -> Value:
        return d_out * out * (1 - out)

    def backward(self, out: Array, d_out: Array) -> Array:
        return d_out * out * (1 - out)
