"""The one operator behind `while`, `recurrent` and `conditional_block`.

A branch is a loop that runs once or not at all. The gradient of a loop is a loop: carried values
stay carried, scanned and listed ones trade places, and so do captured and summed ones.
"""

import itertools
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refluid.autodiff.dataflow import Symbol
from refluid.ir import EnforceNotMet, VarType
from refluid.ops import Context, Op, anything, arrays, ints, many, maybe_unset, optional
from refluid.ops.control.scans import padded
from refluid.ops.gradients import ABSENT, add_gradients
from refluid.runtime import profiling
from refluid.runtime.graph import Graph
from refluid.runtime.routine import Routine
from refluid.runtime.step import SPEC, UNSET, WIDTH, tensor_at
from refluid.values import Array, SparseRows, Tensor, TensorArray

_VALUES = optional(many(maybe_unset(anything)))


@dataclass(eq=False)
class Body:
    """One step of a loop. The graph's results are the next carried, the listed, the summed."""

    graph: Graph
    carried: list[Symbol] = field(default_factory=list)  # from the step before
    scanned: list[Symbol] = field(default_factory=list)  # this step's entry of an array
    captured: list[Symbol] = field(default_factory=list)  # the same in every step
    listed_count: int = 0
    condition: Symbol | None = None  # the carried value that says whether to go on
    routine: Routine | None = None
    run_whole: Callable[..., Any] | None = None  # tries all steps in one compiled call

    @property
    def parameters(self) -> list[Symbol]:
        return self.carried + self.scanned + self.captured

    def split(self, results: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """What goes with the graph's results, as carried, listed and summed."""
        middle, end = len(self.carried), len(self.carried) + self.listed_count
        return results[:middle], results[middle:end], results[end:]

    @property
    def results(self) -> tuple[list[Symbol], list[Symbol], list[Symbol]]:
        return self.split(self.graph.results)

    def set_results(
        self, carried: list[Symbol], listed: list[Symbol], summed: list[Symbol]
    ) -> None:
        self.graph.results, self.listed_count = carried + listed + summed, len(listed)


class loop(Op):
    """Run a body Steps times, or while its condition holds."""

    inputs = {
        "Carried": _VALUES,
        "Scanned": optional(many(arrays)),
        "Captured": _VALUES,
        "Steps": optional(ints),
    }
    outputs = {"Final": _VALUES, "Listed": many(arrays), "Summed": _VALUES, "Count": ints}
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
        """The values say what they are."""

    def run(
        self,
        carried_tensor: list[Tensor | None],
        scanned: list[TensorArray],
        captured_tensor: list[Tensor | None],
        steps: Array | None,
        ctx: Context,
    ) -> tuple[Any, ...]:
        body, routine = self.body, self.body.routine
        assert routine is not None
        if body.run_whole and steps is not None and not profiling.observers:
            given = carried_tensor, scanned, captured_tensor
            if results := body.run_whole(steps.item(), self.reverse, *given):
                return *results, Tensor(steps.astype(np.int64).reshape(1), _COUNT)

        frame = routine.new_frame(ctx)
        places = dict(zip(body.parameters, routine.parameters))
        carried = [places[symbol] for symbol in body.carried]
        entries = [
            (_span(places[s]), dict(array.entries())) for s, array in zip(body.scanned, scanned)
        ]
        for symbol, tensor in zip(body.carried + body.captured, carried_tensor + captured_tensor):
            frame[_span(places[symbol])] = tensor or UNSET
        carried_out, listed_out, summed_out = body.split(routine.results)
        lists: list[tuple[slice, list[Any]]] = [(_span(place), []) for place in listed_out]
        sums: list[list[Tensor]] = [[] for _ in summed_out]

        condition = body.condition and places[body.condition]
        handed = [(_span(to), _span(source)) for to, source in zip(carried, carried_out)]

        count = 0
        for index in self._indices(steps):
            if condition and not _holds(frame[condition]):
                break
            for span, items in entries:
                frame[span] = items.get(index, UNSET)
            routine.run(frame)
            for span, steps_so_far in lists:
                steps_so_far.append(frame[span])
            for place, terms in zip(summed_out, sums):
                _accumulate(terms, tensor_at(frame, place) or ABSENT)
            for to, value in [(to, frame[source]) for to, source in handed]:
                frame[to] = value
            count += 1

        return (
            [Tensor(*frame[_span(place)]) for place in carried],
            [_listed(each[::-1] if self.reverse else each) for _, each in lists],
            [add_gradients(terms) for terms in sums],
            Tensor(np.array([count]), _COUNT),
        )

    def _indices(self, steps: Array | None) -> Any:
        if steps is None:
            return itertools.count()
        return range(steps.item())[:: -1 if self.reverse else 1]


_COUNT = ABSENT.spec.but(shape=[1], dtype="int64")


def _span(place: int) -> slice:
    return slice(place, place + WIDTH)


def _listed(steps: list[Any]) -> Tensor:
    return TensorArray([step[SPEC] and tuple.__new__(Tensor, step) for step in steps]).tensor()


def _holds(condition: Array | None) -> bool:
    if getattr(condition, "size", 0) != 1:
        raise EnforceNotMet("the loop's condition must have a value, which is one boolean")
    return bool(condition)


def _accumulate(terms: list[Tensor], term: Tensor) -> None:
    """Dense terms are added as they come; sparse ones are joined once, at the end.

    A term with fewer rows than another stands for the leading ones.
    """
    if terms and term.spec.kind == terms[0].spec.kind == VarType.LOD_TENSOR:
        short, long = sorted((terms.pop(0), term), key=lambda each: len(each.data))
        term = Tensor(long.data + padded(short.data, len(long.data)), long.spec)
    terms.append(term)
    if len(terms) > 1 and term.data is not None and not isinstance(term.data, SparseRows):
        terms[:] = [add_gradients(terms)]
