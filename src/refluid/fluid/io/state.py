"""A program's state as a dict of arrays, and the `.pdparams` and `.pdopt` files that hold one."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from refluid.fluid.executor import global_scope
from refluid.fluid.framework import Program, Variable
from refluid.fluid.io.inference_model import MODEL_FILE
from refluid.fluid.io.variables import (
    current_values,
    declarations,
    get_program_parameter,
    get_program_persistable_vars,
    is_belong_to_optimizer,
    program_of,
)
from refluid.formats.blocks import SomeRows
from refluid.formats.damage import Mismatch, MissingFile
from refluid.formats.folder import Snapshot, StrPath, Writer, list_files, load_files, save_files
from refluid.formats.pickles import read_state, write_state
from refluid.formats.program import serialize_program
from refluid.formats.variables import check_fit, read_variables
from refluid.ir import VarDesc, to_dtype
from refluid.runtime.model import store
from refluid.values import Array, LoD, LoDTensor, Tensor, dense, hold


def save(program: Program, model_path: StrPath) -> None:
    """Save `<model_path>.pdparams`, `.pdopt` and `.pdmodel`, all or none."""
    folder, stem = os.path.split(model_path)
    if not stem:
        raise AssertionError(
            f"model_path must end in a name for the files, as {folder}/model would"
        )
    program = program_of(program)
    writers: dict[str, Writer] = {
        stem + suffix: partial(
            write_state, state=_arrays(current_values(v.name for v in variables))
        )
        for suffix, variables in _by_file(program).items()
    }
    writers[f"{stem}.pdmodel"] = lambda file: file.write(serialize_program(program.ir))
    save_files(folder, writers)


def load(
    program: Program,
    model_path: StrPath,
    executor: Any = None,
    var_list: Iterable[Variable] | None = None,
) -> None:
    """Load what `save` saved into the global scope, all or nothing.

    The path may also be a folder from `save_persistables`, in which variables that have no file
    are left as they are, or a combined file that holds `var_list`.
    """
    program, path, prefix = program_of(program), Path(model_path), _prefix(model_path)
    listed = None if var_list is None else declarations(var_list)
    absent = {var.name for var in listed or ()} - {var.name for var in program.list_vars()}

    def read(files: Snapshot) -> dict[str, Tensor]:
        if _has_pickle(files, prefix, ".pdparams"):
            tensors: dict[str, Tensor] = {}
            for suffix, variables in _by_file(program).items():
                if variables:
                    state = _read_pickle(files, prefix, suffix)
                    tensors |= _fitted(state, variables, prefix + suffix)
            return tensors
        if not path.is_dir():
            if absent:
                raise LookupError(f"var_list has {sorted(absent)}, which are not in the program")
            return _read_tensor_file(files, path, listed)
        saved = set(list_files(path))
        if not (present := [var for var in declarations(program.list_vars()) if var.name in saved]):
            raise MissingFile(
                f"{path} has no file for any variable of the program; for a checkpoint from "
                "fluid.save, give the path of its .pdparams file"
            )
        return read_variables(files, path, present, None)

    store(load_files(read), global_scope())


def load_program_state(
    model_path: StrPath, var_list: Iterable[Variable] | None = None
) -> dict[str, Any]:
    """The arrays in a checkpoint, by name. It takes the same paths as `load`."""
    path, prefix = Path(model_path), _prefix(model_path)
    # With no shapes, so that the caller may drop or resize what does not fit.
    listed = None if var_list is None else [VarDesc(var.name, var.type) for var in var_list]

    def read(files: Snapshot) -> dict[str, Any]:
        if _has_pickle(files, prefix, ".pdparams"):
            state = _read_pickle(files, prefix, ".pdparams")
            if _has_pickle(files, prefix, ".pdopt"):
                state |= _read_pickle(files, prefix, ".pdopt")
            return state
        if not path.is_dir():
            return _arrays(_read_tensor_file(files, path, listed))
        names = [name for name in list_files(path) if name != MODEL_FILE and name[0] != "."]
        wanted = map(VarDesc, names) if listed is None else listed
        return _arrays(read_variables(files, path, wanted, None))

    return load_files(read)


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give the program's variables the values that the dict has for them, all or nothing."""
    variables = get_program_persistable_vars(program_of(program))
    tensors = _fitted(state_dict, [var for var in variables if var.name in state_dict], "the state")
    store(tensors, global_scope())
    if unused := [name for name in state_dict if name not in tensors]:
        warnings.warn(f"these are not in the program, and were not set: {unused}", stacklevel=2)


def _by_file(program: Program) -> dict[str, list[Variable]]:
    return {
        ".pdparams": get_program_parameter(program),
        ".pdopt": list(filter(is_belong_to_optimizer, program.list_vars())),
    }


def _prefix(model_path: StrPath) -> str:
    return re.sub(r"\.pd(params|opt|model)\Z", "", os.fspath(model_path))


def _has_pickle(files: Snapshot, prefix: str, suffix: str) -> bool:
    return files.has(*os.path.split(prefix + suffix))


def _read_pickle(files: Snapshot, prefix: str, suffix: str) -> dict[str, Any]:
    if not _has_pickle(files, prefix, suffix):
        raise Mismatch(
            f"there is no file {prefix}{suffix}, which holds the optimizer's state. To load only "
            "the parameters, use fluid.set_program_state(program, fluid.load_program_state(path))"
        )
    with files.open(*os.path.split(prefix + suffix)) as file:
        return read_state(file, prefix + suffix)


def _read_tensor_file(
    files: Snapshot, path: Path, variables: list[VarDesc] | None
) -> dict[str, Tensor]:
    if not files.has(path.parent, path.name):
        raise MissingFile(f"there is no checkpoint {path}, nor a file {_prefix(path)}.pdparams")
    if variables is None:
        raise ValueError(f"{path} is one file, which has no names; say what it holds with var_list")
    return read_variables(files, path.parent, variables, path.name)


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {
        name: tensor.data if isinstance(tensor.data, np.ndarray) else np.array(hold(tensor))
        for name, tensor in tensors.items()
    }


def _fitted(state: Mapping[str, Any], variables: list[Variable], source: str) -> dict[str, Tensor]:
    """Each variable's entry in the state, copied and checked."""
    tensors = {}
    for var in declarations(variables):
        if not hasattr(value := state.get(var.name), "__array__"):
            raise Mismatch(f"{source} has no array for {var.name!r}; nothing was loaded")
        array = np.asarray(value)
        if isinstance(var, SomeRows) and array.shape[:1] == (var.height,):
            array = array[var.rows]
        array = np.array(array, to_dtype(array.dtype), order="C", ndmin=1)
        tensors[var.name] = dense(array, _kept_lod(var.name, len(array)))
        check_fit(var, tensors[var.name].spec, source)
    return tensors


def _kept_lod(name: str, rows: int) -> LoD:
    """A state has no LoD, so a variable keeps the one that it has, if that fits."""
    variable = global_scope().find_var(name)
    lod = variable.holder._lod if variable and isinstance(variable.holder, LoDTensor) else ()
    return lod if lod and lod[-1].total == rows else ()
