"""Functions of one tensor, element by element: a table, then those that have attributes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.ops import Op, Value, floats, need, numbers, sparse, stands_for
from refluid.ops.math import special
from refluid.ops.math.formulas import Term, call, only
from refluid.values import Array, SparseRows, Spec


class Activation(Op):
    """Out is shaped like X. `grad` is a formula, so it also serves as the backward kernel."""

    pointwise = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "grad" in vars(cls):
            cls.backward = vars(cls)["grad"]  # type: ignore[attr-defined]

    def infer(self, x: Spec) -> Spec:
        return x


def _flat(_: Op, d_out: Term) -> Term:
    return d_out * 0


def _bell(x: Term) -> Term:
    return call("exp", -x * x) * (2 / math.sqrt(math.pi))


FUNCTIONS: dict[str, tuple[Callable[[Array], Array], Callable[..., Term]]] = {
    "relu": (lambda x: np.maximum(x, 0), lambda _, out, d_out: only(d_out, out > 0)),
    "sigmoid": (special.logistic, lambda _, out, d_out: (1 - out) * out * d_out),
    "tanh": (np.tanh, lambda _, out, d_out: (1 - out * out) * d_out),
    "tanh_shrink": (lambda x: x - np.tanh(x), lambda _, x, d_out: call("tanh", x) ** 2 * d_out),
    "softplus": (special.softplus, lambda _, x, d_out: call("sigmoid", x) * d_out),
    "logsigmoid": (
        lambda x: -special.softplus(-x),
        lambda _, x, d_out: call("sigmoid", -x) * d_out,
    ),
    "softsign": (lambda x: x / (1 + abs(x)), lambda _, x, d_out: d_out / (1 + call("abs", x)) ** 2),
    "log": (np.log, lambda _, x, d_out: d_out / x),
    "log1p": (np.log1p, lambda _, x, d_out: d_out / (x + 1)),
    "reciprocal": (np.reciprocal, lambda _, out, d_out: -out * out * d_out),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda _, out, d_out: -0.5 * out * out * out * d_out),
    "sin": (np.sin, lambda _, x, d_out: call("cos", x) * d_out),
    "cos": (np.cos, lambda _, x, d_out: -call("sin", x) * d_out),
    "asin": (np.arcsin, lambda _, x, d_out: call("rsqrt", 1 - x * x) * d_out),
    "acos": (np.arccos, lambda _, x, d_out: -call("rsqrt", 1 - x * x) * d_out),
    "atan": (np.arctan, lambda _, x, d_out: d_out / (1 + x * x)),
    "erf": (special.erf, lambda _, x, d_out: _bell(x) * d_out),
    "ceil": (np.ceil, _flat),
    "floor": (np.floor, _flat),
    "round": (np.rint, _flat),
    "sign": (np.sign, _flat),
}
"""Each operator's function and gradient."""


def _define(name: str, function: Callable[[Array], Array], gradient: Callable[..., Term]) -> None:
    Activation.variant(name, run=lambda _, x: function(x), grad=gradient)


for _name, _row in FUNCTIONS.items():
    _define(_name, *_row)


class OnRows(Op):
    """A function that keeps zeros, so that it can work on the stored values of sparse rows."""

    inputs = {"X": sparse(numbers)}
    pointwise = True
    function: Any

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Any) -> Any:
        if isinstance(x, SparseRows):
            return SparseRows(x.rows, self.function(x.values), x.height).tensor()
        return self.function(x)


class abs_(OnRows):
    function = np.abs

    def grad(self, x: Value, d_out: Value) -> Value:
        return d_out * call("sign", x)


class square(OnRows):
    function = np.square

    def grad(self, x: Value, d_out: Value) -> Value:
        return d_out * x * 2


class sqrt(OnRows):
    inputs = {"X": sparse(floats)}
    function = np.sqrt

    def grad(self, out: Value, d_out: Value) -> Value:
        return d_out / out * 0.5


class exp(Activation):
    inputs = {"X": numbers}

    def run(self, x: Array) -> Array:
        return np.exp(x) if x.dtype.kind == "f" else np.exp(x, dtype=float).astype(x.dtype)

    def grad(self, out: Term, d_out: Term) -> Term:
        return d_out * out


class pow_(Activation):
    inputs = {"X": numbers, "FactorTensor": stands_for("factor")}
    factor: float = 1.0

    def run(self, x: Array) -> Array:
        if x.dtype.kind == "f":
            return x ** float(self.factor)
        return np.power(x, int(self.factor), dtype=float if self.factor < 0 else None).astype(
            x.dtype
        )

    def grad(self, x: Term, d_out: Term) -> Term:
        is_constant = not isinstance(self.factor, Value) and not self.factor
        power = d_out if is_constant else d_out * call("pow", x, factor=self.factor - 1)
        return call("scale", power, scale=self.factor)


class stanh(Activation):
    scale_a: float = 0.67
    scale_b: float = 1.7159

    def run(self, x: Array) -> Array:
        return np.tanh(x * self.scale_a) * self.scale_b

    def grad(self, x: Term, d_out: Term) -> Term:
        return (1 - call("tanh", x * self.scale_a) ** 2) * (self.scale_a * self.scale_b) * d_out


class swish(Activation):
    beta: float = 1.0

    def run(self, x: Array) -> Array:
        return special.logistic(x * self.beta) * x

    def grad(self, x: Term, d_out: Term) -> Term:
        gate = call("sigmoid", x * self.beta)
        return (1 + (1 - gate) * x * self.beta) * gate * d_out


class mish(Activation):
    """`x tanh(softplus(x))`. Past `threshold`, softplus is taken as its asymptote."""

    threshold: float = 20.0

    def soft(self, x: Term) -> Term:
        exact = call("softplus", x)
        if self.threshold <= 0:
            return exact
        above, below = x - exact, call("exp", -call("abs", x)) - exact
        return exact + only(above, x > self.threshold) + only(below, x < -self.threshold)

    def run(self, x: Array) -> Array:
        return x * np.tanh(self.soft(x))

    def grad(self, x: Term, d_out: Term) -> Term:
        soft = self.soft(x)
        gate = call("tanh", soft)
        return (gate + x * (1 - gate * gate) * (1 - call("exp", -soft))) * d_out


class gelu(Activation):
    """X times the normal distribution function of X, or that function's fit by a tanh."""

    approximate: bool = False
    _FIT = math.sqrt(2 / math.pi), 0.044715

    def gate(self, x: Term) -> Term:
        if self.approximate:
            slope, cubic = self._FIT
            return call("tanh", (x * x * cubic + 1) * x * slope) * 0.5 + 0.5
        return call("erf", x * math.sqrt(0.5)) * 0.5 + 0.5

    def run(self, x: Array) -> Array:
        return self.gate(x) * x

    def grad(self, x: Term, d_out: Term) -> Term:
        gate, (slope, cubic) = self.gate(x), self._FIT
        if self.approximate:
            density = (1 - gate) * gate * (x * x * (3 * cubic) + 1) * (2 * slope)
        else:
            density = call("exp", x * x * -0.5) / math.sqrt(2 * math.pi)
        return (density * x + gate) * d_out


class soft_relu(Activation):
    """Softplus of a clipped X. As in Fluid, the gradient still passes below `-threshold`."""

    threshold: float = 40.0

    def run(self, x: Array) -> Array:
        return special.softplus(np.clip(x, -self.threshold, self.threshold))

    def grad(self, out: Term, d_out: Term) -> Term:
        return only((1 - call("exp", -out)) * d_out, out < self.threshold)


class elu(Activation):
    alpha: float = 1.0

    def run(self, x: Array) -> Array:
        return np.expm1(np.minimum(x, 0)) * self.alpha + np.maximum(x, 0)

    def grad(self, x: Term, d_out: Term) -> Term:
        left = call("exp", only(x, x < 0)) * self.alpha * d_out
        return only(d_out, x > 0) + only(left, x <= 0)


class selu(elu):
    scale: float = 1.0507009873554805
    alpha: float = 1.6732632423543772

    def run(self, x: Array) -> Array:
        return super().run(x) * self.scale

    def grad(self, x: Term, d_out: Term) -> Term:
        return super().grad(x, d_out) * self.scale


class leaky_relu(Activation):
    alpha: float = 0.02

    def run(self, x: Array) -> Array:
        return np.maximum(x, x * self.alpha)

    def grad(self, x: Term, d_out: Term) -> Term:
        return only(d_out * (1 - self.alpha), x > x * self.alpha) + d_out * self.alpha


class brelu(Activation):
    t_min: float = 0.0
    t_max: float = 24.0

    def run(self, x: Array) -> Array:
        return np.clip(x, self.t_min, self.t_max)

    def grad(self, x: Term, d_out: Term) -> Term:
        return only(d_out, x > self.t_min, x < self.t_max)


class relu6(Activation):
    threshold: float = 6.0

    def run(self, x: Array) -> Array:
        return np.clip(x, 0, self.threshold)

    def grad(self, out: Term, d_out: Term) -> Term:
        return only(d_out, out > 0, out < self.threshold)


class hard_sigmoid(Activation):
    slope: float = 0.2
    offset: float = 0.5

    def run(self, x: Array) -> Array:
        return np.clip(x * self.slope + self.offset, 0, 1)

    def grad(self, out: Term, d_out: Term) -> Term:
        return only(d_out * self.slope, out > 0, out < 1)


class hard_swish(Activation):
    threshold: float = 6.0
    scale: float = 6.0
    offset: float = 3.0

    def run(self, x: Array) -> Array:
        return np.clip(x + self.offset, 0, self.threshold) * x / self.scale

    def grad(self, x: Term, d_out: Term) -> Term:
        gate = call("relu6", x + self.offset, threshold=self.threshold)
        return (gate + only(x, gate > 0, gate < self.threshold)) * d_out / self.scale


class thresholded_relu(Activation):
    threshold: float = 1.0

    def run(self, x: Array) -> Array:
        return only(x, x > self.threshold)

    def grad(self, x: Term, d_out: Term) -> Term:
        return only(d_out, x > self.threshold)


class hard_shrink(Activation):
    threshold: float = 0.5

    def run(self, x: Array) -> Array:
        return only(x, np.abs(x) > self.threshold)

    def grad(self, x: Term, d_out: Term) -> Term:
        return only(d_out, call("abs", x) > self.threshold)


class Softshrink(Activation):
    """X moved towards zero by `lambda`, an attribute that a class body cannot spell."""

    def infer(self, x: Spec) -> Spec:
        need(self.attrs["lambda"] >= 0, f"lambda is {self.attrs['lambda']}, but must be 0 or more")
        return x

    def run(self, x: Array) -> Array:
        return x - np.clip(x, -self.attrs["lambda"], self.attrs["lambda"])

    def grad(self, x: Term, d_out: Term) -> Term:
        return only(d_out, call("abs", x) > self.attrs["lambda"])


Softshrink.variant("softshrink", **{"lambda": 0.5})
