"""A graph as a function. It is interpreted, until the same specs come again."""

from collections.abc import Sequence
from typing import NamedTuple

from refluid.backends import Backend
from refluid.backends.caching import is_cacheable, lru_cells
from refluid.compiler.graph import Graph, Symbol
from refluid.ops import Context
from refluid.runtime import profiling
from refluid.runtime.binding import Values
from refluid.runtime.interpreter import assemble, interpret
from refluid.runtime.specializer import Specialized, Specializer
from refluid.values import Spec

_LINES_KEPT = 1 << 14  # in all of a routine's specialised functions, roughly


class _Seen(NamedTuple):
    guard: list[Spec | None]
    function: Specialized | None = None


class Routine:
    """Holds nothing of any one run, so threads can share it."""

    def __init__(
        self,
        graph: Graph,
        parameters: Sequence[Symbol],
        backend: Backend,
        optimize: bool,
        first_varying: int = 0,
    ) -> None:
        """The parameters before `first_varying` seldom change their specs, so are not hashed."""
        slots = {symbol: slot for slot, symbol in enumerate(parameters)}
        self.instructions = assemble(graph.nodes, slots, backend, optimize)
        self._results = [slots[symbol] for symbol in graph.results]
        self._unwritten: Values = [None] * (len(slots) - len(parameters))
        self._backend, self._optimize, self._first_varying = backend, optimize, first_varying
        self._cells = lru_cells(_LINES_KEPT // (len(self.instructions) + 32) + 1)
        self._latest = _Seen([])

    def __call__(self, parameters: Values, context: Context) -> Values:
        specs = [tensor and tensor[1] for tensor in parameters]
        guard, function = self._latest
        if function and guard == specs and not profiling.observers:
            return function(parameters, context)

        varying = specs[self._first_varying :]
        if self._optimize and not profiling.observers and is_cacheable(varying):
            cell = self._cells(tuple(varying))
            if (seen := cell.value) is None or seen.guard != specs:
                cell.value = _Seen(specs)
            elif seen.function:
                self._latest = seen
                return seen.function(parameters, context)
            else:
                specializer = Specializer(parameters, self._backend)
                specializer.run(self.instructions, values := parameters + self._unwritten, context)
                self._latest = cell.value = _Seen(specs, specializer.finish(self._results))
                return [values[slot] for slot in self._results]

        interpret(self.instructions, values := parameters + self._unwritten, context)
        return [values[slot] for slot in self._results]
