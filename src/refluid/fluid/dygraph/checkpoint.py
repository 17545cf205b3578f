"""State dictionaries in `.pdparams` and `.pdopt` files."""

import os
import re
from collections.abc import Mapping
from typing import Any

from refluid.fluid.framework import ParamBase, VarBase
from refluid.formats.folder import Snapshot, StrPath, load_files, save_file
from refluid.formats.pickles import read_state, write_state

NAME_TABLE = "StructuredToParameterName@@"


def save_dygraph(state_dict: Mapping[str, Any], model_path: StrPath) -> None:
    """Save a Layer's state as `<model_path>.pdparams`, or any other as `.pdopt`, all or nothing."""
    path = os.fspath(model_path)
    assert os.path.basename(path), f"model_path must end in a name, as {path}model would"
    assert state_dict, "the state dictionary is empty, so there is nothing to save"
    variables = {key: value for key, value in state_dict.items() if isinstance(value, VarBase)}
    state = {**state_dict, **{key: variable.numpy() for key, variable in variables.items()}}
    state[NAME_TABLE] = {key: variable.name for key, variable in variables.items()}
    suffix = ".pdparams" if isinstance(next(iter(state_dict.values())), ParamBase) else ".pdopt"
    save_file(path + suffix, lambda file: write_state(file, state))


def load_dygraph(
    model_path: StrPath, keep_name_table: bool = False
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The arrays in `<model_path>.pdparams`, and those in `.pdopt` or None if there is none."""
    prefix = re.sub(r"\.pd(params|opt)\Z", "", os.fspath(model_path))

    def read(files: Snapshot, path: str) -> dict[str, Any] | None:
        if not files.has(*os.path.split(path)):
            return None
        with files.open(*os.path.split(path)) as file:
            return read_state(file, path)

    parameters, optimizer = load_files(
        lambda files: [read(files, prefix + suffix) for suffix in (".pdparams", ".pdopt")]
    )
    if parameters is None:
        raise RuntimeError(
            f"there is no file {prefix}.pdparams; give the path that save_dygraph was given "
            "with a Layer's state_dict()"
        )
    if not keep_name_table:
        parameters.pop(NAME_TABLE, None)
    return parameters, optimizer
