"""Making variables and parameters under a layer's name."""

import copy
from collections.abc import Sequence
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.framework import (
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    in_dygraph_mode,
)
from refluid.fluid.initializer import Constant, Initializer, Xavier
from refluid.fluid.param_attr import ParamAttr
from refluid.ir import VarType, to_dtype


class LayerHelperBase:
    """Makes variables and parameters in the default programs, named after one layer."""

    def __init__(self, name: str, layer_type: str) -> None:
        self._name, self._layer_type = name, layer_type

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
        """A parameter, initialized by the startup program. None if `attr` is False.

        As in Fluid, `stop_gradient` is ignored: freeze it with `ParamAttr(trainable=False)`.
        """
        attr = copy.copy(ParamAttr._to_attr(attr))
        if not attr:
            return None
        attr.name = attr.name or unique_name.generate(f"{self.name}.{'b' if is_bias else 'w'}")
        zeros = is_bias or to_dtype(dtype).kind != "f"
        attr.initializer = copy.copy(attr.initializer) or default_initializer
        attr.initializer = attr.initializer or (Constant() if zeros else Xavier())
        if hasattr(attr, "_reparameterize"):
            return attr._reparameterize(self, shape, dtype)
        declared = {"shape": shape, "dtype": dtype, "type": type}
        main = self.main_program.global_block()
        if in_dygraph_mode():
            return main.create_parameter(**declared, **attr._to_kwargs(with_initializer=True))
        startup = self.startup_program.global_block()
        startup.create_parameter(**declared, **attr._to_kwargs(with_initializer=True))
        return main.create_parameter(**declared, **attr._to_kwargs())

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
