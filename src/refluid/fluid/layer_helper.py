"""What a layer with parameters needs: a name, parameters under it, a bias and an activation."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.framework import (
    Program,
    Variable,
    as_list,
    default_main_program,
    default_startup_program,
    in_dygraph_mode,
)
from refluid.fluid.initializer import Constant, Initializer, Xavier
from refluid.fluid.param_attr import ParamAttr
from refluid.ir import VarType, to_dtype
from refluid.ops import apply, apply_all, lookup


class LayerHelper:
    """Made with a layer's type and its arguments; `name`, `act` and `*_attr` mean something."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self._layer_type, self.kwargs = layer_type, kwargs
        name = kwargs.get("name")
        self._name = kwargs["name"] = unique_name.generate(layer_type) if name is None else name

    @property
    def name(self) -> str:
        return self._name

    @property
    def layer_type(self) -> str:
        return self._layer_type

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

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

    def to_variable(self, value: Any, name: str | None = None) -> Any:
        """A variable as it is; in imperative mode, also an array as a variable."""
        if isinstance(value, Variable):
            return value
        if in_dygraph_mode():
            from refluid.fluid.dygraph.base import to_variable

            return to_variable(value, name)
        raise TypeError(f"{self.layer_type} takes Variables, not a {type(value).__name__}")

    def create_parameter(
        self,
        attr: Any,
        shape: Sequence[int],
        dtype: Any,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        stop_gradient: bool = False,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Any:
        """A parameter, initialized by the startup program. None if `attr` is False."""
        attr = copy.copy(ParamAttr._to_attr(attr))
        if not attr:
            return None
        attr.name = attr.name or unique_name.generate(f"{self.name}.{'b' if is_bias else 'w'}")
        zeros = is_bias or to_dtype(dtype).kind != "f"
        attr.initializer = attr.initializer or default_initializer
        attr.initializer = attr.initializer or (Constant() if zeros else Xavier())
        if hasattr(attr, "_reparameterize"):
            return attr._reparameterize(self, shape, dtype)
        declared = {"shape": shape, "dtype": dtype, "type": type, "stop_gradient": stop_gradient}
        main = self.main_program.global_block()
        if in_dygraph_mode():
            return main.create_parameter(**declared, **attr._to_kwargs(with_initializer=True))
        startup = self.startup_program.global_block()
        startup.create_parameter(**declared, **attr._to_kwargs(with_initializer=True))
        return main.create_parameter(**declared, **attr._to_kwargs())

    def get_parameter(self, name: str) -> Any:
        """A parameter that another layer has made."""
        found = self.main_program.global_block().vars.get(name)
        if found is None or not found.persistable:
            raise ValueError(f"there is no parameter named {name!r}; make it before this layer")
        return found

    def create_variable_for_type_inference(self, dtype: Any, stop_gradient: bool = False) -> Any:
        """A variable for an operator's output, which `append_op` then declares."""
        name = unique_name.generate(f"{self.name}.tmp")
        return self.create_variable(name=name, dtype=dtype, stop_gradient=stop_gradient)

    def create_variable(self, *args: Any, **kwargs: Any) -> Any:
        """A variable of the current block."""
        return self.main_program.current_block().create_var(*args, **kwargs)

    def create_global_variable(self, persistable: bool = False, *args: Any, **kwargs: Any) -> Any:
        """A variable of the global block."""
        return self.main_program.global_block().create_var(*args, persistable=persistable, **kwargs)

    def create_or_get_global_variable(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """The global variable of that name, and whether it had to be made."""
        block = self.main_program.global_block()
        if block.has_var(name):
            return block.var(name), False
        return self.create_global_variable(*args, name=name, **kwargs), True

    def set_variable_initializer(self, var: Any, initializer: Initializer) -> None:
        """Have the startup program initialize a global variable."""
        if in_dygraph_mode():
            initializer(var, var.block)
            return
        declared = {"name": var.name, "type": var.type, "dtype": var.dtype, "shape": var.shape}
        startup = self.startup_program.global_block()
        startup.create_var(**declared, persistable=True, initializer=initializer)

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
