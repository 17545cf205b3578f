"""`refluid check`: what stands between some source files and running on refluid."""

import os
from collections import deque
from pathlib import Path

from refluid.cli.check.findings import inspect_source
from refluid.cli.check.modules import LocalModules
from refluid.cli.check.report import Report
from refluid.cli.check.sources import find_sources, read_source
from refluid.compat.alias import install_here


def check(paths: list[Path]) -> Report:
    """Read scripts, notebooks and source trees, and the project's modules that they import."""
    install_here(keep_paddle=False)
    report = Report()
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
