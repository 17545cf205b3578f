"""Writing ONNX graphs as formulas: `ox.Tanh(x @ w + 1)` adds three nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from refluid.values import Array, Spec

OPSET = 17
END = np.iinfo(np.int64).max  # of any axis, in a Slice

_RESULT_DTYPES = {
    **dict.fromkeys(["ArgMax", "ArgMin", "NonZero", "Shape", "Size"], "int64"),
    **dict.fromkeys(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"], "bool"),
}
# Weights are rearranged here, and not each time that the model is loaded.
_FOLDED: dict[str, Callable[..., Any]] = {
    "Cast": lambda x, to: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, index, axis: x.take(index, axis),
    "Mul": np.multiply,
    "Reshape": lambda x, shape, allowzero: x.reshape(
        [n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)]
    ),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}


def _operator(op_type: str, reflected: bool = False) -> Callable[["Term", Any], "Term"]:
    def method(self: "Term", other: Any) -> "Term":
        operands = self, self.like(other)
        return node(op_type, *(reversed(operands) if reflected else operands))

    return method


@dataclass(frozen=True, eq=False)
class Term:
    """A value in the graph. Only an operator's inputs and constants know their shape and LoD.

    A size that is computed is a vector of one int64.
    """

    name: str
    spec: Spec
    depth: int = 0  # how many loops deep it is computed
    constant: Array | None = None
    formula: tuple[Any, ...] = field(default=(), repr=False)  # its operator, then the inputs

    __array_ufunc__ = None  # so that `array * term` comes here
    __add__, __sub__, __mul__, __truediv__ = map(_operator, ["Add", "Sub", "Mul", "Div"])
    __radd__, __rsub__ = _operator("Add", True), _operator("Sub", True)
    __rmul__, __rtruediv__ = _operator("Mul", True), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = map(_operator, ["And", "Or", "Xor"])
    __matmul__, __pow__, equals = map(_operator, ["MatMul", "Pow", "Equal"])
    at_least, at_most = _operator("Max"), _operator("Min")

    def __neg__(self) -> "Term":
        return node("Neg", self)

    def __invert__(self) -> "Term":
        return node("Not", self)

    @property
    def dtype(self) -> np.dtype:
        return self.spec.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    def known_as(self, spec: Spec) -> "Term":
        return replace(self, spec=spec)

    def like(self, other: Any) -> "Term":
        """Numbers, or another term, in this one's dtype."""
        return other.cast(self.dtype) if isinstance(other, Term) else constant(other, self.dtype)

    def cast(self, dtype: Any) -> "Term":
        if self.dtype == dtype:
            return self
        return node("Cast", self, dtype=dtype, to=tensor_type(dtype))

    def sizes(self, start: int = 0, end: int | None = None) -> "Term":
        """`shape[start:end]`, as a constant if it is one."""
        if self.shape and min(self.shape[start:end], default=0) >= 0:
            return constant(self.shape[start:end], np.int64)
        return node("Shape", self, start=start, end=end)

    def size(self, axis: int) -> "Term":
        return self.sizes(axis, axis + 1 or None)

    def reshape(self, *sizes: Any) -> "Term":
        return node("Reshape", self, vector(sizes), allowzero=1)

    def transpose(self, *order: int) -> "Term":
        return node("Transpose", self, perm=order)

    def unsqueeze(self, *axes: int) -> "Term":
        return node("Unsqueeze", self, axes) if axes else self

    def squeeze(self, *axes: int) -> "Term":
        return node("Squeeze", self, axes) if axes else self

    def take(self, index: Any, axis: int = 0) -> "Term":
        return node("Gather", self, index, axis=axis)

    def cut(self, start: Any, end: Any = END, axis: int = 0) -> "Term":
        return node("Slice", self, [start], [end], [axis])

    def split(self, count: int, axis: int) -> list["Term"]:
        return _GRAPH.get().add("Split", [self], [self.dtype] * count, {"axis": axis})

    def flip(self, *axes: int) -> "Term":
        count = len(axes)
        return node("Slice", self, [-1] * count, [-END] * count, axes, [-1] * count)

    def clip(self, low: Any, high: Any) -> "Term":
        return node("Clip", self, self.like(low).reshape(), self.like(high).reshape())

    def reduce(self, how: str, *axes: int, keep: bool = False) -> "Term":
        """`how` is Sum, Max, Mean and so on. Without axes, over all of them."""
        if how == "Sum":
            return node("ReduceSum", self, axes or None, keepdims=keep)
        return node(f"Reduce{how}", self, axes=axes or None, keepdims=keep)

    def where(self, condition: "Term", otherwise: Any = 0) -> "Term":
        return node("Where", condition, self, self.like(otherwise), dtype=self.dtype)


class Graph:
    """The nodes so far. Each goes into the outermost loop in which its inputs exist."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.bodies: list[list[NodeProto]] = [[]]
        self.constants: dict[str, Array] = {}
        self._names = set(reserved)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Have terms add their nodes to this graph."""
        token = _GRAPH.set(self)
        try:
            yield
        finally:
            _GRAPH.reset(token)

    def fresh(self, stem: str) -> str:
        name, number = stem, len(self._names)
        while name in self._names:
            name, number = f"{stem}_{number}", number + 1
        self._names.add(name)
        return name

    def add(
        self,
        op_type: str,
        inputs: Sequence[Term | None],
        dtypes: Sequence[Any],
        attrs: dict[str, Any],
        depth: int | None = None,
    ) -> list[Term]:
        if depth is None:
            depth = max(term.depth for term in inputs if term)
        outputs = [Term(self.fresh(op_type), Spec((), np.dtype(each)), depth) for each in dtypes]
        reads, writes = ([t.name if t else "" for t in terms] for terms in (inputs, outputs))
        # Older ONNX Runtimes name what they fuse after a node, and refuse two of one name.
        made = helper.make_node(op_type, reads, writes, name=max(writes), **attrs)
        self.bodies[depth].append(made)
        return outputs

    def finish(self, inputs: list[ValueInfoProto], outputs: dict[str, Term]) -> GraphProto:
        """The innermost body as a graph, without the nodes that nothing needs."""
        nodes = self.bodies.pop()
        for name, term in outputs.items():
            if name != term.name:
                nodes.append(helper.make_node("Identity", [term.name], [name]))
        needed, kept = set(outputs), []
        for each in reversed(nodes):
            if not needed.isdisjoint(each.output):
                needed.update(_reads(each))
                kept.append(each)
        stored = [] if self.bodies else [name for name in self.constants if name in needed]
        return helper.make_graph(
            kept[::-1],
            self.fresh("graph"),
            inputs,
            [declaration(name, term.spec, not self.bodies) for name, term in outputs.items()],
            [numpy_helper.from_array(self.constants[name], name) for name in stored],
        )


_GRAPH: ContextVar[Graph] = ContextVar("graph")


def _reads(reader: NodeProto) -> Iterator[str]:
    yield from reader.input
    for attribute in reader.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def tensor_type(dtype: Any) -> int:
    """ONNX's number for a dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declaration(name: str, spec: Spec, has_rank: bool = True) -> ValueInfoProto:
    """A graph's input or output. Without `has_rank`, an empty shape is an unknown one."""
    shape = [None if size < 0 else size for size in spec.shape]
    known = shape if shape or has_rank else None
    return helper.make_tensor_value_info(name, tensor_type(spec.dtype), known)


def constant(value: Any, dtype: Any = None, name: str = "constant") -> Term:
    """An array that is stored in the file, if anything reads it."""
    graph, array = _GRAPH.get(), np.asarray(value)
    array = array if dtype is None else array.astype(dtype)
    graph.constants[name := graph.fresh(name)] = array
    return Term(name, Spec(array.shape, array.dtype), constant=array)


def vector(numbers: Any) -> Term:
    """The int64 vector of a term, or of a list of integers and vectors."""
    if isinstance(numbers, Term):
        return numbers.cast(np.int64)
    if not any(isinstance(each, Term) for each in numbers):
        return constant(list(numbers), np.int64)
    return concat([vector(each if isinstance(each, Term) else [each]) for each in numbers])


def _term(value: Any) -> Term | None:
    if value is None or isinstance(value, Term):
        return value
    return vector(value) if isinstance(value, list | tuple) else constant(value)


def node(op_type: str, /, *inputs: Any, dtype: Any = None, **attrs: Any) -> Term:
    """An ONNX operator's first output. An input may be None, a list of sizes, or an array."""
    terms = [_term(each) for each in inputs]
    while terms[-1] is None:  # ONNX Runtime crashes on some inputs that are left out at the end
        terms.pop()
    arrays = [term and term.constant for term in terms]
    if op_type in _FOLDED and all(array is not None for array in arrays):
        return constant(_FOLDED[op_type](*arrays, **attrs))
    if dtype is None:
        dtype = _RESULT_DTYPES.get(op_type) or next(term.dtype for term in terms if term)
    (output,) = _GRAPH.get().add(op_type, terms, [dtype], attrs)
    return replace(output, formula=(op_type, *terms))


class _Operators:
    def __getattr__(self, op_type: str) -> Callable[..., Term]:
        return partial(node, op_type)


ox = _Operators()


def concat(parts: Sequence[Term], axis: int = 0) -> Term:
    """The parts joined along an axis."""
    return ox.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def arange(count: Term) -> Term:
    """The int64 numbers below a size."""
    return ox.Range(0, count.reshape(), 1)


def full(sizes: Any, value: Any, dtype: Any) -> Term:
    """One number, in every place of a shape."""
    if isinstance(value, Term):
        return (full(sizes, 0, value.dtype) + value).cast(dtype)
    stored = numpy_helper.from_array(np.array([value]).astype(dtype))
    return ox.ConstantOfShape(vector(sizes), dtype=np.dtype(dtype), value=stored)


def largest(x: Term, count: Any, axis: int = -1, descending: bool = True) -> list[Term]:
    """The first values along an axis when sorted, and their places. Ties keep their order."""
    attrs, rows = {"axis": axis, "largest": descending}, x.size(0)
    # Before 1.32, ONNX Runtime crashes on an empty batch, so that gets a row for the while.
    x = concat([x, full(concat([(1 - rows).at_least(0), x.sizes(1)]), 0, x.dtype)])
    made = _GRAPH.get().add("TopK", [x, vector([count])], [x.dtype, np.int64], attrs)
    return [each.cut(0, rows) for each in made]


Step = Callable[[list[Term], list[Term]], tuple[list[Term], list[Term]]]


def scan(
    step: Step, states: Sequence[Term], sequences: Sequence[Term], reverse: bool = False
) -> tuple[list[Term], list[Term]]:
    """Run `step(states, entries) -> (states, results)` along the first axis of the sequences.

    Returns the last states and the stacked results. It is a Loop, which unlike a Scan may take
    no steps.
    """
    graph, count = _GRAPH.get(), sequences[0].size(0).reshape()
    outside = len(graph.bodies) - 1
    graph.bodies.append([])
    specs = [Spec((), np.dtype("int64")), Spec((), np.dtype("bool")), *(s.spec for s in states)]
    index, going, *carried = given = [Term(graph.fresh("step"), s, outside + 1) for s in specs]
    place = count - 1 - index if reverse else index
    try:
        following, listed = step(carried, [each.take(place) for each in sequences])
    except Exception:
        graph.bodies.pop()  # the export goes on, to find every obstacle
        raise
    results = [going, *(term.known_as(Spec((), term.dtype)) for term in following), *listed]
    inputs = [declaration(t.name, Spec((), t.dtype), t in (index, going)) for t in given]
    body = graph.finish(inputs, {graph.fresh("result"): term for term in results})
    dtypes = [term.dtype for term in results[1:]]
    outputs = graph.add("Loop", [count, constant(True), *states], dtypes, {"body": body}, outside)
    stacked = [each.flip(0) if reverse else each for each in outputs[len(states) :]]
    return outputs[: len(states)], stacked
