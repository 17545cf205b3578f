"""A program's variables in a folder: a file for each, or one combined file for all."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import IO

from refluid.formats.damage import Mismatch
from refluid.formats.folder import Snapshot, Writer
from refluid.formats.tensors import read_tensors, write_tensors
from refluid.ir import ProgramDesc, VarDesc, VarType
from refluid.values import Spec, Tensor

STORED_KINDS = (VarType.LOD_TENSOR, VarType.SELECTED_ROWS)
_STEPS = "_quant_scale"


def variable_writers(tensors: Mapping[str, Tensor], combined: str | None) -> dict[str, Writer]:
    """What `save_files` takes to save the tensors, separately or in the file named `combined`."""
    if combined is not None:
        return {combined: partial(write_combined, tensors=tensors)}
    return {name: partial(write_tensors, tensors=[tensor]) for name, tensor in tensors.items()}


def write_combined(file: IO[bytes], tensors: Mapping[str, Tensor]) -> None:
    """Write the tensors in order of name, which is all that tells them apart."""
    write_tensors(file, (tensors[name] for name in sorted(tensors)))


def read_variables(
    snapshot: Snapshot, folder: Path, variables: Iterable[VarDesc], combined: str | None
) -> dict[str, Tensor]:
    """Each variable's saved value, checked against its declaration."""
    variables = list(variables)
    if combined is not None and variables:
        with snapshot.open(folder, combined) as file:
            return read_combined(file, str(folder / combined), variables)
    tensors = {}
    for var in variables:
        source = str(folder / var.name)
        with snapshot.open(folder, var.name) as file:
            [tensors[var.name]] = read_tensors(file, source, [var])
        check_fit(var, tensors[var.name].spec, source)
    return tensors


def read_combined(file: IO[bytes], source: str, variables: Iterable[VarDesc]) -> dict[str, Tensor]:
    """The same, from an open combined file."""
    ordered = sorted({var.name: var for var in variables}.values(), key=lambda var: var.name)
    tensors = read_tensors(file, source, ordered, combined=True)
    for var, tensor in zip(ordered, tensors):
        check_fit(var, tensor.spec, source)
    return {var.name: tensor for var, tensor in zip(ordered, tensors)}


def check_fit(var: VarDesc, saved: Spec, source: str) -> None:
    """Raise Mismatch unless the value fits the variable. Any value fits one without a shape."""
    sizes = zip(var.shape, saved.shape)
    fits = len(var.shape) == saved.ndim and all(declared in (size, -1) for declared, size in sizes)
    if var.shape and not (fits and var.dtype == saved.dtype):
        raise Mismatch(
            f"{source} holds {saved.dtype}{list(saved.shape)} for {var.name!r}, but the program "
            f"declares {var.dtype}{list(var.shape)}.\nNothing was loaded. The values were saved "
            "from another model, or from this one with other sizes."
        )


def stored_variables(program: ProgramDesc) -> list[VarDesc]:
    """The variables whose values are kept beside a saved program."""
    # WeightQuantization stores integers for weights that it leaves declared as floats.
    attrs = (name for block in program.blocks for op in block.ops for name in op.attrs)
    integers = {name.removesuffix(_STEPS) for name in attrs if name.endswith(_STEPS)}
    unchecked = computed_names(program) | integers
    return [
        VarDesc(var.name, var.kind) if var.name in unchecked else var
        for block in program.blocks
        for var in block.vars.values()
        if var.persistable and var.kind in STORED_KINDS
    ]


def computed_names(program: ProgramDesc) -> set[str]:
    """The variables that an operator writes without reading.

    Programs often make such a result persistable only to fetch it. Its declared shape and dtype
    may be loose, and its saved value is overwritten, so it is not checked.
    """
    ops = (op for block in program.blocks for op in block.ops)
    return {name for op in ops for name in set(op.output_names).difference(op.input_names)}
