"""A graph as a function. It is interpreted, until the same specs come again."""

from collections.abc import Sequence
from typing import NamedTuple

from refluid.backends import Backend
from refluid.backends.caching import Cell, is_cacheable, lru_cells
from refluid.compiler.graph import Graph, Symbol
from refluid.ops import Context
from refluid.runtime import profiling
from refluid.runtime.binding import Values
from refluid.runtime.interpreter import assemble, interpret
from refluid.runtime.specializer import Specialized, Specializer
from refluid.values import Spec

_LINES_KEPT = 1 << 14  # in all of a routine's specialised functions, roughly


class _Seen(NamedTuple):
    guard: list[Spec | None] | None
    function: Specialized | None = None


class Routine:
    """Holds nothing of any one run, so threads can share it."""

    def __init__(
        self,
        graph: Graph,
        parameters: Sequence[Symbol],
        backend: Backend,
        optimize: bool,
        stored_count: int | None = None,
    ) -> None:
        """A plan's own routine takes `stored_count` stored tensors first. They are not hashed."""
        slots = {symbol: slot for slot, symbol in enumerate(parameters)}
        self.instructions = assemble(graph.nodes, slots, backend, optimize)
        self._results = [slots[symbol] for symbol in graph.results]
        self._unwritten: Values = [None] * (len(slots) - len(parameters))
        self._backend, self._optimize, self._stored_count = backend, optimize, stored_count
        self._cells = lru_cells(_LINES_KEPT // (len(self.instructions) + 32) + 1)
        self._is_read_only, self._latest = not graph.owned, _Seen(None)

    @property
    def remark(self) -> str:
        """What the back end has to say of the latest specialised function."""
        return getattr(self._latest.function, "remark", "")

    def __call__(self, parameters: Values, context: Context) -> Values:
        return (self.specialized_for(parameters) or self.interpret)(parameters, context)

    def specialized_for(self, parameters: Values) -> Specialized | None:
        """The function that was made for parameters of exactly these specs, if there is one."""
        specs, seen = [tensor and tensor[1] for tensor in parameters], self._latest
        if seen.guard != specs:
            seen = (cell := self._cell(specs)) and cell.value  # type: ignore[assignment]
            if not (seen and seen.function and seen.guard == specs):
                return None
            self._latest = seen
        return None if profiling.observers else seen.function

    def interpret(self, parameters: Values, context: Context) -> Values:
        """If these specs have come before, it also makes the function for them."""
        specs = [tensor and tensor[1] for tensor in parameters]
        values, cell = parameters + self._unwritten, not profiling.observers and self._cell(specs)
        if cell and cell.value and cell.value.guard == specs:
            specializer = Specializer(parameters, self._backend, self._is_read_only)
            specializer.run(self.instructions, values, context)
            function = specializer.finish(self._results)
            if self._stored_count is not None:
                function = self._backend.for_whole_runs(function, self._stored_count)
            self._latest = cell.value = _Seen(specs, function)
        else:
            if cell:
                cell.value = _Seen(specs)
            interpret(self.instructions, values, context)
        return [values[slot] for slot in self._results]

    def _cell(self, specs: list[Spec | None]) -> Cell | None:
        varying = tuple(specs[self._stored_count :])
        return self._cells(varying) if self._optimize and is_cacheable(varying) else None
