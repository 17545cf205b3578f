"""The backward pass of imperative mode.

The whole tape is known before the pass begins. At first its nodes are differentiated one by one.
Once its structure has come often enough, all their rules are traced into one graph and compiled.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

from refluid.autodiff.walk import walk_backward
from refluid.backends.caching import Cell, lru_cells
from refluid.compiler.graph import Graph, Symbol
from refluid.ir import EnforceNotMet
from refluid.ops import Value
from refluid.ops.custom import is_built_in
from refluid.ops.tracing import process_tracer, tracing
from refluid.runtime import accumulation, profiling
from refluid.runtime.accumulation import slice_part, sparse_part, weight_part
from refluid.runtime.collector import collector_paused
from refluid.runtime.eager import AutogradMeta, Eager, EagerTracer, TapeNode
from refluid.runtime.node_gradients import Parts, apply_rule, compiled, compiled_rule
from refluid.values import Tensor

# Compiling a tape costs what some twenty passes gain. One that comes in a row is likely to stay.
SIGHTINGS, IN_A_ROW = 18, 3
_LONGEST = 20_000  # nodes in a tape that is compiled
_sightings, _structures = lru_cells(32), lru_cells(32)
_latest = Cell()  # holds the cell of the last pass

Saved = Callable[[TapeNode, int], Any]
"""What stands for one of a node's inputs or, past those, its outputs."""
Rule = Callable[[TapeNode, list[Any], list[int]], Parts]
"""From the gradients of a node's outputs to those of some inputs."""


def tape_gradients(
    seeds: Sequence[tuple[Eager, Eager]],
    wanted: Iterable[AutogradMeta] | None = None,
    blocked: Iterable[AutogradMeta] = (),
    create_graph: bool = False,
    retain_graph: bool = False,
) -> dict[AutogradMeta, Eager]:
    """Differentiate along the tape, for the wanted values or else all whose variable is alive."""
    tracer = EagerTracer(recording=create_graph)
    if isinstance(forward := process_tracer(), EagerTracer):
        tracer.context, tracer.backend = forward.context, forward.backend
    final = tracer.optimize and not create_graph
    tape = _Tape([value.autograd for value, _ in seeds], wanted, set(blocked), final)
    weights = [_seed(weight) for _, weight in seeds]

    compiles = final and tracer.backend.compiles_tapes and profiling.allows_fusion()
    if compiles and tape.is_compilable() and _has_come_often(tape):
        numbers = tape.numbered()
        cell = _structures(tracer.backend, tape.structure(numbers))
        if cell.value:
            if type(cell.value) is not _CompiledTape:
                cell.value = _CompiledTape(tape, numbers, tracer)
            return cell.value.run(tape, [*numbers], weights, tracer, retain_graph)
        cell.value = "seen"  # the same operators may be wired otherwise each time

    def rule(node: TapeNode, d_outputs: list[Any], needed: list[int]) -> Parts:
        if compiles and is_built_in(node.op) and (fused := compiled_rule(node, d_outputs, needed)):
            return fused.run(node, d_outputs, tracer.context)
        values = [*map(node.value, range(len(node.saved)))]
        return apply_rule(node, values, d_outputs, needed, final)

    with collector_paused(), tracing(tracer), tracer.backend.running(tracer.context.place):
        return tape.walk(weights, TapeNode.value, rule, not retain_graph)


def _has_come_often(tape: "_Tape") -> bool:
    """Counted by its operators alone, as its whole structure takes long to find."""
    cell = _sightings(hash(tuple([node.call for node in tape.nodes])))
    cell.value = (cell.value or 0) + (SIGHTINGS // (IN_A_ROW - 1) if cell is _latest.value else 1)
    _latest.value = cell
    return cell.value >= SIGHTINGS


def _seed(weight: Eager) -> Eager:
    """A seed may pass unchanged into a gradient, so it must not hold an array that changes."""
    tensor = weight.snapshot()
    if tensor and tensor.cache is not None:
        tensor = Tensor(tensor.data.copy(), tensor.spec)
    return Eager(tensor, weight.autograd)


class _Tape:
    """The recorded operators that some values came from, in the order in which they ran."""

    def __init__(
        self,
        ends: list[AutogradMeta],
        wanted: Iterable[AutogradMeta] | None,
        barred: set[AutogradMeta],
        final: bool,
    ) -> None:
        nodes: set[TapeNode] = set()
        reached = ends.copy()
        for meta in reached:
            if (node := meta.node) and node not in nodes and not meta.stop_gradient:
                nodes.add(node)
                reached += node.sources
        if not all(node.metas for node in nodes):
            raise EnforceNotMet(
                "an earlier backward pass has freed this graph; compute the value again, "
                "or pass retain_graph=True the first time"
            )
        self.nodes = sorted(nodes, key=lambda node: node.time)
        self.wanted = set(
            [m for m in reached if m.owner() is not None] if wanted is None else wanted
        )
        self.ends, self.barred, self.final, self._reached = ends, barred, final, reached

    def is_blocked(self, meta: AutogradMeta) -> bool:
        return meta.stop_gradient or meta in self.barred

    def is_compilable(self) -> bool:
        """A user's rule might do more than apply operators."""
        return len(self.nodes) <= _LONGEST and all(is_built_in(node.op) for node in self.nodes)

    def numbered(self) -> dict[AutogradMeta, int]:
        """Every value that a gradient can reach."""
        return {meta: number for number, meta in enumerate(dict.fromkeys(self._reached))}

    def structure(self, numbers: dict[AutogradMeta, int]) -> Hashable:
        """All that `walk` depends on."""
        number, key = numbers.get, [len(self.ends), *map(numbers.get, self.ends)]
        for node in self.nodes:
            outputs = [number(meta()) for meta in node.metas]  # type: ignore[arg-type]
            key += node.call, _deferral(node), *map(number, node.sources), *outputs  # type: ignore[arg-type]
        return *key, *[(self.is_blocked(meta), meta in self.wanted) for meta in numbers]

    def walk(
        self, seeds: Sequence[Value], saved: Saved, rule: Rule, releases: bool
    ) -> dict[AutogradMeta, Any]:
        readings = Counter(self._reached)

        def vjp(node: TapeNode, grad_outputs: Any, needs_grad: set[AutogradMeta]) -> list[Any]:
            op, metas, deferral = node.op, node.inputs, self.final and _deferral(node)
            d_outputs = [grad_outputs.get(meta()) for meta in node.metas]
            needed = [index for index in node.call.sources if metas[index] in needs_grad]
            parts: list[Any] = []
            if deferral == "slice":
                parts += [(metas[needed.pop()], slice_part(op, saved(node, 0), d_outputs[0]))]
            elif deferral == "product" and 1 in needed and readings[metas[1]] > 1:
                parts += [(metas[needed.pop()], weight_part(op, saved(node, 0), d_outputs[0]))]
            is_sparse = getattr(op, "is_sparse", False)
            for index, part in rule(node, d_outputs, needed) if needed else ():
                parts.append((metas[index], sparse_part(part) if is_sparse else part))
            if releases:
                node.release()
            return parts

        return walk_backward(
            self.nodes,
            zip(self.ends, seeds),
            self.wanted,
            vjp,
            accumulation.total,
            self.is_blocked,
            accumulation.accumulate,
        )


def _deferral(node: TapeNode) -> str:
    """Which kind of gradient the node can put off, if any."""
    if node.op.type not in ("slice", "strided_slice", "matmul", "mul") or not is_built_in(node.op):
        return ""
    specs = [each.spec if type(each) is Tensor else each for each in node.saved[: len(node.inputs)]]
    if accumulation.is_plain_slice(node.op, specs):
        return "slice"
    is_product = node.call.reads == ["X", "Y"] and accumulation.is_product_by_matrix(node.op, specs)
    return "product" if is_product else ""


class _CompiledTape:
    """The backward pass of every tape of one structure. It holds no value."""

    def __init__(self, tape: _Tape, numbers: dict[AutogradMeta, int], tracer: EagerTracer) -> None:
        graph, seeds = Graph(), [Symbol() for _ in tape.ends]
        saved = {node: [Symbol() for _ in node.saved] for node in tape.nodes}
        places = [(at, i) for at, node in enumerate(tape.nodes) for i in range(len(node.saved))]

        def rule(node: TapeNode, d_outputs: list[Any], needed: list[int]) -> Parts:
            return apply_rule(node, saved[node], d_outputs, needed, True)

        with collector_paused():
            with tracing(graph):
                gradients = tape.walk(seeds, lambda node, index: saved[node][index], rule, False)
            self._wanted, graph.results = [*map(numbers.get, gradients)], [*gradients.values()]
            offered = [*seeds, *chain.from_iterable(saved.values())]
            self._routine, used = compiled(graph, offered, tracer.backend)
        self._seeds = [position for position in used if position < len(seeds)]
        self._saved = [places[position - len(seeds)] for position in used[len(self._seeds) :]]

    def run(
        self, tape: _Tape, metas: Any, seeds: list[Eager], tracer: EagerTracer, retain_graph: bool
    ) -> dict[AutogradMeta, Eager]:
        backend, nodes, given = tracer.backend, tape.nodes, [seeds[i].tensor for i in self._seeds]
        given += [nodes[position].tensor(index) for position, index in self._saved]
        for node in () if retain_graph else tape.nodes:
            node.release()
        with backend.running(tracer.context.place):
            results = self._routine(given, tracer.context)
        return {metas[number]: Eager(tensor) for number, tensor in zip(self._wanted, results)}
