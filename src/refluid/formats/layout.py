"""Which files hold an inference model, under the names that people give them."""

from fnmatch import fnmatchcase
from pathlib import Path

from refluid.formats.damage import (
    HEAD_BYTES,
    PARAMS_FILES,
    PROGRAM,
    PROGRAM_FILES,
    DamagedFile,
    MissingFile,
    kind_of,
)
from refluid.formats.folder import Snapshot, StrPath
from refluid.formats.pending import Pending


def find_program(path: StrPath) -> Path:
    """The program file for a model's folder, for its prefix, or for one of its files.

    A folder may also have the model in one of its own folders, as a package's download often does.
    """
    path = Path(path)
    if path.name and not path.is_dir():
        prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
        for file in (Path(f"{prefix}.pdmodel"), Path(f"{prefix}.json"), path):
            if file.name in _files(file.parent) and file.suffix != ".pdiparams":
                return file
        raise MissingFile(f"there is no model at {path}: give its folder, or its program file")
    inner = sorted(folder for folder in path.iterdir() if folder.is_dir() and folder.name[0] != ".")
    found = _programs(path) or [file for folder in inner for file in _programs(folder)]
    if len(found) > 1:
        names = [str(file.relative_to(path)) for file in found]
        raise DamagedFile(f"{path} holds {len(found)} models; give one of them: {names!r:.400}")
    if not found:
        raise MissingFile(
            f"{path} has no `__model__`, `*.pdmodel` or `*.json` program. If it has another name, "
            "give that file. Parameters alone cannot run: they need the script that built the "
            "network"
        )
    return found[0]


def find_combined(program_file: Path, parameters: list[str]) -> Path | None:
    """The file beside a program that holds all of its parameters, or None if each has its own."""
    folder = program_file.parent
    files = _files(folder)
    if is_paired := program_file.suffix in (".pdmodel", ".json"):
        candidates = [program_file.with_suffix(".pdiparams")]
        if candidates[0].name in files:
            return candidates[0]
        candidates += _matching(folder, PARAMS_FILES[:-2])
    else:
        renamed = folder / program_file.name.replace("model", "params")
        candidates = [renamed] * (renamed != program_file) + _matching(folder, PARAMS_FILES)
    if not parameters or files.intersection(parameters):
        return None
    expected = candidates[0] if is_paired else None
    return next((file for file in candidates if file.name in files), expected)


def _files(folder: Path) -> set[str]:
    """The names in the last complete save, which may not all have been moved into place."""
    waiting = {name for name in Pending(folder).names if "/" not in name}
    return waiting | {file.name for file in folder.glob("*") if file.is_file()}


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    """The files that match the first pattern that any does."""
    names = sorted(_files(folder))
    matches = ([folder / name for name in names if fnmatchcase(name, p)] for p in patterns)
    return next(filter(None, matches), [])


def _programs(folder: Path) -> list[Path]:
    """Of the JSON files in a folder, only a program of Paddle 3 counts."""
    by_name = _matching(folder, PROGRAM_FILES)
    return by_name or [f for f in _matching(folder, ["*.json"]) if kind_of_file(f) == PROGRAM]


def kind_of_file(path: Path) -> str | None:
    """What a file is, by its beginning."""
    with Snapshot().open(path.parent, path.name) as file:
        return kind_of(file.read(HEAD_BYTES))
