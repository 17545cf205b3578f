"""`refluid check`: what stands between some source files and running on refluid."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from refluid.cli.check.findings import inspect_source
from refluid.cli.check.modules import LocalModules
from refluid.cli.check.report import Report
from refluid.cli.check.sources import find_sources, read_source
from refluid.compat.alias import install_here
from refluid.formats.damage import CHECKPOINT, PROGRAM, TENSORS
from refluid.formats.layout import find_program, kind_of_file
from refluid.ir import EnforceNotMet
from refluid.runtime.model import bare_weights


def check(paths: list[Path]) -> Report:
    """Read scripts, notebooks and source trees, and the project's modules that they import."""
    install_here(keep_paddle=False)
    report = Report()
    for path in filter(_holds_saved_files, paths):
        raise EnforceNotMet(
            f"{path} is a saved model or a checkpoint, and `refluid check` reads Python code; "
            "look at it with `refluid inspect`"
        )
    files = [file for path in paths for file in find_sources(path, report)]
    if not files:
        raise FileNotFoundError(f"there is no Python file at or under {', '.join(map(str, paths))}")
    local, pending, seen = LocalModules(files), deque(files), set()
    while pending:
        file = pending.popleft()
        if (identity := os.path.realpath(file)) in seen:
            continue
        seen.add(identity)
        tree = read_source(file, report)
        pending += local.imported_by(file, tree)
        report.findings += inspect_source(file, tree, local)
    report.files = len(seen)
    return report


def _holds_saved_files(path: Path) -> bool:
    """Whether it is such a file, or a folder or a prefix with one and no code."""
    with suppress(EnforceNotMet, OSError):
        if path.is_file():
            return kind_of_file(path) in (CHECKPOINT, PROGRAM, TENSORS)
        return not find_sources(path, Report()) and bool(bare_weights(path) or find_program(path))
    return False
