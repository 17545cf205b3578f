"""What is current while programs are built: the default programs, the mode, the name scope.

As in Fluid, all of it belongs to the process, not to a thread.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from refluid.ops.tracing import Tracer, process_tracer
from refluid.runtime.eager import EagerTracer

if TYPE_CHECKING:
    from refluid.fluid.framework.program import Program

programs: dict[str, "Program"] = {}  # "main" and "startup"
_scopes: list[tuple[str, Counter[str]]] = [("/", Counter())]


def default_main_program() -> "Program":
    """The program that layers add their operators to."""
    return programs["main"]


def default_startup_program() -> "Program":
    """The program that layers add their parameters' initializers to."""
    return programs["startup"]


def switch_main_program(program: "Program") -> "Program":
    """Make a program the default one, and return the one that was."""
    old, programs["main"] = programs["main"], program
    return old


def switch_startup_program(program: "Program") -> "Program":
    """Make a program the default startup program, and return the one that was."""
    old, programs["startup"] = programs["startup"], program
    return old


@contextmanager
def program_guard(
    main_program: "Program", startup_program: "Program | None" = None
) -> Iterator[None]:
    """Make these the default programs inside a `with` block."""
    old = dict(programs)
    new = {"main": main_program, "startup": startup_program or old["startup"]}
    for role, program in new.items():
        if not hasattr(program, "global_block"):
            raise TypeError(f"the {role} program must be a Program, not {type(program).__name__}")
    programs.update(new)
    try:
        yield
    finally:
        programs.update(old if startup_program else {"main": old["main"]})


def in_program_of(variable: Any) -> AbstractContextManager[None]:
    """Make a variable's own program the default one inside a `with` block."""
    if in_dygraph_mode() or variable.block.program is programs["main"]:
        return nullcontext()
    return program_guard(variable.block.program)


def in_dygraph_mode() -> bool:
    """Whether operators run as they are called, instead of joining a program."""
    return isinstance(process_tracer(), EagerTracer)


def _only_in_mode(imperative: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        where = "inside" if imperative else "outside"
        assert in_dygraph_mode() == imperative, (
            f"{function.__name__} works only {where} fluid.dygraph.guard()"
        )
        return function(*args, **kwargs)

    return checked


dygraph_only = partial(_only_in_mode, True)
dygraph_not_support = partial(_only_in_mode, False)


def _dygraph_tracer() -> Tracer | None:
    return process_tracer() if in_dygraph_mode() else None


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Label the operators made inside a `with` block. It changes no variable's name."""
    assert prefix or in_dygraph_mode(), "name_scope needs a prefix"
    (path, used), stem = _scopes[-1], prefix or ""
    label = f"{stem}_{used[stem]}" if used[stem] else stem
    used[stem] += 1
    _scopes.append((f"{path}{label}/", Counter()))
    try:
        yield
    finally:
        _scopes.pop()


def scope_path() -> str:
    """The path of the enclosing `name_scope` blocks."""
    return _scopes[-1][0]


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Accepted for "cpu" and "gpu", with no effect: every operator runs on the Executor's place."""
    if device not in ("cpu", "gpu", "", None):
        raise ValueError(f'the device must be "cpu", "gpu" or None, not {device!r}')
    yield
