"""Python's operators on Fluid's variables, in static and imperative mode alike."""

from typing import Any

import numpy as np

from refluid.fluid.framework.indexing import Indexing
from refluid.ir import to_dtype
from refluid.ops import Value, apply
from refluid.ops.tracing import Operand

UNNAMED = ""  # as a `name`, gives `tmp_0`, `tmp_1` and so on


class Arithmetic(Indexing, Value):
    """A number or a variable of another dtype takes the dtype of the variable on the left."""

    lod_level: Any

    def astype(self, dtype: Any) -> Any:
        """This variable cast to another dtype."""
        return apply("cast", UNNAMED, X=self, in_dtype=self.dtype, out_dtype=dtype)

    def _scales_by(self, other: Any) -> bool:
        if isinstance(other, Operand):
            return False
        if not isinstance(other, int | float | np.number):
            raise TypeError(
                f"cannot combine a Variable with a {type(other).__name__}; "
                "make that a Variable too, with layers.assign or dygraph.to_variable"
            )
        if to_dtype(self.dtype).kind == "f":
            return True
        if other != int(other):
            raise AssertionError(f"{other} is not an integer; cast the variable to a float first")
        return abs(int(other)) <= 2**24  # `scale` keeps its numbers as float32

    def _scale(self, scale: float, bias: float = 0.0) -> Any:
        return apply("scale", UNNAMED, X=self, scale=scale, bias=bias)

    def _binary(self, op_type: str, x: Any, y: Any) -> Any:
        if x is self:
            return apply(op_type, UNNAMED, X=x, Y=self._like_me(y, [1]))
        return apply(op_type, UNNAMED, X=self._like_me(x, self.shape), Y=y)

    def _like_me(self, other: Any, shape: Any) -> Any:
        if isinstance(other, Arithmetic):
            return other if other.dtype == self.dtype else other.astype(self.dtype)
        self._scales_by(other)
        if -1 in shape or (shape is self.shape and self.lod_level):
            return apply("fill_any_like", UNNAMED, X=self, value=other)
        exact = str(float(other) if to_dtype(self.dtype).kind == "f" else int(other))
        return apply(
            "fill_constant", UNNAMED, shape=shape, dtype=self.dtype, value=other, str_value=exact
        )

    def __truediv__(self, other: Any) -> Any:
        if self._scales_by(other) and other and to_dtype(self.dtype).kind == "f":
            return self._scale(1.0 / other)
        return self._binary("elementwise_div", self, other)

    __div__, __rdiv__ = __truediv__, Value.__rtruediv__

    def __floordiv__(self, other: Any) -> Any:
        return self._binary("elementwise_floordiv", self, other)

    def __mod__(self, other: Any) -> Any:
        return self._binary("elementwise_mod", self, other)

    def __eq__(self, other: Any) -> Any:
        return self._compared("equal", other)

    def __ne__(self, other: Any) -> Any:
        return self._compared("not_equal", other)

    def _compared(self, op_type: str, other: Any) -> Any:
        if not isinstance(other, Operand | int | float | np.number):
            return NotImplemented
        return self._binary(op_type, self, other)

    __hash__ = object.__hash__
