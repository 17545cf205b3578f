"""Which functions' results reach an assertion, from the tests' source.

From each assertion it follows names back: through assignments, calls that are handed the name,
`parametrize` tables, and the module's own functions and constants. An assertion about a variable's
name, and a test that only expects an error, count for nothing.
"""

import ast
from collections import defaultdict


def asserted_calls(path):
    """Such as `layers.relu`. One that was imported by name has its module's whole name."""
    module, found = ast.parse(path.read_text()), set()
    outer = _definitions(module.body)
    for test in module.body:
        if isinstance(test, ast.FunctionDef) and test.name.startswith("test_"):
            found |= _reached(test, outer)
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in module.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    return {imported.get(name, name) for name in found}


def _reached(test, outer):
    inner = _definitions(_statements(test))
    for parameter in test.args.args:
        inner[parameter.arg] += test.decorator_list + outer[parameter.arg]  # a table, or a fixture
    checks = [s for s in _statements(test) if _is_assertion(s, outer)]
    waiting = [(check, inner) for check in checks if ".name" not in ast.unparse(check)]
    seen, found = set(), set()
    while waiting:
        source, scope = waiting.pop()
        if source not in seen:
            seen.add(source)
            for node in ast.walk(source):
                if isinstance(node, ast.Attribute):
                    found.add(ast.unparse(node))
                elif isinstance(node, ast.Name) and scope.get(node.id):
                    waiting += [(each, scope) for each in scope[node.id]]
                elif isinstance(node, ast.Name) and node.id != "pytest":
                    found.add(node.id)
                    waiting += [(each, {}) for each in outer[node.id]]
    return found


def _statements(parent):
    for node in ast.iter_child_nodes(parent):
        if not (isinstance(node, ast.With) and "pytest.raises" in ast.unparse(node.items[-1])):
            yield node
            yield from _statements(node)


def _is_assertion(node, outer):
    """`assert`, or a call of a function whose name or body says that it asserts."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = ast.unparse(node.value.func)
        texts = [called, *map(ast.unparse, outer[called])]
        return called.startswith("check") or any("assert" in text for text in texts)
    return isinstance(node, ast.Assert)


def _definitions(nodes):
    """For each name, what gives it its value or may change it."""
    sources = defaultdict(list)
    for node in nodes:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                sources[name].append(node)
                continue
            case ast.Assign(targets, value):
                pass
            case ast.AugAssign(target, _, value) | ast.NamedExpr(target, value):
                targets = [target]
            case ast.For(target, value):
                targets = [target]
            case ast.withitem(value, target):
                targets = [target or value]
            case ast.Expr(ast.Call() as value):
                targets = [value]
            case _:
                continue
        for part in (part for target in targets for part in ast.walk(target)):
            if isinstance(part, ast.Name) and part.id not in _MODULES:
                sources[part.id].append(value)
    return sources


_MODULES = {"L", "contrib", "fluid", "layers", "nets", "np", "pytest"}
