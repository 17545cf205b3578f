"""A stack of nested scopes for each thread. It has nothing to do with `global_scope`."""

import threading
from collections.abc import Callable

from refluid.values import Scope, ScopeVariable


class _Stack(threading.local):
    def __init__(self) -> None:
        self.scopes = [Scope()]


_stack = _Stack()


def get_cur_scope() -> Scope:
    """The innermost scope."""
    return _stack.scopes[-1]


def enter_local_scope() -> None:
    """Make a child of the innermost scope the innermost."""
    _stack.scopes.append(get_cur_scope().new_scope())


def leave_local_scope() -> None:
    """Drop the innermost scope, with its variables."""
    _stack.scopes = _stack.scopes[:-1] or [Scope()]


def var(name: str) -> ScopeVariable:
    """The innermost scope's own variable of that name, made if need be."""
    return get_cur_scope().var(name)


def find_var(name: str) -> ScopeVariable | None:
    """The variable of that name in any scope of the stack, or None."""
    return get_cur_scope().find_var(name)


def scoped_function(func: Callable[[], object]) -> None:
    """Call a function in a scope of its own."""
    enter_local_scope()
    try:
        func()
    finally:
        leave_local_scope()
