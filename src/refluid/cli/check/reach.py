"""When each part of a file runs, and whether the file expects that it may fail."""

import ast
from enum import IntEnum

_LOOKUP_ERRORS = {"AttributeError", "BaseException", "Exception", "ImportError"}
_LOOKUP_ERRORS |= {"ModuleNotFoundError"}
# A condition that reads one of these chooses the code for a version or a system.
_ENVIRONMENT = {"PY2", "PY3", "TYPE_CHECKING", "__version__", "full_version", "platform"}
_ENVIRONMENT |= {"python_version", "version_info"}


class Reach(IntEnum):
    """A node's reach is the least of those of the nodes around it."""

    GUARDED = 0  # the file has planned for its failure
    CONDITIONAL = 1  # in a function or a branch
    ON_IMPORT = 2


def reach_of_nodes(tree: ast.AST, failing: set[ast.AST]) -> dict[ast.AST, Reach]:
    """Every node's reach, given the nodes that raise an error if they run."""
    reach, pending = {tree: Reach.ON_IMPORT}, [tree]
    while pending:
        node = pending.pop()
        limit, limited = _limited_children(node, failing)
        for child in ast.iter_child_nodes(node):
            reach[child] = min(reach[node], limit) if child in limited else reach[node]
            pending.append(child)
    return reach


def _limited_children(node: ast.AST, failing: set[ast.AST]) -> tuple[Reach, list[ast.AST]]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return Reach.CONDITIONAL, [*node.body]
        case ast.Lambda(_, body):
            return Reach.CONDITIONAL, [body]
        case ast.If(test, body, orelse) | ast.While(test, body, orelse):
            return _branch_reach(test), [*body, *orelse]
        case ast.IfExp(test, body, orelse):
            return _branch_reach(test), [body, orelse]
        case ast.BoolOp(_, [test, *others]):
            return _branch_reach(test), [*others]
        case ast.Try(body, handlers, orelse) if any(map(_recovers, handlers)):
            # The handlers are sure to run if an import right under the `try` fails.
            return Reach.GUARDED, [*body, *orelse, *(handlers if failing.isdisjoint(body) else ())]
        case ast.Try(_, handlers):
            return Reach.CONDITIONAL, [*handlers]
        case ast.With([ast.withitem(ast.Call() as call)], body) if "suppress" in _words(call.func):
            return (
                (Reach.GUARDED, [*body]) if _words(call) & _LOOKUP_ERRORS else (Reach.GUARDED, [])
            )
    return Reach.ON_IMPORT, []


def _branch_reach(test: ast.expr) -> Reach:
    is_for_version = _words(test) & _ENVIRONMENT or {"sys", "version"} <= _words(test)
    return Reach.GUARDED if is_for_version else Reach.CONDITIONAL


def _recovers(handler: ast.ExceptHandler) -> bool:
    """Whether a handler catches a missing name, and then lets the program go on."""
    last = handler.body[-1]
    gives_up = isinstance(last, ast.Raise) or (
        isinstance(last, ast.Expr) and "exit" in _words(last)
    )
    return not gives_up and (handler.type is None or bool(_words(handler.type) & _LOOKUP_ERRORS))


def _words(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
