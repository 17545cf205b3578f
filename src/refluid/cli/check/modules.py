"""Telling a project's own modules from those that have to be installed."""

import ast
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path


class LocalModules:
    """The modules that the checked files can import from their own project."""

    def __init__(self, files: list[Path]) -> None:
        # Projects extend `sys.path` in too many ways to follow, so any name in the tree counts.
        self._names = {name for file in files for name in (file.stem, *file.parent.parts)}
        self._search_path: dict[Path, list[Path]] = {}

    def imported_by(self, file: Path, tree: ast.AST) -> list[Path]:
        """The project's files that a file imports. They inherit its search path."""
        own = [file.parent, *_added_folders(file, tree), *_package_root(file), Path()]
        folders = list(dict.fromkeys(self._search_path.get(file, []) + own))
        self._search_path[file] = folders
        found: list[Path] = []
        for level, parts in _imported_modules(tree):
            homes = [_join(file.parent, "../" * (level - 1))] if level else folders
            found += next(filter(None, (list(_files_along(home, parts)) for home in homes)), [])
        for module in found:
            self._search_path.setdefault(module, folders)
        return found

    def can_import(self, file: Path, name: str) -> bool:
        """Whether a top-level name is the project's own, or is installed."""
        spellings = [name, *(name + suffix for suffix in all_suffixes())]
        paths = (folder / each for folder in self._search_path[file] for each in spellings)
        return name in self._names or _is_installed(name) or any(map(os.path.exists, paths))


@cache
def _is_installed(name: str) -> bool:
    return name in sys.modules or find_spec(name) is not None


def _imported_modules(tree: ast.AST) -> Iterator[tuple[int, list[str]]]:
    """The number of leading dots and the parts of each name that may be a module's."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from ((0, alias.name.split(".")) for alias in names)
            case ast.ImportFrom(module, names, level):
                package = module.split(".") if module else []
                yield from ((level, [*package, alias.name]) for alias in names)


def _files_along(folder: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing a dotted name from a folder would run."""
    for part in parts:
        folder = folder / part
        yield from filter(os.path.isfile, [folder / "__init__.py", Path(f"{folder}.py")])


def _package_root(file: Path) -> list[Path]:
    """The folder that holds the file's outermost package, if it is in one."""
    depth, folders = 0, Path(os.path.abspath(file)).parents
    while depth < len(folders) and os.path.exists(folders[depth] / "__init__.py"):
        depth += 1
    return [_join(file.parent, "../" * depth)] if depth else []


def _added_folders(file: Path, tree: ast.AST) -> Iterator[Path]:
    """The folders that the file puts on `sys.path`. One that it computes may be any parent."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(ast.Name("sys"), "path")), [*_, added]):
                nodes = (each for each in ast.walk(added) if isinstance(each, ast.Constant))
                literals = [each.value for each in nodes if isinstance(each.value, str)]
                bases = [""] if isinstance(added, ast.Constant) else ["", "..", "../..", "../../.."]
                yield from (_join(file.parent, base, *literals) for base in bases)


def _join(*parts: str | Path) -> Path:
    return Path(os.path.normpath(os.path.join(*parts)))
