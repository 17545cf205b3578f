"""The dotted names that Python source uses from the modules that it imports. Nothing is run."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

Aliases = dict[str, str]
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
_SCOPES += ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp  # type: ignore[assignment]


class Use(NamedTuple):
    """A full name, and the node that imports, reads or assigns it."""

    line: int
    name: str
    node: ast.AST


def uses(tree: ast.AST, starred: dict[str, Aliases]) -> list[Use]:
    """Every use of an imported name. `starred` has what `from module import *` would bind."""
    declared = {n for node in ast.walk(tree) if isinstance(node, ast.Global) for n in node.names}
    everywhere = _imports(list(ast.walk(tree)), starred)
    return list(_in_scope(tree, {n: everywhere[n] for n in declared & everywhere.keys()}, starred))


def starred_modules(tree: ast.AST) -> set[str]:
    """The modules from which the source imports `*`."""
    return {full[:-2] for node in ast.walk(tree) for _, full, _ in _imported(node) if "*" in full}


def _in_scope(scope: ast.AST, outer: Aliases, starred: dict[str, Aliases]) -> Iterator[Use]:
    nodes = list(_own_nodes(scope))
    hidden = set(map(_bound_name, nodes)) if not isinstance(scope, ast.Module) else set()
    aliases = {name: full for name, full in outer.items() if name not in hidden}
    aliases |= _imports(nodes, starred)
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if full := _spelling(value, aliases):
                aliases.setdefault(name, full)
    for node in nodes:
        yield from (Use(line, full.removesuffix(".*"), node) for _, full, line in _imported(node))
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        if (is_read or isinstance(node, ast.Attribute)) and (full := _spelling(node, aliases)):
            yield Use(node.end_lineno, full, node)  # type: ignore[attr-defined]
        if isinstance(node, _SCOPES):
            # A class's names are not visible in its methods.
            yield from _in_scope(
                node, outer if isinstance(scope, ast.ClassDef) else aliases, starred
            )


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """In the order of the source, and not inside the scopes within."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += list(ast.iter_child_nodes(node))[::-1]


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.arg(name) | ast.Name(name, ast.Store()):
            return name
    return None


def _imported(node: ast.AST) -> list[tuple[ast.alias, str, int]]:
    match node:
        case ast.Import(names):
            return [(alias, alias.name, alias.lineno) for alias in names]
        case ast.ImportFrom(module, names, 0):
            return [(alias, f"{module}.{alias.name}", alias.lineno) for alias in names]
    return []


def _imports(nodes: list[ast.AST], starred: dict[str, Aliases]) -> Aliases:
    aliases: Aliases = {}
    for node in nodes:
        for alias, full, _ in _imported(node):
            if alias.name == "*":
                aliases |= starred.get(full[:-2], {})
            elif alias.asname or isinstance(node, ast.ImportFrom):
                aliases[alias.asname or alias.name] = full
            else:
                package = full.partition(".")[0]
                aliases[package] = package
    return aliases


def _spelling(node: ast.AST, aliases: Aliases) -> str | None:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name) and node.id in aliases:
        return ".".join([aliases[node.id], *attributes])
    return None
