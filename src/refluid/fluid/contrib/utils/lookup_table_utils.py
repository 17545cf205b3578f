"""Loading a model that has a distributed table. A checkpoint holds that like any other."""

from typing import Any

from refluid.fluid import io
from refluid.fluid.framework import Program

__all__ = [
    "convert_dist_to_sparse_program",
    "load_persistables_for_increment",
    "load_persistables_for_inference",
]


def convert_dist_to_sparse_program(program: Program) -> Program:
    """The program itself: its lookups work on a whole table as they do on a shard."""
    return program


def load_persistables_for_increment(
    dirname: str, executor: Any, program: Program, lookup_table_var: Any, lookup_table_var_path: str
) -> None:
    """`fluid.io.load_persistables`. The table too is read from `dirname`."""
    io.load_persistables(executor, dirname, program)


def load_persistables_for_inference(
    dirname: str, executor: Any, program: Program, lookup_table_var_name: str
) -> Program:
    """`fluid.io.load_persistables`. Returns the program."""
    io.load_persistables(executor, dirname, program)
    return program
