"""The one operator behind `while`, `recurrent` and `conditional_block`.

A branch is a loop that runs once or not at all. The gradient of a loop is a loop: carried values
stay carried, scanned and stacked ones trade places, and so do captured and accumulated ones.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.nodes import Graph
from refluid.ir import EnforceNotMet, VarType
from refluid.ops import Context, Op, anything, arrays, ints, many, maybe_unset, optional
from refluid.ops.control.scans import padded
from refluid.ops.gradients import ABSENT, add_gradients
from refluid.values import UNSET, Array, SparseRows, Tensor, TensorArray, dense

_VALUES = optional(many(maybe_unset(anything)))


@dataclass(eq=False)
class Body:
    """One step of a loop. Its results are the next carried, the stacked, and the accumulated."""

    graph: Graph
    carried: list[Symbol] = field(default_factory=list)  # from the step before
    scanned: list[Symbol] = field(default_factory=list)  # this step's entry of an array
    captured: list[Symbol] = field(default_factory=list)  # the same in every step
    stacked_count: int = 0
    condition: Symbol | None = None  # the carried value that says whether to go on
    run: Callable[[list[Any], Context], list[Any]] | None = None  # one step; a plan sets it
    why_stepwise: str = ""  # if a kernel for whole loops declined the last run

    @property
    def parameters(self) -> list[Symbol]:
        return self.carried + self.scanned + self.captured

    def split(self, results: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """What goes with the graph's results, as carried, stacked and accumulated."""
        middle, end = len(self.carried), len(self.carried) + self.stacked_count
        return results[:middle], results[middle:end], results[end:]

    @property
    def results(self) -> tuple[list[Symbol], list[Symbol], list[Symbol]]:
        return self.split(self.graph.results)

    def set_results(
        self, carried: list[Symbol], stacked: list[Symbol], accumulated: list[Symbol]
    ) -> None:
        self.graph.results, self.stacked_count = carried + stacked + accumulated, len(stacked)


class loop(Op):
    """Run a body Steps times, or while its condition holds."""

    inputs = {
        "Carried": _VALUES,
        "Scanned": optional(many(arrays)),
        "Captured": _VALUES,
        "Steps": optional(ints),
    }
    outputs = {"Final": _VALUES, "Stacked": many(arrays), "Accumulated": _VALUES, "Count": ints}
    views = True
    reverse: bool = False
    is_branch: bool = False
    body: Body

    @property
    def effects(self) -> bool:  # type: ignore[override]
        return any(node.op.effects for node in self.body.graph.nodes)

    @property
    def random(self) -> bool:  # type: ignore[override]
        return any(node.op.random for node in self.body.graph.nodes)

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return dict(zip(self.outputs, map(len, self.body.results))).get(slot, 1)

    def infer(self) -> None:
        """No static inference: the outputs' specs come from the body at run time."""

    def run(
        self,
        carried_tensor: list[Tensor | None],
        scanned: list[TensorArray],
        captured_tensor: list[Tensor | None],
        steps: Array | None,
        ctx: Context,
    ) -> tuple[Any, ...]:
        body, carried = self.body, carried_tensor
        assert body.run is not None
        entries = [dict(array.entries()) for array in scanned]
        condition = body.carried.index(body.condition) if body.condition else None
        stacks, sums = ([list[Any]() for _ in results] for results in body.results[1:])

        count = 0
        for index in self._indices(steps):
            if condition is not None and not _holds(carried[condition]):
                break
            given = [*carried, *[items.get(index) for items in entries], *captured_tensor]
            carried, stacked, accumulated = body.split(body.run(given, ctx))
            for stack, tensor in zip(stacks, stacked):
                stack.append(tensor)
            for terms, tensor in zip(sums, accumulated):
                _accumulate(terms, tensor or ABSENT)
            count += 1

        return (
            [tensor or UNSET for tensor in carried],
            [TensorArray(stack[::-1] if self.reverse else stack).tensor() for stack in stacks],
            [add_gradients(terms) for terms in sums],
            dense(np.array([count], np.int64)),
        )

    def _indices(self, steps: Array | None) -> Any:
        if steps is None:
            return itertools.count()
        return range(steps.item())[:: -1 if self.reverse else 1]


def with_bodies(graph: Graph) -> Iterator[Graph]:
    """The bodies of a graph's loops, innermost first, and then the graph itself."""
    for node in graph.nodes:
        if isinstance(node.op, loop):
            yield from with_bodies(node.op.body.graph)
    yield graph


def _holds(condition: Tensor | None) -> bool:
    if condition is None or getattr(condition.data, "size", 0) != 1:
        raise EnforceNotMet("the loop's condition must have a value, which is one boolean")
    return bool(condition.data)


def _accumulate(terms: list[Any], term: Tensor) -> None:
    """Dense terms are added as they come; sparse ones are joined once, at the end.

    A term with fewer rows than another stands for the leading ones.
    """
    if terms and term.spec.kind == terms[0].spec.kind == VarType.LOD_TENSOR:
        short, long = sorted((terms.pop(0), term), key=lambda each: len(each.data))
        term = Tensor(long.data + padded(short.data, len(long.data)), long.spec)
    terms.append(term)
    if len(terms) > 1 and term.data is not None and not isinstance(term.data, SparseRows):
        terms[:] = [add_gradients(terms)]
