"""A program compiled for some feeds and fetches, and the cache that compiles each only once."""

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from refluid.autodiff.dataflow import Dataflow, Symbol
from refluid.ir import ProgramDesc, VarType, need
from refluid.kernels import pool  # noqa: F401  (it has the allocator keep freed pages)
from refluid.ops import Context
from refluid.ops.tuning import optimizing
from refluid.runtime import machine, passes  # noqa: F401
from refluid.runtime.collector import collector_paused
from refluid.runtime.graph import Graph
from refluid.runtime.lifting import lift_sums
from refluid.runtime.loop import loop
from refluid.runtime.lowering import lower
from refluid.runtime.passes.training import fuse_training
from refluid.runtime.profiling import observers, refuse_non_finite
from refluid.runtime.pruning import drop_dead, skip_copies
from refluid.runtime.recomputing import recompute
from refluid.runtime.replay import Replay
from refluid.runtime.rewriting import Rewriter
from refluid.runtime.routine import Routine
from refluid.runtime.step import FIRST_PLACE, SPEC, UNSET, WIDTH, Step, tensor_at
from refluid.runtime.updates import protect_from_updates
from refluid.values import SparseRows, Spec, Tensor, TensorArray

_shape_of = attrgetter("spec.shape")


class Plan:
    """Depends on no batch's size or LoD and holds no parameter's value."""

    step_kind = Step

    def __init__(
        self, program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], optimize: bool
    ) -> None:
        flow = Dataflow(program, program.blocks[0])
        graph = lower(flow, optimize, fetches)
        changed = [*flow.written.values(), *map(flow.read, feeds)]
        stored = {s.name: flow.read(s.name) for s in changed if s.var and s.var.persistable}
        graph.results = [*map(flow.read, fetches), *stored.values()]
        recompute(graph)
        improve(graph, optimize)
        if optimize and self.step_kind is Step:  # a GPU has no kernels for what this makes
            fuse_training(graph)
        parameters = graph.parameters
        _check_names(flow, parameters, feeds, fetches)
        given = {symbol for name, symbol in flow.entering.items() if name in feeds}
        found = [symbol for symbol in parameters if symbol not in given]
        fed = [symbol for symbol in parameters if symbol in given]
        replaced = [symbol for symbol in found if symbol.name in stored]
        protect_from_updates(graph, replaced)
        _bind_loops(graph, optimize, self.step_kind)

        self.graph = graph
        self._routine = Routine(graph, found + fed, optimize, self.step_kind)
        self.found, self.fed = [s.name for s in found], [s.name for s in fed]
        self._unwritten = list(map(_unwritten, found))
        earlier = dict(zip(self.found, self._routine.parameters))
        self.fetched = self._routine.results[: len(fetches)]
        results = zip(stored, self._routine.results[len(fetches) :])
        self._stored = [(name, place, earlier.get(name, 0)) for name, place in results]
        own = {symbol for node in graph.nodes if not node.op.views for symbol in node.writes}
        are_own = len(own.intersection(graph.results)) == len(graph.results) > 0
        self.may_replay_whole = optimize and are_own and not stored and self.step_kind is Step
        self._inputs = slice(FIRST_PLACE, FIRST_PLACE + WIDTH * len(parameters), WIDTH)

    def run(self, feeds: Mapping[str, Tensor], context: Context) -> list[Tensor | None]:
        """The fetched values, in arrays that nothing else holds."""
        scope = context.scope
        given: list[Any] = scope.read_all(self.found)
        if not all(given):
            given = [tensor or unwritten() for tensor, unwritten in zip(given, self._unwritten)]
        given += map(feeds.__getitem__, self.fed)
        # Before the data moves, as Ctrl-C may come at any point; and again after it has.
        scope.note_updates(name for name, *_ in self._stored)
        frame = self._routine.call(context, given, (*map(_shape_of, feeds.values()),))

        inputs, updated = frame[self._inputs], []
        taken = {*map(id, inputs), *map(id, map(getattr, inputs, repeat("base"), repeat(None)))}
        for name, place, earlier in self._stored:
            if frame[place] is None:
                continue
            if frame[place] is frame[earlier] and frame[place + SPEC] == frame[earlier + SPEC]:
                updated.append(name)
            elif tensor := tensor_at(frame, place):
                (scope.find_var(name) or scope.var(name)).write(_exclusive(tensor, taken))
        if updated:
            scope.note_updates(updated)
        fetched = []
        for place in self.fetched:
            fetched.append((tensor := tensor_at(frame, place)) and _exclusive(tensor, taken))
        return fetched

    def replay(self, stored: list[Any], feeds: Mapping[str, Tensor]) -> Replay | None:
        """The replay for these inputs, if it leaves nothing else for `run` to do."""
        if not (self.may_replay_whole and all(stored)):
            return None
        specs = [tensor.spec for tensor in (*stored, *map(feeds.__getitem__, self.fed))]
        return self._routine.whole_replay((*map(_shape_of, feeds.values()),), specs)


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


def improve(graph: Graph, optimize: bool) -> None:
    """Run the passes, on loops' bodies too."""
    drop_dead(graph)
    if optimize:
        _rewrite(graph)
        drop_dead(graph)


def _rewrite(graph: Graph) -> None:
    for node in graph.nodes:
        if isinstance(node.op, loop):
            _rewrite(node.op.body.graph)
    skip_copies(graph)
    lift_sums(graph)
    drop_dead(graph)
    Rewriter(graph)


def _bind_loops(graph: Graph, optimize: bool, kind: type[Step]) -> None:
    for node in graph.nodes:
        if isinstance(node.op, loop):
            body = node.op.body
            protect_from_updates(body.graph)
            _bind_loops(body.graph, optimize, kind)
            body.routine = Routine(body.graph, body.parameters, optimize, kind)
            if optimize and kind is Step and machine.may_fit(body):
                body.run_whole = machine.WholeLoop(body)


def _unwritten(symbol: Symbol) -> Callable[[], Any]:
    """An array starts out empty. Anything else is an error once an operator reads it."""
    if symbol.var and symbol.var.kind == VarType.LOD_TENSOR_ARRAY:
        spec = Spec.declared(symbol.var)
        return lambda: Tensor(TensorArray(), spec)
    return lambda: UNSET


def _exclusive(tensor: Tensor, taken: set[int]) -> Tensor:
    """The tensor in memory of its own: copied if it shares any with an input or other result."""
    data = tensor.data
    if isinstance(data, np.ndarray):
        memory, flags = id(data if data.base is None else data.base), data.flags
        if memory in taken or not (flags.c_contiguous and flags.writeable):
            return Tensor(data.copy(), tensor.spec)
        taken.add(memory)
    elif isinstance(data, SparseRows):
        return SparseRows(data.rows.copy(), data.values.copy(), data.height).tensor()
    elif isinstance(data, TensorArray):
        return TensorArray(item and _exclusive(item, taken) for item in data.tolist()).tensor()
    return tensor


_PLANS: WeakKeyDictionary[ProgramDesc, tuple[int, dict[Any, Plan]]] = WeakKeyDictionary()


def plan_for(
    program: ProgramDesc, feeds: tuple[str, ...], fetches: tuple[str, ...], kind: type[Plan] = Plan
) -> Plan:
    """The plan for a program as it now stands, compiled at the first request."""
    revision, plans = _PLANS.get(program) or (-1, {})
    if revision != program.revision:
        _, plans = _PLANS[program] = program.revision, {}
    # A fused operator would hide the values inside it from FLAGS_check_nan_inf.
    key = feeds, fetches, optimizing() and refuse_non_finite not in observers, kind
    if key not in plans:
        with collector_paused():
            plans[key] = kind(program, *key[:3])
    return plans[key]
