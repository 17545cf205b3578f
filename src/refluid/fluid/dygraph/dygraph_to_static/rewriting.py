"""Rewriting a function so that its control flow and its calls go through an object, `_static`."""

import ast
import copy
import inspect
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FRAME_READERS = ("super", "locals", "globals", "vars", "eval")
Statements = list[ast.stmt]


def rewritten(function: FunctionType, static: Any) -> FunctionType:
    """The rewritten function, with the first one's globals, closure and defaults."""
    code = _compiled(function.__code__, function.__code__.co_filename)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    cells["_static"] = CellType(static)
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def rewritten_tree(code: CodeType) -> ast.FunctionDef:
    """The definition, with the line numbers that it has in its file."""
    lines, first = inspect.getsourcelines(code)
    indented = lines[0][0].isspace()
    module = ast.increment_lineno(
        ast.parse("if 1:\n" * indented + "".join(lines)), first - 1 - indented
    )
    tree = next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
    declared = [node for node in _walk(tree.body) if isinstance(node, ast.Global | ast.Nonlocal)]
    parameters = [node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)]
    body = _Jumps().function(tree.body)
    own = _assigned(body) - {name for node in declared for name in node.names} - set(parameters)
    globals_ = [node for node in declared if isinstance(node, ast.Global)]
    rewriter = _Rewriter(globals_, parameters, _owner(code))
    # An annotation makes a name local, so that the nested functions can declare it nonlocal.
    locals_ = [_statement(f"{name}: ...", tree) for name in sorted(own)]
    tree.body, tree.decorator_list = [*declared, *locals_, *rewriter.block(body)], []
    return ast.fix_missing_locations(tree)


@cache
def _compiled(code: CodeType, filename: str) -> CodeType:
    """Compiled inside a function and a class, so that free and private names mean what they did."""
    free = ", ".join(["_static", *code.co_freevars])
    # Leading underscores do not count in private names, but keep the class's own name free.
    module: Any = ast.parse(f"def _({free}):\n  class ___{_owner(code)}: pass")
    module.body[0].body[-1].body = [rewritten_tree(code)]
    compiled = compile(module, filename, "exec")
    for _ in range(3):
        compiled = [each for each in compiled.co_consts if isinstance(each, CodeType)][-1]
    return compiled


def _owner(code: CodeType) -> str:
    """The class in which a function is defined, as its private names spell it."""
    scopes = re.sub(r"\w+\.<locals>\.", "", code.co_qualname).split(".")[:-1]
    return scopes[-1].lstrip("_") if scopes else ""


class _Jumps:
    """Replaces `break`, `continue` and `return` with flags that guard the statements after them."""

    def __init__(self) -> None:
        self._loops = itertools.count()

    def function(self, body: Statements) -> Statements:
        if not any(isinstance(node, ast.Return) and node not in body for node in _walk(body)):
            return self._block(body, None, returns=False)
        start = ast.parse("_returned, _result = False, None").body
        return [*start, *self._block(body, None, True), _statement("return _result", body[-1])]

    def _block(self, body: Statements, loop: int | None, returns: bool) -> Statements:
        done: Statements = []
        for index, node in enumerate(body):
            done += (new := self._replaced(node, loop, returns))
            flags = _assigned(new) & {"_returned", f"_skipping{loop}"}
            if flags and body[index + 1 :]:
                guard = _statement(f"if not ({' or '.join(sorted(flags))}): pass", node)
                guard.body = self._block(body[index + 1 :], loop, returns)
                return [*done, guard]
        return done

    def _replaced(self, node: Any, loop: int | None, returns: bool) -> Statements:
        if isinstance(node, ast.Break):
            return [_statement(f"_skipping{loop} = _broken{loop} = True", node)]
        if isinstance(node, ast.Continue):
            return [_statement(f"_skipping{loop} = True", node)]
        if isinstance(node, ast.Return) and returns:
            result = _statement("_result = None", node)
            result.value = node.value or result.value
            return [result, _statement("_returned = True", node)]
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, loop, returns)
        if not isinstance(node, _SCOPES):
            for part in [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]:
                for field in {"body", "orelse", "finalbody"}.intersection(part._fields):
                    setattr(part, field, self._block(getattr(part, field), loop, returns))
        return [node]

    def _loop(self, node: Any, outer: int | None, returns: bool) -> Statements:
        """The loop gains `going`, the condition that no jump has ended it."""
        loop = next(self._loops)
        node.body = self._block(node.body, loop, returns)
        assigned, broken = _assigned(node.body), f"_broken{loop}"
        if f"_skipping{loop}" in assigned:
            node.body.insert(0, _statement(f"_skipping{loop} = False", node))
        stops = " or ".join(sorted(assigned & {broken, "_returned"}))
        after = _statement(f"if {f'not ({stops})' if stops else True}: pass", node)
        after.body, node.orelse = self._block(node.orelse, outer, returns), []
        node.going = copy.deepcopy(after.test)
        before = [_statement(f"{broken} = False", node)] if broken in assigned else []
        return [*before, node, *([after] if after.body else [])]


class _Rewriter(ast.NodeTransformer):
    """Bodies become nested functions, which share the function's variables through its cells."""

    def __init__(self, globals_: list[ast.Global], parameters: list[str], owner: str) -> None:
        self._globals, self._parameters, self._owner = globals_, parameters, owner

    def block(self, body: Statements) -> Statements:
        visited = (self.visit(node) for node in body)
        return [x for nodes in visited for x in (nodes if isinstance(nodes, list) else [nodes])]

    def visit_If(self, node: ast.If) -> Statements:
        state = self._state([*node.body, *node.orelse])
        bodies = [
            self._function("_then", node, node.body),
            self._function("_else", node, node.orelse),
        ]
        return [*bodies, self._run("branch", node, self.visit(node.test), "_then", "_else", state)]

    def visit_While(self, node: Any) -> Statements:
        state, test = self._state(node.body), ast.BoolOp(ast.And(), [node.going, node.test])
        test = node.test if isinstance(node.going, ast.Constant) else test
        body = self._function("_body", node, node.body)
        return [body, self._run("repeat", node, _thunk(self.visit(test)), "_body", state)]

    def visit_For(self, node: Any) -> Statements:
        take = ast.copy_location(ast.Assign([node.target], _expression("_item")), node)
        state, going = self._state([take, *node.body]), _thunk(self.visit(node.going))
        body = self._function("_body", node, [take, *node.body], "_item")
        return [body, self._run("iterate", node, self.visit(node.iter), going, "_body", state)]

    def _function(self, name: str, at: ast.stmt, body: Statements, parameter: str = "") -> ast.stmt:
        function = _statement(f"def {name}({parameter}): pass", at)
        shared = sorted(self._shared(body))
        declared = [*self._globals, *([ast.Nonlocal(shared)] if shared else [])]
        function.body = [*declared, *self.block(body)] or function.body
        return function

    def _shared(self, body: Statements) -> set[str]:
        return _assigned(body) - {name for node in self._globals for name in node.names}

    def _state(self, body: Statements) -> ast.expr:
        """What the statements may change: variables, attributes, and the lists that they grow."""
        changed, grown, assigned = set(), set(), self._shared(body)
        for node in _walk(body):
            if isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "pop"):
                grown.add(ast.unparse(node.value))
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                changed.add(ast.unparse(node.value if isinstance(node, ast.Subscript) else node))
        places = [path for path in sorted(changed | grown) if path.replace(".", "").isidentifier()]
        places = [p for p in places if "." not in p or p.split(".")[0] not in assigned]
        roots = "".join(f"{root}, " for root in {path.split(".")[0]: 0 for path in places})
        paths = f"{places}, {sorted(grown.intersection(places))}"
        if self._owner:
            paths = re.sub(r"\b__\w+\b(?<!__)", rf"_{self._owner}\g<0>", paths)
        return _expression(f"_static.State(lambda: ({roots}), {paths})")

    def _run(self, name: str, at: ast.stmt, *arguments: Any) -> ast.stmt:
        return ast.copy_location(ast.Expr(_static(name, at, *arguments)), at)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _static("choose", node, node.test, _thunk(node.body), _thunk(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        first, *rest = node.values
        second = rest[0] if len(rest) == 1 else ast.BoolOp(node.op, rest)
        name = "both" if isinstance(node.op, ast.And) else "either"
        return _static(name, node, self.visit(first), _thunk(self.visit(second)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _static("negate", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        links = zip(copy.deepcopy([node.left, *node.comparators]), node.ops, node.comparators)
        return self.visit(ast.BoolOp(ast.And(), [ast.Compare(x, [op], [y]) for x, op, y in links]))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = getattr(node.func, "id", None)
        if name == "super" and not node.args and self._parameters:
            node.args = [_expression("__class__"), _expression(self._parameters[0])]
        if name not in _FRAME_READERS:
            node.func = _static("converted", node, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr in ("shape", "numpy", "detach") and isinstance(node.ctx, ast.Load):
            return _static("attribute", node, node.value, ast.Constant(node.attr))
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _static("items", node.iter, node.iter)
        node.ifs = [_static("known", test, test) for test in node.ifs]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.visit(ast.copy_location(plain, node))

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()  # it has been moved to the top

    def visit_FunctionDef(self, node: ast.stmt) -> ast.stmt:
        return node  # it is rewritten when it is called

    visit_Nonlocal = visit_Global
    visit_ClassDef = visit_AsyncFunctionDef = visit_FunctionDef


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node that belongs to the same function."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES + _COMPREHENSIONS):
            yield from _walk(ast.iter_child_nodes(node))


def _assigned(body: Statements) -> set[str]:
    names = set()
    for node in _walk(body):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.split(".")[0])
    return names


def _statement(source: str, at: ast.AST) -> Any:
    statement = ast.parse(source).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement


def _expression(source: str) -> ast.expr:
    """It has no place in the file, and so takes that of the node around it."""
    expression = ast.parse(source, mode="eval").body
    for node in ast.walk(expression):
        for attribute in node._attributes:
            delattr(node, attribute)
    return expression


def _thunk(value: ast.expr) -> ast.expr:
    thunk: Any = _expression("lambda: None")
    thunk.body = value
    return thunk


def _static(name: str, at: ast.AST, *arguments: Any) -> ast.expr:
    nodes = [_expression(each) if isinstance(each, str) else each for each in arguments]
    return ast.copy_location(ast.Call(_expression(f"_static.{name}"), nodes, []), at)
