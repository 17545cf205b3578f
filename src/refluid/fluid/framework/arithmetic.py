"""Python's operators on Fluid's variables, in static and imperative mode alike."""

from typing import Any

import numpy as np

from refluid.fluid.framework.indexing import Indexing
from refluid.fluid.framework.state import in_dygraph_mode, in_program_of
from refluid.ir import to_dtype
from refluid.ir.attributes import unwrapped
from refluid.ops import Value, apply
from refluid.ops.math.broadcasting import FIRST_OR_LAST, broadcasts
from refluid.ops.tracing import Operand, process_tracer

UNNAMED = ""  # as a `name`, gives `tmp_0`, `tmp_1` and so on
_NUMBERS = (int, float, np.number)
_ORDERINGS = ("less_than", "less_equal", "greater_than", "greater_equal")


class Arithmetic(Indexing, Value):
    """A number or a variable of another dtype takes the dtype of the variable on the left.

    The new operator joins that variable's program, whichever is the default one.
    """

    lod_level: Any

    def astype(self, dtype: Any) -> Any:
        """This variable cast to another dtype."""
        with in_program_of(self):
            return apply("cast", UNNAMED, X=self, in_dtype=self.dtype, out_dtype=dtype)

    def _scales_by(self, other: Any) -> bool:
        if not isinstance(other, _NUMBERS):
            return False
        if to_dtype(self.dtype).kind == "f":
            return True
        # `scale` keeps its numbers as float32.
        return float(other).is_integer() and abs(int(other)) <= 2**24

    def _scale(self, scale: float, bias: float = 0.0) -> Any:
        with in_program_of(self):
            return apply("scale", UNNAMED, X=self, scale=scale, bias=bias)

    def _binary(self, op_type: str, x: Any, y: Any) -> Any:
        if in_dygraph_mode():  # every size is known, and there is no program to join
            if not (type(x) is type(y) and x.tensor.spec.dtype is y.tensor.spec.dtype):
                x, y = self._operands(op_type, x, y)
            return apply(op_type, UNNAMED, X=x, Y=y)
        with in_program_of(self):
            x, y = self._operands(op_type, x, y)
            return apply(op_type, UNNAMED, X=x, Y=y, axis=_axis(op_type, x, y))

    def _operands(self, op_type: str, x: Any, y: Any) -> tuple[Any, Any]:
        """Both as variables of one dtype. One of them is this variable."""
        if x is not self:
            return self._like_me(x, self.shape), y
        if op_type in _ORDERINGS and self._cannot_hold(y):
            x = self.astype("float64")
        return x, x._like_me(y, [1])

    def _cannot_hold(self, other: Any) -> bool:
        """Whether this variable holds integers, and the other operand is a fraction."""
        if isinstance(other, Operand) or to_dtype(self.dtype).kind == "f":
            return False
        return not float(_number(other)).is_integer()

    def _like_me(self, other: Any, shape: Any) -> Any:
        if isinstance(other, Arithmetic):
            return other if other.dtype == self.dtype else other.astype(self.dtype)
        if self._cannot_hold(other):
            raise AssertionError(f"{other} is not an integer; cast the variable to a float first")
        other = _number(other)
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
        if not isinstance(other, Operand | int | float | np.number | np.bool_ | np.ndarray):
            return NotImplemented
        return self._binary(op_type, self, other)

    __hash__ = object.__hash__


def _number(value: Any) -> Any:
    """A number, also from an array of one element such as a fetched loss."""
    value = unwrapped(value)
    if not isinstance(value, int | float):
        raise TypeError(
            f"cannot combine a Variable with a {type(value).__name__}; "
            "make that a Variable too, with layers.assign or dygraph.to_variable"
        )
    return value


def _axis(op_type: str, x: Any, y: Any) -> int:
    """Fluid's rule: if y's first size is unknown, the first axes line up, and else the last.

    Where Fluid's rule refuses the shapes, now or at run time, the last axes line up too.
    """
    if not y.shape or y.shape[0] != -1 or not getattr(process_tracer(), "lines_up_batches", False):
        return -1
    if len(x.shape) == len(y.shape) or set(x.shape) == {1}:
        return 0  # the axis makes no difference
    is_comparison = not op_type.startswith("elementwise_")
    if not broadcasts(x.shape, y.shape, 0) or (is_comparison and len(x.shape) < len(y.shape)):
        return -1
    return FIRST_OR_LAST if broadcasts(x.shape, y.shape, -1) else 0
