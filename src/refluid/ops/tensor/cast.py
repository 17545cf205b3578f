"""Changing a tensor's dtype."""

import numpy as np

from refluid.ops import Op, Value, apply, tensors
from refluid.values import Array, Spec


class cast(Op):
    inputs = {"X": tensors}
    views = pointwise = True
    in_dtype: np.dtype
    out_dtype: np.dtype

    def infer(self, x: Spec) -> Spec:
        return x.replace(dtype=self.out_dtype)

    def run(self, x: Array) -> Array:
        return x.astype(self.out_dtype, copy=False)

    def grad(self, d_out: Value) -> Value | None:
        if self.in_dtype.kind != "f" or self.out_dtype.kind != "f":
            return None
        return apply("cast", X=d_out, in_dtype=self.out_dtype, out_dtype=self.in_dtype)
