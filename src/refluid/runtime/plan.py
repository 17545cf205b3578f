"""A program compiled for some feeds and fetches, and the cache that compiles each only once."""

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from refluid.autodiff.dataflow import Dataflow
from refluid.backends import Backend, backend_for
from refluid.compiler.graph import Graph, Symbol, loop, with_bodies
from refluid.compiler.lowering import lower
from refluid.compiler.pipeline import default_precision, optimizing, passes, run_passes
from refluid.ir import ProgramDesc, VarType, need
from refluid.ops import GRAD, Context
from refluid.runtime import profiling
from refluid.runtime.binding import Values
from refluid.runtime.collector import collector_paused
from refluid.runtime.routine import Routine
from refluid.values import CPUPlace, Place, SparseRows, Spec, Tensor, TensorArray

_CPU = CPUPlace()

observers: list[Callable[["Plan"], None]] = []
"""Each is told of every new plan."""


class Plan:
    """Depends on no batch's size or LoD and holds no parameter's value."""

    def __init__(
        self,
        program: ProgramDesc,
        feeds: Sequence[str],
        fetches: Sequence[str],
        optimize: bool,
        backend: Backend | None = None,
        precision: str = "",
        reshaped: Collection[str] = (),
    ) -> None:
        """Passes rely on the declared shapes of stored tensors, but not of those `reshaped`."""
        self.backend = backend = backend or backend_for(_CPU)
        self.feeds, self.fetches, self.reshaped = tuple(feeds), tuple(fetches), frozenset(reshaped)
        self._program, self._options = weakref.ref(program), (optimize, backend, precision)
        flow = Dataflow(program, program.blocks[0])
        for name, symbol in flow.entering.items():
            if (var := symbol.var) and var.persistable and var.kind == VarType.LOD_TENSOR:
                symbol.stored_shape = () if -1 in var.shape or name in reshaped else var.shape
        self.graph = graph = lower(flow, optimize, fetches)
        changed = [*flow.written.values(), *map(flow.read, feeds)]
        stored = {s.name: flow.read(s.name) for s in changed if s.var and s.var.persistable}
        graph.results = [*map(flow.read, fetches), *stored.values()]
        graph.owned = [s for n, s in flow.entering.items() if n in stored and n not in feeds]
        for each in () if _trains(program) else with_bodies(graph):
            each.precision = precision
        run_passes(graph, passes(optimize, backend.passes))

        # What is stored just as it was read is left alone, and keeps what was derived from it.
        final = zip(stored, graph.results[len(fetches) :])
        stored = {n: s for n, s in final if s is not flow.entering.get(n) or n in feeds}
        graph.results[len(fetches) :] = stored.values()
        graph.owned = [symbol for symbol in graph.owned if symbol.name in stored]

        _check_names(flow, parameters := graph.parameters, feeds, fetches)
        given = {symbol for name, symbol in flow.entering.items() if name in feeds}
        found = [symbol for symbol in parameters if symbol not in given]
        self._parameters = found + [symbol for symbol in parameters if symbol in given]
        self._routine = Routine(graph, self._parameters, backend, optimize, len(found))
        self.routines = [*_bind_loops(graph, backend, optimize), self._routine]

        names = [symbol.name for symbol in self._parameters]
        self._found, self._fed = names[: len(found)], names[len(found) :]
        slots = {name: slot for slot, name in enumerate(self._found)}
        self._stored = [(name, slots.get(name)) for name in stored]
        self._overwritten = [name for name in stored if name in slots]
        self._relied_on = [bool(optimize and s.stored_shape) for s in self._parameters]
        self._checked_specs: list[Spec | None] = []
        fresh = {
            s for node in graph.nodes if not (node.views or node.op.updates) for s in node.writes
        }
        self._fetches_are_fresh = fresh.issuperset(graph.results[: len(fetches)])
        self._is_new = True
        for observer in observers:
            observer(self)

    def run(self, feeds: Mapping[str, Tensor], context: Context) -> Values:
        """The fetched values, in arrays that nothing else holds."""
        backend = self.backend
        with backend.running(context.place):
            scope = backend.view_of(context.scope)
            given = scope.read_all(self._found)
            given += backend.upload([*map(feeds.__getitem__, self._fed)])
            if not all(given):
                given = [tensor or _unwritten(s) for tensor, s in zip(given, self._parameters)]
            # Specs that have a function were checked before it was made.
            function = self._routine.specialized_for(given)
            if not function and (reshaped := self._reshaped(given)):
                return self._without(reshaped).run(feeds, context)
            if self._overwritten:  # before the data moves, as Ctrl-C may come at any point
                scope.note_updates(self._overwritten)
            inner = context if scope is context.scope else Context(scope, context.place)
            results = (function or self._routine.interpret)(given, inner)
            if self._is_new:
                self._is_new = False
                backend.after_first_run()
            return backend.download(self._deliver(results, given, scope))

    def _deliver(self, results: Values, given: Values, scope: Any) -> Values:
        """Store what is persistable, and return what is fetched."""
        if not self._stored and self._fetches_are_fresh and len(results) == 1:
            data = results[0] and results[0].data  # the usual case in serving
            if type(data) is np.ndarray and data.flags.carray:
                return results
        count, updated, written = len(self.fetches), [], []
        for (name, slot), tensor in zip(self._stored, results[count:]):
            if tensor and tensor.data is not None:
                before = None if slot is None else given[slot]
                if before and tensor.data is before.data and tensor.spec == before.spec:
                    updated.append(name)
                else:
                    written.append((name, tensor))
        if updated:  # again, in case another thread derived something meanwhile
            scope.note_updates(updated)

        taken = set()
        if written or not self._fetches_are_fresh:
            taken = {_memory_of(tensor.data) for tensor in given if tensor}
        for name, tensor in written:
            (scope.find_var(name) or scope.var(name)).write(_exclusive(tensor, taken))
        return [tensor and _exclusive(tensor, taken) for tensor in results[:count]]

    def _reshaped(self, given: Values) -> list[str]:
        """The parameters whose shapes are not those that the passes relied on."""
        specs = [tensor and tensor[1] for tensor in compress(given, self._relied_on)]
        if specs == self._checked_specs:
            return []
        symbols = compress(self._parameters, self._relied_on)
        names = [s.name for s, spec in zip(symbols, specs) if spec and spec.shape != s.stored_shape]
        if not names:
            self._checked_specs = specs
        return names

    def _without(self, reshaped: list[str]) -> "Plan":
        program, names = self._program(), self.reshaped.union(reshaped)
        assert program is not None
        return _cached(program, self.feeds, self.fetches, *self._options, names)


def _trains(program: ProgramDesc) -> bool:
    written = (names for op in program.blocks[0].ops for names in op.outputs.values())
    return any(GRAD in name for names in written for name in names)


def _check_names(
    flow: Dataflow, parameters: list[Symbol], feeds: Sequence[str], fetches: Sequence[str]
) -> None:
    """A feed that the program does not have is harmless, unless it may be a misspelt one."""
    declared = flow.block.vars
    for name in fetches:
        need(name in declared or name in feeds, f"cannot fetch {name!r}: it is not in this program")
    strays = [name for name in feeds if name not in declared]
    inputs = [s.name for s in parameters if s.var and not s.var.persistable]
    unfed = [name for name in inputs if name not in feeds and name not in flow.written]
    need(
        not (strays and unfed),
        f"the program needs a feed for {unfed} and has no variable for {strays}; "
        "check the spelling of the feed's keys",
    )


def _bind_loops(graph: Graph, backend: Backend, optimize: bool) -> Iterator[Routine]:
    for node in (node for each in with_bodies(graph) for node in each.nodes):
        if isinstance(node.op, loop):
            body = node.op.body
            body.run = routine = Routine(body.graph, body.parameters, backend, optimize)
            yield routine


def _unwritten(symbol: Symbol) -> Tensor | None:
    """An array starts out empty. Anything else is an error once an operator reads it."""
    if symbol.var and symbol.var.kind == VarType.LOD_TENSOR_ARRAY:
        return Tensor(TensorArray(), Spec.declared(symbol.var))
    return None


def _memory_of(data: Any) -> int:
    base = getattr(data, "base", None)
    return id(data if base is None else base)


def _exclusive(tensor: Tensor, taken: set[int]) -> Tensor:
    """The tensor in memory of its own: copied if it shares any with an input or other result."""
    data = tensor.data
    if isinstance(data, np.ndarray):
        memory, flags = _memory_of(data), data.flags
        if memory in taken or not (flags.c_contiguous and flags.writeable):
            return Tensor(data.copy(), tensor.spec)
        taken.add(memory)
    elif isinstance(data, SparseRows):
        return SparseRows(data.rows.copy(), data.values.copy(), data.height).tensor()
    elif isinstance(data, TensorArray):
        return TensorArray(item and _exclusive(item, taken) for item in data.tolist()).tensor()
    return tensor


_PLANS: weakref.WeakKeyDictionary[ProgramDesc, tuple[int, dict[Any, Plan]]]
_PLANS = weakref.WeakKeyDictionary()


def plan_for(
    program: ProgramDesc,
    feeds: tuple[str, ...],
    fetches: tuple[str, ...],
    place: Place = _CPU,
    precision: str | None = None,
) -> Plan:
    """The plan for a program as it now stands, compiled at the first request."""
    optimize = optimizing() and profiling.allows_fusion()
    options = optimize, backend_for(place), precision or default_precision()
    return _cached(program, feeds, fetches, *options)


def _cached(program: ProgramDesc, *options: Any) -> Plan:
    revision, plans = _PLANS.get(program) or (-1, {})
    if revision != program.revision:
        _, plans = _PLANS[program] = program.revision, {}
    if options not in plans:
        with collector_paused():
            plans[options] = Plan(program, *options)
    return plans[options]
