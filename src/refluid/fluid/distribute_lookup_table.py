"""Finding a program's table that has `is_distributed=True`."""

from refluid.fluid.framework import Operator, Program, Variable
from refluid.fluid.transpiler.sharding import LOOKUPS


def find_distributed_lookup_table(program: Program) -> str | None:
    """The name of the first such table, if there is one."""
    return next((op.input("W")[0] for op in _lookups(program) if op.attr("is_distributed")), None)


def find_distributed_lookup_table_inputs(program: Program, table_name: str) -> list[Variable]:
    """The ids that are looked up in a table."""
    return _operands(program, table_name, "Ids")


def find_distributed_lookup_table_outputs(program: Program, table_name: str) -> list[Variable]:
    """The results of those lookups."""
    return _operands(program, table_name, "Out")


def _lookups(program: Program) -> list[Operator]:
    return [op for op in program.global_block().ops if op.type in LOOKUPS]


def _operands(program: Program, table: str, slot: str) -> list[Variable]:
    ops = (op.ir for op in _lookups(program) if op.input("W") == [table])
    return [program.global_block().var((op.inputs | op.outputs)[slot][0]) for op in ops]
