"""What the built-in layers share."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.framework import in_dygraph_mode


class BuiltIn(Layer):
    """An operator, then perhaps a bias and an activation."""

    def __init__(
        self, dtype: Any = "float32", act: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(name, dtype)
        self._act, self._is_test = act, False

    @property
    def _testing(self) -> bool:
        """As in Fluid, a constructor's `is_test` counts only in static mode."""
        return not self.training or (self._is_test and not in_dygraph_mode())

    def _weight(self, attr: Any, shape: Sequence[int], initializer: Any = None) -> Any:
        return self.create_parameter(shape, attr, self._dtype, default_initializer=initializer)

    def _bias(self, attr: Any, shape: Sequence[int]) -> Any:
        return self.create_parameter(shape, attr, self._dtype, is_bias=True)

    def _apply(self, op_type: str, /, **arguments: Any) -> Any:
        return self._helper.apply(op_type, **arguments)

    def _finish(self, result: Any, bias: Any = None, axis: int = 1) -> Any:
        if bias is not None:
            result = self._apply("elementwise_add", X=result, Y=bias, axis=axis)
        return self._helper.append_activation(result, self._act)
