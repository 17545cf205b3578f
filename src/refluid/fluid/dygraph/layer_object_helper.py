"""The helper that a Layer keeps as `_helper`."""

from collections.abc import Iterator
from typing import Any

from refluid.fluid.layer_helper import LayerHelper


class LayerObjectHelper(LayerHelper):
    """A LayerHelper that outlives one call, so its methods are given what a call passes."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name=name)

    def _given(self, **arguments: Any) -> LayerHelper:
        return LayerHelper(self.layer_type, name=self.name, **arguments)

    def append_op(
        self,
        type: str | None = None,
        inputs: Any = None,
        outputs: Any = None,
        attrs: Any = None,
        stop_gradient: bool | None = None,
    ) -> Any:
        """Run an operator, or in static mode add it to the current block."""
        return super().append_op(type, inputs, outputs, attrs, bool(stop_gradient))

    def iter_inputs_and_params(  # type: ignore[override]
        self, inputs_in: Any, param_attr_in: Any = None
    ) -> Iterator[tuple[Any, Any]]:
        """Each input with its ParamAttr."""
        return self._given(input=inputs_in, param_attr=param_attr_in).iter_inputs_and_params()

    def input_dtype(self, inputs_in: Any) -> Any:  # type: ignore[override]
        """The dtype that all the inputs share."""
        return self._given(input=inputs_in).input_dtype()

    def append_activation(
        self,
        input_var: Any,
        act: str | None = None,
        use_cudnn: bool | None = None,
        use_mkl_dnn: bool | None = None,
    ) -> Any:
        """Apply the operator that `act` names, if any."""
        return input_var if act is None else self._given(act=act).append_activation(input_var)

    def is_instance(self, param: Any, cls: type) -> None:
        """Refuse an argument that is not of a class."""
        self._given(argument=param).is_instance("argument", cls)
