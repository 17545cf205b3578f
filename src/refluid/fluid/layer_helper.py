"""What a layer with parameters needs: a name, parameters under it, a bias and an activation."""

from collections.abc import Iterator
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.framework import (
    as_list,
)
from refluid.fluid.layer_helper_base import LayerHelperBase
from refluid.fluid.param_attr import ParamAttr
from refluid.ops import apply, apply_all, lookup


class LayerHelper(LayerHelperBase):
    """Made with a layer's type and its arguments; `name`, `act` and `*_attr` mean something."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        if kwargs.get("name") is None:
            kwargs["name"] = unique_name.generate(layer_type)
        super().__init__(kwargs["name"], layer_type)
        self.kwargs = kwargs

    @property
    def param_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("param_attr"))

    @property
    def bias_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("bias_attr"))

    def apply(self, op_type: str, /, **arguments: Any) -> Any:
        """`apply`, with outputs named after this layer."""
        return apply(op_type, self.name, **arguments)

    def apply_all(self, op_type: str, /, **arguments: Any) -> dict[str, Any]:
        """`apply_all`, with outputs named after this layer."""
        return apply_all(op_type, self.name, **arguments)

    def append_op(self, *args: Any, **kwargs: Any) -> Any:
        """Add an operator to the current block."""
        return self.main_program.current_block().append_op(*args, **kwargs)

    def multiple_input(self, input_param_name: str = "input") -> list[Any]:
        """One of the layer's arguments, as a list of variables."""
        return [self.to_variable(each) for each in as_list(self.kwargs.get(input_param_name))]

    def input(self, input_param_name: str = "input") -> Any:
        """One of the layer's arguments, which must be one variable."""
        inputs = self.multiple_input(input_param_name)
        if len(inputs) != 1:
            raise TypeError(f"{self.layer_type} takes one {input_param_name}, not {len(inputs)}")
        return inputs[0]

    def input_dtype(self, input_param_name: str = "input") -> Any:
        """The dtype that all the variables of one argument share."""
        dtypes = list(dict.fromkeys(x.dtype for x in self.multiple_input(input_param_name)))
        if len(dtypes) > 1:
            raise ValueError(f"{self.layer_type}: the inputs must share a dtype, but have {dtypes}")
        return next(iter(dtypes), None)

    def multiple_param_attr(self, length: int) -> list[Any]:
        """`param_attr` for each of several inputs."""
        attrs = as_list(self.param_attr)
        if len(attrs) not in (1, length):
            raise ValueError(f"{self.layer_type} has {length} inputs but {len(attrs)} param_attr")
        return attrs * (length // len(attrs))

    def iter_inputs_and_params(self, input_param_name: str = "input") -> Iterator[tuple[Any, Any]]:
        """Each input with its ParamAttr."""
        inputs = self.multiple_input(input_param_name)
        return zip(inputs, self.multiple_param_attr(len(inputs)))

    def get_parameter(self, name: str) -> Any:
        """A parameter that another layer has made."""
        found = self.main_program.global_block().vars.get(name)
        if found is None or not found.persistable:
            raise ValueError(f"there is no parameter named {name!r}; make it before this layer")
        return found

    def append_bias_op(self, input_var: Any, dim_start: int = 1, dim_end: int | None = None) -> Any:
        """Add a bias over some axes, unless `bias_attr` is False."""
        shape = input_var.shape[dim_start:dim_end]
        bias = self.create_parameter(self.bias_attr, shape, input_var.dtype, is_bias=True)
        if bias is None:
            return input_var
        return self.apply("elementwise_add", X=input_var, Y=bias, axis=dim_start)

    def append_activation(self, input_var: Any) -> Any:
        """Apply `act`: None, an operator's name, or a dict of its `type` and attributes."""
        act = self.kwargs.get("act")
        if act is None:
            return input_var
        if not isinstance(act, str | dict):
            raise TypeError(f"act must be an operator's name such as 'relu', not {act!r}")
        given = {"type": act} if isinstance(act, str) else act
        attrs = {name: given[name] for name in lookup(given["type"]).converters if name in given}
        return self.apply(given["type"], X=input_var, **attrs)

    def is_instance(self, param_name: str, cls: type) -> None:
        """Refuse an argument that is not of a class."""
        if not isinstance(self.kwargs.get(param_name), cls):
            raise TypeError(f"{self.layer_type}: {param_name} must be a {cls.__name__}")
