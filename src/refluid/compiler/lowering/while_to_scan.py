"""Turning a `while` that walks through tensor arrays, as DynamicRNN's does, into a plain scan.

Such a loop counts from zero to a bound. An array that it reads at the counter is scanned, and one
that it writes there is stacked. One that it reads there and writes one further on is carried.
"""

from typing import NamedTuple

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph import Graph, Node, UseDef
from refluid.compiler.graph.loops import Body
from refluid.ops import apply, lookup
from refluid.ops.tracing import Slots


class Collected(NamedTuple):
    """An array that the loop no longer writes: what it stacks goes there from the index `first`."""

    before: Symbol
    after: Symbol
    first: int


def while_to_scan(body: Body, inputs: Slots, finals: list[Symbol], outer: Graph) -> list[Collected]:
    """Rewrite a loop in place, if it is of that kind. Returns an array for each stacked value."""
    scan = _Scan(body, inputs, finals, outer)
    return scan.rewrite() if scan.find_counter() else []


class _Scan:
    def __init__(self, body: Body, inputs: Slots, finals: list[Symbol], outer: Graph) -> None:
        self.body, self.inputs, self.finals = body, inputs, finals
        self.given = dict(zip(body.parameters, inputs["Carried"] + inputs["Captured"]))
        self.following = dict(zip(body.carried, body.graph.results))
        self.uses, self.outer_uses = UseDef(body.graph), UseDef(outer)

    def find_counter(self) -> bool:
        """Whether the condition is `counter < bound`, for a counter that goes 0, 1, 2..."""
        condition = self.body.condition
        assert condition is not None
        test = self.uses.writer(self.following[condition], "less_than")
        if not test or len(test.reads) != 2:
            return False
        (self.next,), (bound,) = test.inputs["X"], test.inputs["Y"]
        step = self.uses.writer(self.next, "increment")
        if not step or step.op.attrs != {"step": 1}:
            return False
        (self.counter,) = step.reads
        if self.following.get(self.counter) is not self.next or bound not in self.body.captured:
            return False
        self.zero, self.bound = self.given[self.counter], self.given[bound]
        first_test = self.outer_uses.writer(self.given[condition], "less_than")
        return (
            all(symbol.var and symbol.var.dtype == "int64" for symbol in (self.counter, bound))
            and self._is_zero(self.zero)
            and first_test is not None
            and first_test.inputs == {"X": [self.zero], "Y": [self.bound]}
            and any(node.op.type.endswith("_array") for node in self._readers(self.counter))
        )

    def rewrite(self) -> list[Collected]:
        body, inputs = self.body, self.inputs
        inputs["Steps"], body.condition = [self.bound], None
        body.scanned.append(self.counter)
        inputs["Scanned"].append(apply("step_numbers", Steps=self.bound))
        for array in body.captured:
            if reads := self._reads(array):
                body.scanned.append(self._entry(array, reads))
                whole = apply("first_entries", X=self.given[array], Steps=self.bound)
                inputs["Scanned"].append(whole)

        carried, stacked, collected = [], [], []
        for array, final in zip(body.carried, self.finals):
            before, following = self.given[array], self.following[array]
            if not (write := self._only_write(array)):
                idle = Symbol(array.name, array.var) if array is self.counter else array
                carried.append((idle, before, following, final))
                continue
            body.graph.nodes.remove(write)
            (value,), reads = write.inputs["X"], self._reads(array)
            stacked.append(value)
            collected.append(Collected(before, final, int(write.inputs["I"] == [self.next])))
            if reads:
                first = apply("read_from_array", X=before, I=self.zero)
                carried.append((self._entry(array, reads), first, value, Symbol()))
        body.carried, inputs["Carried"], results, self.finals[:] = map(list, zip(*carried))
        body.set_results(results, stacked, [])
        return collected

    def _reads(self, array: Symbol) -> list[Node]:
        wanted = "read_from_array", {"X": [array], "I": [self.counter]}
        return [node for node in self._readers(array) if (node.op.type, node.inputs) == wanted]

    def _only_write(self, array: Symbol) -> Node | None:
        """The write that makes the next array, if no step reads any entry but the last one's."""
        following, reads = self.following[array], self._reads(array)
        write = self.uses.writer(following, "write_to_array")
        if not write or self._readers(following):
            return None
        if write.inputs["Array"] != [array] or len(self._readers(array)) != len(reads) + 1:
            return None
        if not reads:
            return write if write.inputs["I"] in ([self.counter], [self.next]) else None
        boot = self.outer_uses.writer(self.given[array], "write_to_array")
        is_state = boot and self._is_zero(boot.inputs["I"][0]) and write.inputs["I"] == [self.next]
        return write if is_state else None

    def _entry(self, array: Symbol, reads: list[Node]) -> Symbol:
        """A parameter for what these nodes read. It has the array's name, which may be stopped."""
        entry = Symbol(array.name, None if array.differentiable else array.var)
        for node in reads:
            node.op, node.inputs = lookup("assign")(), {"X": [entry]}
        return entry

    def _readers(self, symbol: Symbol) -> list[Node]:
        return [node for node in self.uses.readers(symbol) if node]

    def _is_zero(self, symbol: Symbol) -> bool:
        fill = self.outer_uses.writer(symbol, "fill_constant")
        if not fill or fill.reads:
            return False
        attrs = fill.op.attrs
        return attrs["value"] == 0 and attrs["str_value"] in ("", "0", "0.0")
