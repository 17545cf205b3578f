"""The backward pass of imperative mode.

The whole tape is known before the pass begins. The first few times that a structure is seen, its
gradient rules run as they are applied. Then they are traced into a graph, and that is compiled.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from refluid.autodiff.rules import apply_vjp
from refluid.autodiff.walk import walk_backward
from refluid.backends.caching import lru_cells
from refluid.compiler.graph import Graph, Symbol
from refluid.compiler.pipeline import passes, run_passes
from refluid.ir import EnforceNotMet
from refluid.ops import GRAD, Op, Value
from refluid.ops.custom import is_built_in
from refluid.ops.definition import argument_name
from refluid.ops.tracing import process_tracer, tracing
from refluid.runtime import accumulation, profiling
from refluid.runtime.collector import collector_paused
from refluid.runtime.eager import AutogradMeta, Eager, EagerTracer, TapeNode, restored
from refluid.runtime.routine import Routine
from refluid.values import Tensor

SIGHTINGS = 3  # of a structure before it is compiled, which costs about as much as they did
_LONGEST = 20_000  # nodes in a tape that is compiled
_structures = lru_cells(32)

Saved = Callable[[TapeNode], list[Any]]
"""What stands for a node's inputs and then its outputs."""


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

    if (
        final
        and tracer.backend.compiles_tapes
        and profiling.allows_fusion()
        and tape.is_compilable()
    ):
        numbers = tape.numbered()
        cell = _structures((tracer.backend, tape.structure(numbers)))
        if type(cell.value) is not _CompiledTape:
            cell.value = (cell.value or 0) + 1
            if cell.value > SIGHTINGS:
                cell.value = _CompiledTape(tape, numbers, tracer)
        if type(cell.value) is _CompiledTape:
            return cell.value.run(tape, [*numbers], weights, tracer, retain_graph)

    def saved(node: TapeNode) -> list[Eager]:
        values = node.values()
        if not retain_graph:
            node.release()
        return values

    with tracing(tracer):
        return tape.walk(weights, saved)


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

    def walk(self, seeds: Sequence[Value], saved: Saved) -> dict[AutogradMeta, Any]:
        readings = Counter(self._reached)

        def vjp(node: TapeNode, grad_outputs: Any, needs_grad: set[AutogradMeta]) -> Iterator[Any]:
            op, call, metas = node.op, node.call, [meta for _, meta in node.inputs]
            deferral = self.final and _deferral(node)
            d_outputs = [grad_outputs.get(meta()) for meta in node.metas]
            values = saved(node)
            needed = [index for index in call.sources if metas[index] in needs_grad]
            if deferral == "slice":
                yield metas[0], accumulation.slice_part(op, values[0], d_outputs[0])
                return
            if deferral == "product" and 1 in needed and readings[metas[1]] > 1:
                yield metas[needed.pop()], accumulation.weight_part(op, values[0], d_outputs[0])
            slots = dict.fromkeys(call.reads[index] for index in needed)
            if self.final and hasattr(op, "backward") and not op.backward_for:
                op = Op.replace(op, wanted=frozenset([argument_name(s + GRAD) for s in slots]))
            operands = {slot: values[len(metas) :][span] for slot, span in call.spans.items()}
            operands |= {slot: values[span] for slot, span in call.input_spans.items()}
            given = {slot: d_outputs[call.spans[slot]] for slot in op.results}
            is_sparse = getattr(op, "is_sparse", False)
            for slot, parts in apply_vjp(op, operands, given, slots, self.final) if slots else ():
                for meta, part in zip(metas[call.input_spans[slot]], parts):
                    if part is not None and meta in needs_grad:
                        yield meta, accumulation.sparse_part(part) if is_sparse else part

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
    specs = [tensor and tensor.spec for tensor, _ in node.inputs]
    if accumulation.is_plain_slice(node.op, specs):
        return "slice"
    is_product = node.call.reads == ["X", "Y"] and accumulation.is_product_by_matrix(node.op, specs)
    return "product" if is_product else ""


class _CompiledTape:
    """The backward pass of every tape of one structure. It holds no value."""

    def __init__(self, tape: _Tape, numbers: dict[AutogradMeta, int], tracer: EagerTracer) -> None:
        graph, seeds = Graph(), [Symbol() for _ in tape.ends]
        saved = {node: [Symbol() for _ in node.inputs + node.outputs] for node in tape.nodes}
        with collector_paused():
            with tracing(graph):
                gradients = tape.walk(seeds, saved.__getitem__)
            self._wanted, graph.results = [*map(numbers.get, gradients)], [*gradients.values()]
            run_passes(graph, passes(True, tracer.backend.passes))
            used = set(graph.parameters)
            self._used = [
                (position, index)
                for position, symbols in enumerate(saved.values())
                for index, symbol in enumerate(symbols)
                if symbol in used
            ]
            parameters = seeds + [s for symbols in saved.values() for s in symbols if s in used]
            self._routine = Routine(graph, parameters, tracer.backend, True)

    def run(
        self, tape: _Tape, metas: Any, seeds: list[Eager], tracer: EagerTracer, retain_graph: bool
    ) -> dict[AutogradMeta, Eager]:
        backend, given = tracer.backend, [seed.tensor for seed in seeds]
        for position, index in self._used:
            node = tape.nodes[position]
            beyond = index - len(node.inputs)
            given.append(restored(*node.inputs[index]) if beyond < 0 else node.outputs[beyond])
        for node in () if retain_graph else tape.nodes:
            node.release()
        with backend.running(tracer.context.place):
            results = self._routine(given, tracer.context)
        return {metas[number]: Eager(tensor) for number, tensor in zip(self._wanted, results)}
