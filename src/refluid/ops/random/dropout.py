"""Dropout."""

import numpy as np

from refluid.ops import Op, Value, apply, floats, ints, need, optional, scratch
from refluid.ops.random.generators import Entropy, Lehmer
from refluid.values import Array, Spec

IMPLEMENTATIONS = ("downgrade_in_infer", "upscale_in_train")


class dropout(Op):
    """Zeroes elements in training. One of the two phases is scaled so that their means agree."""

    inputs, outputs = {"X": floats, "Seed": optional(ints)}, {"Out": floats, "Mask": scratch}
    views = random = True
    dropout_prob: float = 0.5
    is_test: bool = False
    fix_seed: bool = False
    seed: int = 0
    dropout_implementation: str = "downgrade_in_infer"

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.is_test

    @property
    def factor(self) -> float:
        """What the elements that stay are multiplied by."""
        keep = 1 - self.dropout_prob
        if self.dropout_implementation == "downgrade_in_infer":
            return keep if self.is_test else 1.0
        return 1.0 if self.is_test or not keep else 1 / keep

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        need(0 <= self.dropout_prob <= 1, f"dropout_prob is {self.dropout_prob}, not in [0, 1]")
        need(
            self.dropout_implementation in IMPLEMENTATIONS,
            f"dropout_implementation is {self.dropout_implementation!r}, not in {IMPLEMENTATIONS}",
        )
        return x, x.replace(dtype="uint8", lod=())

    def run(self, x: Array, seed: Array | None) -> Array | tuple[Array, Array]:
        if self.is_test:
            return x if self.factor == 1 else x * self.factor
        mask = self.drawn(x.size, seed).reshape(x.shape)
        return _masked(x, mask, self.factor), mask

    def drawn(self, count: int, seed: Array | None = None) -> Array:
        """A flat mask. With a seed, a shorter one is the start of a longer one."""
        fixed = self.seed if seed is None else int(seed.ravel()[0])
        source = Lehmer(fixed) if self.fix_seed or seed is not None else Entropy()
        return source.at_least(count, self.dropout_prob).view(np.uint8)

    def grad(self, mask: Value, d_out: Value) -> Value:
        if self.is_test:
            return d_out * self.factor
        return apply("apply_mask", X=d_out, Mask=mask, factor=self.factor)


class apply_mask(Op):
    """`X * Mask * factor`: dropout with a mask that has been drawn."""

    inputs = {"X": floats, "Mask": ints}
    pointwise = True
    factor: float = 1.0

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array, mask: Array) -> Array:
        return _masked(x, mask, self.factor)

    def grad(self, mask: Value, d_out: Value) -> Value:
        return apply("apply_mask", X=d_out, Mask=mask, factor=self.factor)


def _masked(x: Array, mask: Array, factor: float) -> Array:
    out = np.array(mask, x.dtype, like=x)
    out *= x
    if factor != 1:
        out *= factor
    return out
