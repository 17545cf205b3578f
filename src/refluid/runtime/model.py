"""A saved inference model, loaded: its program, its inputs and outputs, and its parameters."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from refluid.formats.damage import MissingFile
from refluid.formats.folder import Snapshot, StrPath, load_files
from refluid.formats.layout import find_combined, find_program
from refluid.formats.limits import MAX_PROGRAM_BYTES
from refluid.formats.program import parse_program
from refluid.formats.variables import read_combined, read_variables, stored_variables
from refluid.formats.weights import Weights, read_weights, weight_files
from refluid.ir import OpDesc, ProgramDesc, need
from refluid.runtime.outputs import set_outputs
from refluid.runtime.verification import verify_model
from refluid.values import Scope, Tensor, hold
from refluid.values.paging import move_to_file


@dataclass(frozen=True)
class SavedModel:
    """All of it has been read and checked, and no scope has been touched."""

    program: ProgramDesc
    parameters: dict[str, Tensor]

    @classmethod
    def find(cls, path: StrPath, outputs: Iterable[str] | None = None) -> "SavedModel":
        """From a model's folder, its program file or its prefix. `outputs` replace its own."""
        return cls.from_files(*find_files(path), outputs)

    @classmethod
    def from_files(
        cls, program_file: Path, params_file: Path | None, outputs: Iterable[str] | None = None
    ) -> "SavedModel":
        """Without a combined `params_file`, each parameter is in a file beside the program."""
        names = None if outputs is None else [outputs] if isinstance(outputs, str) else [*outputs]

        def read(snapshot: Snapshot) -> SavedModel:
            with snapshot.open(program_file.parent, program_file.name) as file:
                program = _read_program(file, str(program_file), names)
            folder = (params_file or program_file).parent
            combined = params_file.name if params_file else None
            variables = stored_variables(program)
            return cls(program, read_variables(snapshot, folder, variables, combined))

        return load_files(read)

    @classmethod
    def from_bytes(cls, program_bytes: bytes, params_bytes: bytes) -> "SavedModel":
        """From the contents of a program file and a combined parameter file."""
        program = _read_program(io.BytesIO(program_bytes), "the program buffer")
        params = io.BytesIO(params_bytes)
        return cls(
            program, read_combined(params, "the parameter buffer", stored_variables(program))
        )

    @property
    def feeds(self) -> list[str]:
        """The names of the inputs, in order."""
        return [op.outputs["Out"][0] for op in self._by_column("feed")]

    @property
    def fetches(self) -> list[str]:
        """The names of the outputs, in order."""
        return [op.inputs["X"][0] for op in self._by_column("fetch")]

    def switch_to_test(self) -> None:
        """Make the operators behave as they do after training, as a predictor does."""
        for op in (op for block in self.program.blocks for op in block.ops):
            if "is_test" in op.attrs:
                op.attrs["is_test"] = True

    def serve_from(self, scope: Scope) -> None:
        """Store the parameters, which are more likely to be packed than to be trained."""
        store(self.parameters, scope)
        move_to_file(self.parameters, scope)

    def _by_column(self, op_type: str) -> list[OpDesc]:
        ops = [op for op in self.program.blocks[0].ops if op.type == op_type]
        return sorted(ops, key=lambda op: op.attrs["col"])


def store(tensors: Mapping[str, Tensor], scope: Scope) -> None:
    """Put values where a run would find them."""
    for name, tensor in tensors.items():
        (scope.find_var(name) or scope.var(name)).write(tensor)


def find_files(path: StrPath) -> tuple[Path, Path | None]:
    """A model's program file, and its combined parameter file if it has one."""
    file = find_program(path)
    program = read_unverified(file)
    need(
        any(op.type == "fetch" for op in program.blocks[0].ops),
        f"{file} names no outputs, so it is not an inference model. If `fluid.save` wrote it, "
        "load it in the script that built it, and call `save_inference_model`",
    )
    return file, find_combined(file, [var.name for var in stored_variables(program)])


def find_weights(path: Path) -> Weights:
    """Those of a checkpoint, or of a model, even one that cannot run."""
    if files := bare_weights(path):
        return read_weights(files)
    program_file = find_program(path)
    if (checkpoint := program_file.with_suffix(".pdparams")).exists():  # from `fluid.save`
        return read_weights([checkpoint])
    variables = stored_variables(read_unverified(program_file))
    combined = find_combined(program_file, [var.name for var in variables])
    where = program_file.parent, variables, combined.name if combined else None
    tensors = load_files(lambda snapshot: read_variables(snapshot, *where))
    return {name: np.asarray(hold(tensor)) for name, tensor in tensors.items()}


def bare_weights(path: Path) -> list[Path]:
    """The files of weights at a path that leads to no program."""
    try:
        return weight_files(path) if find_program(path) == path else []
    except MissingFile:
        return weight_files(path)


def read_unverified(program_file: Path) -> ProgramDesc:
    """A program to look at. It may have operators that cannot be run, or must not be."""
    with Snapshot().open(program_file.parent, program_file.name) as file:
        return _parse(file, str(program_file))


def _parse(file: IO[bytes], source: str) -> ProgramDesc:
    size = file.seek(0, io.SEEK_END)  # `read` would allocate all that it is asked for
    file.seek(0)
    return parse_program(file.read(min(size, MAX_PROGRAM_BYTES + 1)), source)


def _read_program(file: IO[bytes], source: str, outputs: list[str] | None = None) -> ProgramDesc:
    program = _parse(file, source)
    if outputs is not None:
        set_outputs(program, outputs, source)
    verify_model(program, source)
    return program
