"""Second derivatives of an operator whose `run` and `backward` also take complex numbers.

For a tiny h, the imaginary part of f(x + ihv) is h times the derivative of f along v. Nothing is
subtracted, so that is exact to rounding. The gradient of `backward` along v is two such
derivatives: that of `run` for its seeds, and, as a Hessian is symmetric, its own for the inputs.
"""

from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np

from refluid.ops.definition import GRAD, Op, arguments
from refluid.ops.slots import floats, many
from refluid.values import Array, Spec

_STEP = 1e-40


class Analytic(Op):
    """Its kernels take complex numbers, and branch only on real parts. No slot is a list."""


class complex_step_backward(Op):
    """The gradients of the inputs X and the Seeds of `<forward>_backward`, from its outputs'."""

    inputs = {"X": many(floats), "Seeds": many(floats), "Directions": many(floats)}
    outputs = {"X" + GRAD: many(floats), "Seeds" + GRAD: many(floats)}
    forward: type[Op]
    forward_attrs: tuple[tuple[str, Any], ...]
    given: tuple[str, ...]  # the forward operator's slot for each X
    seeded: tuple[str, ...]  # its output for each seed

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs[slot.removesuffix(GRAD)])

    def infer(self, x: list[Spec], seeds: list[Spec]) -> tuple[list[Spec], list[Spec]]:
        return x, seeds

    def run(
        self, x: list[Array], x_spec: list[Spec], seeds: list[Array], directions: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        op: Any = self.forward(dict(self.forward_attrs))
        specs = dict(zip(self.given, x_spec))
        data = {
            slot: value + 1j * _STEP * direction.astype(np.float64)
            for slot, value, direction in zip(self.given, x, directions)
        }

        def call(method: Callable[..., Any]) -> Any:
            asked = arguments(type(op), method)
            made = method(op, *[(specs if a.part == "spec" else data).get(a.slot) for a in asked])
            return made if isinstance(made, tuple | list) else (made,)

        def derivative(value: Array) -> Array:
            return (value.imag / _STEP).astype(x[0].dtype)

        data |= zip(op.outputs, call(type(op).run))
        data |= {slot + GRAD: seed for slot, seed in zip(self.seeded, seeds)}
        gradients = dict(zip(op.sources, call(type(op).backward)))
        return (
            [derivative(gradients[slot]) for slot in self.given],
            [derivative(data[slot]) for slot in self.seeded],
        )
