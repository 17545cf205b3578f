"""`refluid check`: what stands between some source files and running on refluid."""

import ast
import codecs
import inspect
import json
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from refluid.cli.summary import printable
from refluid.cli.uses import starred_modules, uses
from refluid.compat.alias import install_here
from refluid.compat.legacy import restores

_ROOTS = ("paddle", "refluid")
_MISSING = object()


@dataclass
class Report:
    """The findings as lines of text, and what they add up to."""

    lines: list[str] = field(default_factory=list)
    files: int = 0
    missing: set[str] = field(default_factory=set)
    unreadable: set[Path] = field(default_factory=set)
    needs_legacy: bool = False

    def __str__(self) -> str:
        lacked = f"refluid lacks {_count(len(self.missing), 'name')}"
        ending = [f"Checked {_count(self.files, 'file')}: "]
        ending[0] += f"{lacked}." if self.missing else "nothing is missing."
        if self.unreadable:
            ending.append(f"Python 3 cannot read {_count(len(self.unreadable), 'file')}.")
        if self.needs_legacy:
            ending.append("Run it with `refluid run --legacy`, which puts the removed names back.")
        return "\n".join(map(printable, self.lines + ending))


def check(paths: list[Path]) -> Report:
    """Read scripts, notebooks and source trees."""
    install_here(keep_paddle=False)
    report = Report()
    for file in [file for path in paths for file in _sources(path)]:
        report.files += 1
        try:
            with warnings.catch_warnings(action="ignore"):  # about old escapes in strings
                tree = ast.parse(_text(file, report))
            _check_tree(tree, file, report)
        except SyntaxError as error:
            advice = "if this is Python 2, convert it with 2to3"
            _refuse(report, file, f"{error.lineno or 1}: not checked: {error.msg} ({advice})")
        except (OSError, ValueError, RecursionError, MemoryError) as error:
            _refuse(report, file, f" not checked: {error or 'it is nested too deeply'}")
    return report


def _check_tree(tree: ast.AST, file: Path, report: Report) -> None:
    starred = {name: _exported(name) for name in starred_modules(tree) if _is_ours(name)}
    found = set()
    for line, name in sorted(uses(tree, starred)):
        if restores(name):
            report.needs_legacy = True
            report.lines.append(f"{file}:{line}: {name} needs --legacy")
        elif _is_ours(name) and (lacking := _lacking(name)):
            found.add((line, lacking, name))
    # `a.b.c` is also a use of `a.b`. The longest spelling says most.
    longest = {(line, lacking): name for line, lacking, name in sorted(found)}
    for (line, _), name in longest.items():
        report.missing.add(name)
        report.lines.append(f"{file}:{line}: {name} is missing")


def _refuse(report: Report, file: Path, cause: str) -> None:
    report.unreadable.add(file)
    report.lines.append(f"{file}:{cause}")


def _sources(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = sorted(_walk(path))
    if not files:
        raise FileNotFoundError(f"there is no Python file at or under {path}")
    return files


def _walk(top: Path) -> Iterator[Path]:
    """Hidden folders and virtual environments are not the project's source."""
    for folder, inner, names in os.walk(top):
        inner[:] = [n for n in inner if n[0] != "." and not Path(folder, n, "pyvenv.cfg").exists()]
        files = (Path(folder, name) for name in names if name.endswith((".py", ".pyw", ".ipynb")))
        yield from filter(Path.is_file, files)


def _text(file: Path, report: Report) -> str:
    data = file.read_bytes()
    if file.suffix == ".ipynb":
        return _code_cells(data)
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeError, LookupError):
        _refuse(
            report, file, " it is neither UTF-8 nor in an encoding that it names; save it again"
        )
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def _code_cells(data: bytes) -> str:
    """A notebook's code, cell after cell, with its shell commands and magics left out."""
    try:
        cells = [
            "".join(c["source"]) for c in json.loads(data)["cells"] if c["cell_type"] == "code"
        ]
    except (KeyError, TypeError):
        raise ValueError("it is not a notebook of format 4") from None
    code = "\n".join(cell.removesuffix("\n") for cell in cells)
    return re.sub(r"(?m)^([ \t]*)(!|%+(?=\w)).*", r"\1pass", code)


def _is_ours(name: str) -> bool:
    return name.partition(".")[0] in _ROOTS


def _lacking(name: str) -> str | None:
    """The first part of a name that refluid does not have, with the parts before it."""
    parts = name.split(".")
    for count in range(1, len(parts) + 1):
        value = _value(part := ".".join(parts[:count]))
        if value is _MISSING or (inspect.getdoc(value) or "").startswith("Raises NotImplemented"):
            return part
        if not (inspect.ismodule(value) or inspect.isclass(value)):
            break  # the attributes of other objects may depend on what has run
    return None


@cache
def _value(name: str) -> Any:
    owner, _, last = name.rpartition(".")
    if _is_module(name):  # first, because `fluid.data` is a function as well as a module
        return import_module(name)
    return getattr(_value(owner), last, _MISSING)


def _is_module(name: str) -> bool:
    try:
        return not name.endswith("__main__") and bool(import_module(name))
    except ImportError:
        return False


def _exported(module: str) -> dict[str, str]:
    value = _value(module)
    names = getattr(value, "__all__", [name for name in dir(value) if name[0] != "_"])
    return {name: f"{module}.{name}" for name in names}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
