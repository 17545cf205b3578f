"""The elementwise work that follows a convolution in a mobile network, as one operator."""

from refluid.ops import Op, floats, many, need, same_dtype
from refluid.ops.math.activations import hard_swish
from refluid.ops.math.broadcasting import broadcast_shape, line_up
from refluid.values import Array, Spec


class channel_chain(Op):
    """X taken through `steps`: "add" or "mul" of the next of Terms, or "hard_swish".

    Each term is a vector with one number for each channel, along axis 1, or one for all.
    """

    inputs = {"X": floats, "Terms": many(floats)}
    differentiable = False
    steps: list[str]

    def infer(self, x: Spec, terms: list[Spec]) -> Spec:
        same_dtype(x, *terms)
        counted = self.steps.count("add") + self.steps.count("mul")
        is_known = set(self.steps) <= {"add", "mul", "hard_swish"}
        need(is_known and counted == len(terms), f"{self.steps} do not take {len(terms)} terms")
        for term in terms:
            x = x.but(broadcast_shape(x.shape, term.shape, 1))
        return x

    def run(self, x: Array, terms: list[Array]) -> Array:
        remaining = iter(terms)
        for step in self.steps:
            if step == "hard_swish":
                x = hard_swish().run(x)
            else:
                x, term = line_up(x, next(remaining), 1)
                x = x + term if step == "add" else x * term
        return x
