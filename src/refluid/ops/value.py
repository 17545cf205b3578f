"""Python's operators on values, so that gradient rules read as formulas."""

from typing import Any, Self

from refluid.ops.tracing import Operand, apply


class Value(Operand):
    """A tensor as a gradient rule sees it. It has no shape to read: use `*_like` operators."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `numpy_scalar * value` comes here

    def _binary(self, op_type: str, x: Any, y: Any) -> Self:
        """Apply an elementwise operator to this value and another, or a number."""
        x, y = (
            v if isinstance(v, Operand) else apply("fill_any_like", X=self, value=v) for v in (x, y)
        )
        return apply(op_type, X=x, Y=y)

    def _scale(self, scale: float, bias: float = 0.0) -> Self:
        return apply("scale", X=self, scale=scale, bias=bias)

    def _scales_by(self, other: Any) -> bool:
        """Whether arithmetic with `other` can be one `scale`."""
        return not isinstance(other, Operand)

    def __add__(self, other: Any) -> Self:
        if self._scales_by(other):
            return self._scale(1.0, other)
        return self._binary("elementwise_add", self, other)

    def __sub__(self, other: Any) -> Self:
        if self._scales_by(other):
            return self._scale(1.0, -other)
        return self._binary("elementwise_sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        if self._scales_by(other):
            return self._scale(-1.0, other)
        return self._binary("elementwise_sub", other, self)

    def __mul__(self, other: Any) -> Self:
        if self._scales_by(other):
            return self._scale(other)
        return self._binary("elementwise_mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Self:
        if self._scales_by(other):
            return self._scale(1.0 / other)
        return self._binary("elementwise_div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._binary("elementwise_div", other, self)

    def __pow__(self, other: Any) -> Self:
        return self._binary("elementwise_pow", self, other)

    def __rpow__(self, other: Any) -> Self:
        return self._binary("elementwise_pow", other, self)

    def __neg__(self) -> Self:
        return self._scale(-1.0)

    def __lt__(self, other: Any) -> Self:
        return self._binary("less_than", self, other)

    def __le__(self, other: Any) -> Self:
        return self._binary("less_equal", self, other)

    def __gt__(self, other: Any) -> Self:
        return self._binary("greater_than", self, other)

    def __ge__(self, other: Any) -> Self:
        return self._binary("greater_equal", self, other)
