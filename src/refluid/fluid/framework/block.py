"""A block of a static program."""

import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from refluid.fluid.framework.descs import BlockDescView, OpDescView
from refluid.fluid.framework.operator import Operator, as_list
from refluid.fluid.framework.printing import block_text
from refluid.fluid.framework.state import in_dygraph_mode
from refluid.fluid.framework.varbase import ParamBase, VarBase
from refluid.fluid.framework.variable import Parameter, Variable
from refluid.ir import OpDesc
from refluid.ops import Op, lookup
from refluid.ops.tracing import current_tracer

if TYPE_CHECKING:
    from refluid.fluid.framework.program import Program


class Block:
    """Operators in order, and the variables that are local to them.

    In imperative mode it holds nothing: it makes computed variables and runs operators at once.
    """

    slices_outside = False  # in a step: `outer[0]` is made before it, so it can be an input

    def __init__(self, program: "Program", idx: int) -> None:
        self.program, self.ir = program, program.ir.blocks[idx]
        self._vars: dict[str, Variable] = {}
        self._ops: list[Operator] = []
        self.removed_vars: dict[str, Variable] = {}

    @property
    def desc(self) -> BlockDescView:
        return BlockDescView(self.program.ir, self.ir)

    @property
    def idx(self) -> int:
        return self.ir.idx

    @property
    def parent_idx(self) -> int:
        return self.ir.parent_idx

    @property
    def forward_block_idx(self) -> int:
        return self.ir.forward_block_idx

    def _set_forward_block_idx(self, idx: int) -> None:
        self.desc._set_forward_block_idx(idx)

    @property
    def backward_block_idx(self) -> int:
        """The block that holds this one's gradient, which only programs saved by Fluid have."""
        return next((b.idx for b in self.program.blocks if b.forward_block_idx == self.idx), -1)

    @property
    def vars(self) -> dict[str, Variable]:
        if len(self._vars) != len(self.ir.vars):
            self._sync_with_cpp()
        return self._vars

    @property
    def ops(self) -> list[Operator]:
        if len(self._ops) != len(self.ir.ops):
            self._sync_with_cpp()
        return self._ops

    def _sync_with_cpp(self) -> None:
        """Catch up with changes that were made to the description."""
        known = {variable.ir: variable for variable in self._vars.values()}
        self._vars = {}
        for name, var in self.ir.vars.items():
            self._vars[name] = known.get(var) or Variable(self, var.kind, name)
        ops = {op.ir: op for op in self._ops}
        self._ops = [ops.get(desc) or Operator(self, self._view(desc)) for desc in self.ir.ops]

    def _view(self, desc: OpDesc) -> OpDescView:
        return OpDescView(self.program.ir, self.ir, desc)

    def has_var(self, name: str) -> bool:
        """Whether this very block declares the name."""
        return name in self.ir.vars

    def var(self, name: str) -> Variable:
        """This very block's variable of that name."""
        if not isinstance(name, str):
            raise TypeError(f"a variable's name is a string, not a {type(name).__name__}")
        if name not in self.vars:
            raise ValueError(f"there is no variable {name!r} in block {self.idx}")
        return self.vars[name]

    def _find_var_recursive(self, name: str) -> Variable | None:
        for block in self.program.ir.enclosing(self.ir):
            if name in block.vars:
                return self.program.block(block.idx).var(name)
        return None

    def _var_recursive(self, name: str) -> Variable:
        return self._find_var_recursive(name) or self.var(name)

    def iter_parameters(self) -> Iterator[Parameter]:
        """The parameters, in the order in which they were made."""
        return (variable for variable in self.vars.values() if isinstance(variable, Parameter))

    def all_parameters(self) -> list[Parameter]:
        """The parameters, in the order in which they were made."""
        return list(self.iter_parameters())

    def create_var(self, *args: Any, **kwargs: Any) -> Any:
        """Declare a variable. The arguments are Variable's, and `initializer`."""
        variable = VarBase(**kwargs) if in_dygraph_mode() else Variable(self, *args, **kwargs)
        if kwargs.get("initializer") is not None:
            kwargs["initializer"](variable, self)
        return variable

    def create_parameter(self, *args: Any, **kwargs: Any) -> Any:
        """Declare a parameter in the global block, initialized there unless it already is."""
        block = self.program.global_block()
        if in_dygraph_mode():
            parameter: Any = ParamBase(*args, **kwargs)
            initialized = False
        else:
            earlier = block.vars.get(kwargs.get("name"))  # type: ignore[arg-type]
            parameter = Parameter(block, *args, **kwargs)
            parameter.op = earlier.op if earlier is not None else None
            initialized = parameter.op is not None
        if kwargs.get("initializer") is not None and not initialized:
            kwargs["initializer"](parameter, self)
        return parameter

    def _clone_variable(self, var: Variable, force_persistable: bool = True) -> Variable:
        """Declare here a variable of another block."""
        desc = copy.deepcopy(var.ir)
        desc.persistable |= force_persistable
        self.ir.vars[var.name] = desc
        return Variable(self, desc.kind, var.name, is_data=var.is_data)

    def _copy_param_info_from(self, other: "Block") -> None:
        """Make Parameters of the variables that are Parameters in another block."""
        for parameter in other.all_parameters():
            if (own := self.vars.get(parameter.name)) is not None:
                twin = self._vars[own.name] = copy.copy(parameter)
                twin.block, twin.ir, twin.op = self, own.ir, own.op

    def _rename_var(self, name: str, new_name: str) -> Variable:
        variable = self.var(name)
        self.desc._rename_var(name, new_name)
        self._sync_with_cpp()
        return variable

    def _remove_var(self, name: str) -> None:
        del self.vars[name], self.ir.vars[name]
        self.program.ir.revision += 1

    def append_op(self, *args: Any, **kwargs: Any) -> Any:
        """Add an operator, given by `type`, `inputs`, `outputs` and `attrs`, at the end."""
        return self._insert_op(len(self.ir.ops), *args, **kwargs)

    def _prepend_op(self, *args: Any, **kwargs: Any) -> Any:
        return self._insert_op(0, *args, **kwargs)

    def _insert_op(
        self,
        index: int,
        type: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> Operator | None:
        if in_dygraph_mode():
            _run_now(str(type), inputs or {}, outputs or {}, attrs, stop_gradient)
            return None
        op = Operator(self, self._view(OpDesc("")), type, inputs, outputs, attrs)
        self.ops.insert(index, op)
        self.ir.ops.insert(index, op.ir)
        self.program.ir.revision += 1
        return op

    def _remove_op(self, index: int) -> None:
        del self.ops[index], self.ir.ops[index]
        self.program.ir.revision += 1

    def _slice_ops(self, start: int, end: int) -> list[Operator]:
        return self.ops[start:end]

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        """The block, as protobuf text."""
        return block_text(self.ir, (v.to_string(True, with_details) for v in self.vars.values()))

    def __repr__(self) -> str:
        return self.to_string(True)


def _run_now(
    op_type: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None,
    stop_gradient: bool,
) -> None:
    op = lookup(op_type)(attrs)
    if stop_gradient:
        op = Op.replace(op, differentiable=False)
    read, written = (
        {slot: as_list(given[slot]) for slot in slots if as_list(given.get(slot))}
        for given, slots in ((inputs, op.inputs), (outputs, op.outputs))
    )
    current_tracer().trace(op, read, written, None)
