"""Which files hold an inference model, under the names that people give them."""

from fnmatch import fnmatchcase
from pathlib import Path

from refluid.formats.damage import PARAMS_FILES, PROGRAM_FILES, DamagedFile, MissingFile
from refluid.formats.folder import StrPath
from refluid.formats.pending import Pending


def find_program(path: StrPath) -> Path:
    """The program file for a model's folder, for its prefix, or for one of its files.

    A folder may also have the model in one of its own folders, as a package's download often does.
    """
    path = Path(path)
    if path.name and not path.is_dir():
        prefix = path.with_suffix("") if path.suffix in (".pdiparams", ".json") else path
        for file in (Path(f"{prefix}.pdmodel"), path):
            if file.name in _files(file.parent) and file.suffix not in (".pdiparams", ".json"):
                return file
        _refuse_json([Path(f"{prefix}.json")])
        raise MissingFile(f"there is no model at {path}: give its folder, or its program file")
    inner = sorted(folder for folder in path.iterdir() if folder.is_dir())
    found = _matching(path, PROGRAM_FILES) or [
        file
        for folder in inner
        if folder.name[0] != "."
        for file in _matching(folder, PROGRAM_FILES)
    ]
    if len(found) > 1:
        names = [str(file.relative_to(path)) for file in found]
        raise DamagedFile(f"{path} holds {len(found)} models; give one of them: {names!r:.400}")
    if not found:
        _refuse_json([file.with_suffix(".json") for file in _matching(path, ["*.pdiparams"])])
        raise MissingFile(
            f"{path} has no `__model__` or `*.pdmodel` file. If the program has another name, give "
            "that file. Parameters alone cannot run: they need the script that built the network"
        )
    return found[0]


def find_combined(program_file: Path, parameters: list[str]) -> Path | None:
    """The file beside a program that holds all of its parameters, or None if each has its own."""
    folder = program_file.parent
    files = _files(folder)
    if program_file.suffix == ".pdmodel":
        candidates = [program_file.with_suffix(".pdiparams")]
        if candidates[0].name in files:
            return candidates[0]
        candidates += _matching(folder, PARAMS_FILES[:-2])
    else:
        renamed = folder / program_file.name.replace("model", "params")
        candidates = [renamed] * (renamed != program_file) + _matching(folder, PARAMS_FILES)
    if not parameters or files.intersection(parameters):
        return None
    expected = candidates[0] if program_file.suffix == ".pdmodel" else None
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


def _refuse_json(candidates: list[Path]) -> None:
    for file in filter(Path.is_file, candidates):
        raise DamagedFile(
            f"{file} is a JSON program, as Paddle 3 saves them; refluid reads the binary programs "
            "of Paddle 1 and 2.\nRun it with Paddle 3, or export it again as a `.pdmodel`, with "
            "FLAGS_enable_pir_api=0 in the environment"
        )
