"""Judging the names that one file uses."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from refluid.cli.check.modules import LocalModules
from refluid.cli.check.names import Status, exported, is_attribute, is_ours, look_up
from refluid.cli.check.reach import Reach, reach_of_nodes
from refluid.cli.check.report import FAILS_ON_FLUID, Finding, Problem
from refluid.cli.check.uses import Use, starred_modules, uses
from refluid.compat.legacy import restores

# Methods of objects, which no import leads to. These names belong to little else.
_REMOVED_METHODS = {"textsize": "PIL.ImageDraw.ImageDraw", "tostring": "numpy.ndarray"}

Calls = dict[ast.AST, ast.Call]  # by the node that is called


class _Fault(NamedTuple):
    name: str
    problem: Problem
    always_fails: bool = True  # false for a placeholder that is only imported


def inspect_source(file: Path, tree: ast.AST, local: LocalModules) -> list[Finding]:
    """Each name's problem, at its first line that stops the import, or else its first line."""
    starred = {name: exported(name) for name in starred_modules(tree) if is_ours(name)}
    calls: Calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    used = uses(tree, starred)
    used += _removed_methods(calls, used)
    provided = tuple(f"{name}." for name in _provided_names(used, calls))
    faults = {
        use: fault
        for use in used
        if not f"{use.name}.".startswith(provided)
        and (fault := _judge(use, calls.get(use.node), file, local))
    }
    reach = reach_of_nodes(tree, {use.node for use, fault in faults.items() if fault.always_fails})
    findings = []
    for use, (name, problem, always_fails) in faults.items():
        if reach[use.node] is Reach.GUARDED:
            continue
        stops = always_fails and reach[use.node] is Reach.ON_IMPORT
        if stops or problem not in FAILS_ON_FLUID:
            findings.append(Finding(file, use.line, name, problem, stops))
    findings.sort(key=lambda finding: (not finding.stops_import, finding.line))
    first = {finding.name: finding for finding in reversed(findings)}
    return sorted(first.values(), key=lambda finding: (finding.line, finding.name))


def _judge(use: Use, call: ast.Call | None, file: Path, local: LocalModules) -> _Fault | None:
    if is_ours(use.name):
        return _judge_ours(use, call is not None)
    package, is_import = use.name.partition(".")[0], isinstance(use.node, ast.stmt)
    if restores(package):
        return _Fault(package, Problem.NEEDS_LEGACY) if is_import else None
    if is_import and not local.can_import(file, package):
        return _Fault(package, Problem.NOT_INSTALLED)
    if restores(use.name) or (call and _is_outdated_call(use.name, call)):
        return _Fault(use.name, Problem.NEEDS_LEGACY)
    return None


def _judge_ours(use: Use, is_called: bool) -> _Fault | None:
    match look_up(use.name):
        case Status.NEVER_EXISTED, name:
            return _Fault(name, Problem.NEVER_EXISTED if ".fluid." in name else Problem.NOT_FLUID)
        case Status.MISSING, name:
            return _Fault(name, Problem.MISSING)
        case Status.UNUSABLE, name:
            is_absent = isinstance(use.node, ast.Attribute) and not is_attribute(use.name)
            return _Fault(name, Problem.MISSING, is_called or is_absent)
    return None


def _is_outdated_call(name: str, call: ast.Call) -> bool:
    keywords = {keyword.arg for keyword in call.keywords}
    match name:
        case "yaml.load" | "yaml.load_all":
            return len(call.args) + len(keywords) < 2
        case "json.load" | "json.loads":
            return "encoding" in keywords
        case "numpy.fromstring":
            return len(call.args) < 4 and "sep" not in keywords
    return name == "google.protobuf.descriptor.FieldDescriptor"  # as an old `_pb2.py` file calls


def _removed_methods(calls: Calls, used: list[Use]) -> list[Use]:
    known = {use.node for use in used}  # such as ElementTree's function `tostring`
    return [
        Use(method.lineno, f"{_REMOVED_METHODS[method.attr]}.{method.attr}", method)
        for method in calls.keys() - known
        if isinstance(method, ast.Attribute) and method.attr in _REMOVED_METHODS
    ]


def _provided_names(used: list[Use], calls: Calls) -> Iterator[str]:
    """The names that the file assigns itself, or asks `hasattr` about."""
    names = {use.node: use.name for use in used}
    for node, name in names.items():
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield name
    for call in calls.values():
        match call:
            case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]) if owner in names:
                yield f"{names[owner]}.{name}"
