"""Saving and loading a program's variables as tensor files. Both are all or nothing."""

import io
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from refluid.fluid.executor import global_scope
from refluid.fluid.framework import Parameter, Program, Variable, default_main_program
from refluid.formats.blocks import SomeRows
from refluid.formats.folder import StrPath, load_files, save_files
from refluid.formats.variables import (
    STORED_KINDS,
    computed_names,
    read_combined,
    read_variables,
    variable_writers,
    write_combined,
)
from refluid.ir import EnforceNotMet, VarDesc, VarType
from refluid.ops.collective.shards import Shard, own_rows
from refluid.runtime.model import store
from refluid.values import Array, Tensor, hold

Predicate = Callable[[Variable], object]
_NEVER_SAVED = (VarType.FEED_MINIBATCH, VarType.FETCH_LIST, VarType.READER)


def is_parameter(var: Variable) -> bool:
    """Whether the variable is a Parameter. None is, in a program that was read from a file."""
    return isinstance(var, Parameter)


def is_persistable(var: Variable) -> bool:
    """Whether the variable holds state that a checkpoint keeps."""
    return var.persistable and var.type not in _NEVER_SAVED


def is_belong_to_optimizer(var: Variable) -> bool:
    """Whether the variable holds state, and is neither a parameter nor an input."""
    return is_persistable(var) and not is_parameter(var) and not var.ir.need_check_feed


def get_program_parameter(program: Program) -> list[Variable]:
    """The parameters of every block."""
    return list(filter(is_parameter, program.list_vars()))


def get_program_persistable_vars(program: Program) -> list[Variable]:
    """The parameters and all other state, such as the optimizer's."""
    return list(filter(is_persistable, program.list_vars()))


def get_parameter_value(para: Parameter, executor: Any) -> Array:
    """A copy of a parameter's value in the global scope."""
    return np.array(hold(current_values([para.name])[para.name]))


def get_parameter_value_by_name(name: str, executor: Any, program: Program | None = None) -> Array:
    """A copy of the value of a program's parameter."""
    return get_parameter_value(program_of(program).global_block().var(name), executor)  # type: ignore[arg-type]


def save_vars(
    executor: Any,
    dirname: StrPath | None,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: StrPath | None = None,
) -> bytes | None:
    """Save `vars`, or else the variables that `predicate` picks: a file each, or one `filename`.

    With neither a folder nor a file name, return what that one file would hold.
    """
    tensors = current_values(var.name for var in _chosen(main_program, vars, predicate))
    if not tensors:
        warnings.warn("there are no variables to save", stacklevel=2)
    elif dirname is None and filename is None:
        write_combined(buffer := io.BytesIO(), tensors)
        return buffer.getvalue()
    else:
        folder, combined = _location(dirname, filename)
        save_files(folder, variable_writers(tensors, combined))
    return None


def save_params(
    executor: Any,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: StrPath | None = None,
) -> bytes | None:
    """Save the parameters, as `save_vars` does. To resume training, use `save_persistables`."""
    return save_vars(executor, dirname, main_program, None, is_parameter, filename)


def save_persistables(
    executor: Any,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: StrPath | None = None,
) -> bytes | None:
    """Save the parameters and all other state, as `save_vars` does."""
    return save_vars(executor, dirname, main_program, None, is_persistable, filename)


def load_vars(
    executor: Any,
    dirname: StrPath | None,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: StrPath | bytes | None = None,
) -> None:
    """Load what `save_vars` saved. With no folder, `filename` is the bytes that it returned.

    The global scope changes only once every value has been read and found to fit its variable.
    """
    variables = declarations(_chosen(main_program, vars, predicate))
    if dirname is None and isinstance(filename, bytes):
        tensors = read_combined(io.BytesIO(filename), "the parameter buffer", variables)
    elif dirname is None or isinstance(filename, bytes):
        raise ValueError("give a folder, or else None and the saved bytes as filename")
    else:
        folder, combined = _location(dirname, filename)
        tensors = load_files(lambda files: read_variables(files, folder, variables, combined))
    store(tensors, global_scope())


def load_params(
    executor: Any,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: StrPath | bytes | None = None,
) -> None:
    """Load the parameters, as `load_vars` does."""
    load_vars(executor, dirname, main_program, None, is_parameter, filename)


def load_persistables(
    executor: Any,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: StrPath | bytes | None = None,
) -> None:
    """Load the parameters and all other state, as `load_vars` does."""
    load_vars(executor, dirname, main_program, None, is_persistable, filename)


def program_of(given: Any) -> Program:
    """The Program that is given, or that a CompiledProgram wraps, or else the default one."""
    program = default_main_program() if given is None else getattr(given, "_program", given)
    if not isinstance(program, Program):
        raise TypeError(f"main_program must be a fluid.Program, not a {type(program).__name__}")
    return program


def current_values(names: Iterable[str]) -> dict[str, Tensor]:
    """The values in the global scope. Each name must have one. A sharded table comes in blocks."""
    tensors = {}
    for name in names:
        variable = global_scope().find_var(name)
        if (tensor := variable.read() if variable else None) is None:
            raise EnforceNotMet(
                f"{name!r} has no value in the global scope; run the startup program first, "
                "under the same fluid.scope_guard if there is one"
            )
        shard = _shard(name)
        tensors[name] = shard.gathered() if shard else tensor
    return tensors


def declarations(variables: Iterable[Variable]) -> list[VarDesc]:
    """What saved values must fit, for those of the variables that can be saved."""
    variables = [var for var in variables if var.type in STORED_KINDS]
    programs = {var.block.program for var in variables}
    loose = {name for program in programs for name in _loosely_declared(program)}
    return [
        _own_rows(var.name)
        or (VarDesc(var.name, var.type) if var.name in loose and not is_parameter(var) else var.ir)
        for var in variables
    ]


def _shard(name: str) -> Shard | None:
    variable = global_scope().find_var(name)
    return variable.holder if variable and isinstance(variable.holder, Shard) else None


def _own_rows(name: str) -> SomeRows | None:
    """What this rank loads of a table, if that is sharded."""
    if (shard := _shard(name)) is None:
        return None
    rows, (height, *width) = own_rows(shard.height), shard.whole.shape
    shape = len(rows), *width
    return SomeRows(name, dtype=shard.whole.dtype, shape=shape, rows=rows, height=height)


def _loosely_declared(program: Program) -> set[str]:
    """Results, and all state but the optimizer's: scripts reset a metric with any zeros."""
    loose = computed_names(program.ir)
    if get_program_parameter(program):  # else it was loaded, and any variable may be a parameter
        ops = (op for block in program.ir.blocks for op in block.ops)
        optimized = {name for op in ops if "Param" in op.inputs for name in op.input_names}
        loose |= {var.name for var in program.list_vars()} - optimized
    return loose


def _clone_var_in_block_(block: Any, var: Variable) -> Variable:
    """A persistable variable in another block, with the same name and type."""
    declared = {"shape": var.shape, "dtype": var.dtype, "lod_level": var.ir.lod_level}
    return block.create_var(name=var.name, type=var.type, persistable=True, **declared)


def _chosen(
    program: Any, variables: Iterable[Variable] | None, predicate: Predicate | None
) -> list[Variable]:
    program = program_of(program)
    chosen = list(filter(predicate, program.list_vars()) if variables is None else variables)
    for var in chosen:
        if not isinstance(var, Variable):
            raise TypeError(f"vars must be a list of Variables, but has a {type(var).__name__}")
    return [var for var in chosen if var.type in STORED_KINDS]


def _location(dirname: StrPath | None, filename: StrPath | None) -> tuple[Path, str | None]:
    """The folder, and the combined file's name. A `filename` may have folders of its own."""
    path = Path(dirname or "", filename or "")
    return (path.parent, path.name) if filename else (path, None)
