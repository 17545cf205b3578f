"""Writes the table by which `refluid check` knows the names that Fluid had and refluid lacks.

Run by `make lacking-names FLUID_PYTHON=...`, where that Python has Fluid 1.8.5.
"""

import inspect
import json
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from pathlib import Path

HEADER = "# Names in Fluid 1.8.5 that refluid lacks, by module or class. See `make lacking-names`."
SCRIPTS = ("torch2paddle", "plotcurve", "test_")  # these do work when they are imported


def is_fluids(value):
    """False for what a module has only imported from Python or another library."""
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return (home or "paddle").startswith("paddle")


def fluid_names():
    """Runs on Fluid: the dotted names of its modules, their contents and their classes' members."""
    root = Path(import_module("paddle").__file__).parent
    for file in sorted(root.rglob("*.py")):
        module = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        module = module.replace(".__init__", "")
        yield module
        if not any(script in module for script in SCRIPTS):
            with suppress(ImportError, SyntaxError, TypeError):  # a few are broken in Fluid itself
                import_module(module)
    modules = {name: module for name, module in sys.modules.items() if name.startswith("paddle")}
    for module, contents in modules.items():
        for name, value in list(vars(contents).items()):
            if name.startswith("__") or not is_fluids(value):
                continue
            yield f"{module}.{name}"
            if inspect.isclass(value):
                yield from (f"{module}.{name}.{n}" for n in vars(value) if not n.startswith("_"))


def write_table(fluid_python):
    import refluid
    from refluid.cli.check import names

    refluid.install()
    with tempfile.TemporaryDirectory() as folder:  # importing Fluid's modules writes a log
        command = [Path(fluid_python).expanduser().absolute(), __file__]
        output = subprocess.check_output(command, cwd=folder, env={})
    lacking = defaultdict(set)
    for name in json.loads(output.splitlines()[-1]):
        status, prefix = names.look_up(name)
        if prefix.startswith("paddle.incubate"):  # its `distributed` would pass for paddle's
            continue
        if status in (names.Status.MISSING, names.Status.NEVER_EXISTED):
            owner, member = prefix.split(".")[-2:]
            lacking[owner].add(member)
    lines = [HEADER]
    for owner, members in sorted(lacking.items()):
        rows = textwrap.wrap(" ".join(sorted(members)), 98 - len(owner), break_long_words=False)
        lines += [f"{owner}: {row}" for row in rows]
    Path(names.__file__).with_name("lacking.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_table(sys.argv[1]) if sys.argv[1:] else print(json.dumps(list(fluid_names())))
