"""Programs and their parts, and the state in which they are built."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from refluid.fluid.framework import state
from refluid.fluid.framework.block import Block
from refluid.fluid.framework.ir_graph import IrGraph
from refluid.fluid.framework.ir_nodes import IrNode, IrOpNode, IrVarNode
from refluid.fluid.framework.op_protos import OpProtoHolder
from refluid.fluid.framework.operator import Operator, as_list
from refluid.fluid.framework.program import Program
from refluid.fluid.framework.state import (
    _dygraph_tracer,
    default_main_program,
    default_startup_program,
    device_guard,
    dygraph_not_support,
    dygraph_only,
    in_dygraph_mode,
    name_scope,
    program_guard,
    switch_main_program,
    switch_startup_program,
)
from refluid.fluid.framework.tracer import BlockTracer
from refluid.fluid.framework.varbase import ComplexVariable, ParamBase, VarBase
from refluid.fluid.framework.variable import Parameter, Variable
from refluid.fluid.places import (
    _current_expected_place,
    cpu_places,
    cuda_pinned_places,
    cuda_places,
    is_compiled_with_cuda,
)
from refluid.ir import dtype_code as convert_np_dtype_to_dtype_
from refluid.ir import to_dtype
from refluid.ops import GRAD as GRAD_VAR_SUFFIX
from refluid.ops.tracing import Tracer, process_tracer, set_process_tracer

state.programs.update(main=Program(), startup=Program())
set_process_tracer(BlockTracer())


TEMP_VAR_NAME, ZERO_VAR_SUFFIX = "@TEMP@", "@ZERO"


def grad_var_name(var_name: str) -> str:
    """The name of a variable's gradient."""
    return var_name + GRAD_VAR_SUFFIX


def dtype_is_floating(dtype: Any) -> bool:
    """Whether a dtype, in any spelling, is one of floats."""
    return to_dtype(dtype).kind == "f"


@contextmanager
def _dygraph_guard(tracer: Tracer | None) -> Iterator[None]:
    """Imperative mode under a tracer, or with None static mode, inside a `with` block."""
    old = process_tracer()
    set_process_tracer(BlockTracer() if tracer is None else tracer)
    try:
        yield
    finally:
        set_process_tracer(old)


def _varbase_creator(type: Any = None, name: str | None = None, **declared: Any) -> VarBase:
    return VarBase(name=name, **declared)


def _get_var(name: str, program: Program | None = None) -> Variable:
    return (program or default_main_program()).global_block().var(name)
