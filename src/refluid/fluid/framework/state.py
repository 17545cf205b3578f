"""What is current while programs are built: the default programs, the mode, the name scope.

As in Fluid, all of it belongs to the process, not to a thread.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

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


def in_dygraph_mode() -> bool:
    """Whether operators run as they are called, instead of joining a program."""
    return isinstance(process_tracer(), EagerTracer)


def _dygraph_tracer() -> Tracer | None:
    return process_tracer() if in_dygraph_mode() else None


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Label the operators made inside a `with` block. It changes no variable's name."""
    assert prefix, "name_scope needs a prefix"
    path, used = _scopes[-1]
    label = f"{prefix}_{used[prefix]}" if used[prefix] else prefix
    used[prefix] += 1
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
