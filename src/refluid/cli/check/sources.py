"""Finding and parsing scripts and notebooks. What cannot be read goes into the report."""

import ast
import codecs
import json
import os
import re
import warnings
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

from refluid.cli.check.report import Report

# A cell magic for another language. The others, such as %%time, have Python under them.
_FOREIGN_CELL = re.compile(r"\s*%%(?!(time|timeit|capture|prun|python3?)\b)")
# A shell command, a line magic or a request for help, with the lines that continue it.
_MAGIC = re.compile(
    r"""^([ \t]*)(?: (?:[\w, ]+=\s*)? (?:!|%+(?=\w)) | ^% | \? | [\w.]+\?+[ \t]*$
    | (?:cat|cd|conda|cp|ls|mkdir|mv|pip|rm|run)[ ]+[^=(\s] ) (?:.*\\\n)* .*""",
    re.MULTILINE | re.VERBOSE,
)


def find_sources(path: Path, report: Report) -> list[Path]:
    """The file, or those under a folder, except in hidden folders and virtual environments."""
    if os.path.isfile(path):
        return [path]

    def on_error(error: OSError) -> None:
        report.add_unreadable(Path(error.filename), f"not checked: {error.strerror}")

    files: list[Path] = []
    for folder, inner, names in os.walk(path, onerror=on_error):
        inner[:] = [n for n in inner if n[0] != "." and not _is_environment(Path(folder, n))]
        found = (Path(folder, name) for name in names if name.endswith((".py", ".pyw", ".ipynb")))
        files += filter(os.path.isfile, found)
    if not files and path not in report.unreadable:
        report.notes.append(f"{path}: there is no Python file here")
    return sorted(files)


def read_source(file: Path, report: Report) -> ast.Module:
    """As much of a file as can be parsed. A notebook's lines are counted through its code cells."""
    statements: list[ast.stmt] = []
    try:
        data = file.read_bytes()
        cells = _code_cells(data) if file.suffix == ".ipynb" else [_decode(data, file, report)]
    except (OSError, ValueError, RecursionError) as error:
        report.add_unreadable(file, f"not checked: {error}")
        cells = []
    offset = 0
    for cell in cells:
        try:
            tree = _parse_cell(cell) if file.suffix == ".ipynb" else _parse(cell)
            statements += ast.increment_lineno(tree, offset).body
        except SyntaxError as error:
            cause = f"not checked: {error.msg} (if this is Python 2, convert it with 2to3)"
            report.add_unreadable(file, cause, offset + (error.lineno or 1))
        except (ValueError, RecursionError, MemoryError) as error:
            report.add_unreadable(file, f"not checked: {str(error) or 'it is nested too deeply'}")
        offset += cell.removesuffix("\n").count("\n") + 1
    return ast.Module(statements, [])


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _decode(data: bytes, file: Path, report: Report) -> str:
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeError, LookupError):
        cause = "it is neither UTF-8 nor in an encoding that it names; save it again"
        report.add_unreadable(file, cause)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def _code_cells(data: bytes) -> list[str]:
    try:
        return ["".join(c["source"]) for c in json.loads(data)["cells"] if c["cell_type"] == "code"]
    except (KeyError, TypeError):
        raise ValueError("it is not a notebook of format 4") from None


def _parse_cell(cell: str) -> ast.Module:
    if _FOREIGN_CELL.match(cell):
        return _parse("")
    with suppress(SyntaxError):  # first as it is: a line of Python may start with `%` or `!=`
        return _parse(cell)
    code = _MAGIC.sub(lambda magic: f"{magic[1]}pass" + "\n" * magic[0].count("\n"), cell)
    indent = re.match(r"\n*([ \t]*)", code)[1]  # type: ignore[index]
    return _parse(re.sub(f"(?m)^{indent}", "", code))  # IPython drops the first line's indent


def _parse(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # about old escapes in strings
        return ast.parse(code)
