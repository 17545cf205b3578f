"""Gathering a trace's stores into as few loops as their dependences allow."""

from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from refluid.compiler.fusion.statements import Buffer, Call, Expr, Shape, Store, Trace, View
from refluid.compiler.unsupported import require
from refluid.values import Level

DIMENSIONS = 3


class Code(NamedTuple):
    """The body of a loop, which a back end compiles. It has no size, address or constant in it.

    An instruction is `("load", operand)`, `("constant", index)`, `(op, *values)` for an Expr, or
    `(mode, operand, value)` for a Store. A value is the index of the instruction that gave it.
    """

    operands: tuple[tuple[str, bool], ...]  # dtype, and whether it moves along the last dimension
    instructions: tuple[tuple[Any, ...], ...]


class Loop(NamedTuple):
    """Three nested loops. An operand's stride along the last is 0 or 1."""

    code: Code
    sizes: Shape
    operands: list[View]
    strides: list[Shape]  # of each operand, in elements
    constants: list[float]
    rows: Level | None  # in a scan, the size of dimension `varying` is multiplied by a step's rows
    varying: int

    @property
    def stores(self) -> list[tuple[str, int]]:
        """The mode and the operand of each."""
        return [each[:2] for each in self.code.instructions if each[0] in ("store", "sum", "max")]


def schedule(
    trace: Trace, wanted: Collection[Buffer], boundaries: Collection[int] = ()
) -> list[Loop | Call]:
    """What fills the wanted buffers. If axes are given as `boundaries`, dimensions begin there."""
    scheduler = _Scheduler(trace.dtype)
    for statement in _needed(trace.statements, set(wanted)):
        scheduler.place(statement)
    return [s if type(s) is Call else s.lowered(boundaries) for s in scheduler.stages]


def _needed(statements: list[Store | Call], live: set[Buffer]) -> list[Store | Call]:
    needed, seen = [], set[Expr]()
    for statement in reversed(statements):
        if statement.target.buffer in live:
            needed.append(statement)
            if type(statement) is Call:
                live.update((statement.a.buffer, statement.b.buffer))
            else:
                seen.update(found := _reachable(statement.value, seen)[0])  # type: ignore[union-attr]
                live.update(expr.source.buffer for expr in found if expr.op == "load")
    return needed[::-1]


def _reachable(root: Expr, known: Collection[Expr]) -> tuple[set[Expr], set[Expr]]:
    """The expressions under a root that are not known, and the known ones at which they end."""
    new, met, waiting = set(), set(), [root]
    while waiting:
        if (expr := waiting.pop()) in known:
            met.add(expr)
        elif expr not in new:
            new.add(expr)
            waiting += expr.args
    return new, met


class _Stage:
    """A loop that is still taking stores."""

    def __init__(self, index: int, target: View) -> None:
        self.index, self.shape, self.rows = index, target.shape, target.rows
        self.computed: list[Expr] = []
        self.stores: dict[Expr, list[Store]] = {}
        self.reloaded: dict[Expr, View] = {}  # what earlier loops computed

    def spill(self, expr: Expr, dtype: np.dtype) -> View:
        """Where a later loop finds an expression that this one computes."""
        stores = self.stores.setdefault(expr, [])
        if not any(store.mode == "store" for store in stores):
            scratch = Buffer(self.shape, np.dtype(bool) if expr.is_bool else dtype, self.rows)
            stores.append(Store(scratch.view(), expr))
        return next(store.target for store in stores if store.mode == "store")

    def lowered(self, boundaries: Collection[int]) -> Loop:
        operands: dict[View, int] = {}
        constants: dict[str, int] = {}  # by their text, which tells 0.0 from -0.0
        instructions: list[tuple[Any, ...]] = []
        numbers: dict[tuple[Any, ...], int] = {}  # so equal instructions are emitted once
        values: dict[Expr, int] = {}

        def value_of(expr: Expr) -> int:
            if expr not in values:
                if expr.op == "constant":
                    key: Any = "constant", constants.setdefault(repr(expr.source), len(constants))
                elif view := self.reloaded.get(expr) or expr.source:
                    key = "load", operands.setdefault(view, len(operands))
                else:
                    key = expr.op, *map(value_of, expr.args)
                if key not in numbers:
                    numbers[key] = len(instructions)
                    instructions.append(key)
                values[expr] = numbers[key]
            return values[expr]

        for expr in sorted({*self.computed, *self.stores}, key=attrgetter("number")):
            value = value_of(expr)
            for target, _, mode in self.stores.get(expr, ()):
                instructions.append((mode, operands.setdefault(target, len(operands)), value))

        sizes, strides, varying = _dimensions(self.shape, bool(self.rows), operands, boundaries)
        kinds = [(view.buffer.dtype.name, bool(own[-1])) for view, own in zip(operands, strides)]
        code = Code(tuple(kinds), tuple(instructions))
        return Loop(code, sizes, [*operands], strides, [*map(float, constants)], self.rows, varying)


class _Scheduler:
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.stages: list[Any] = []
        self.homes: dict[Expr, _Stage] = {}  # each expression is computed once
        self.last_write: dict[Buffer, int] = {}
        self.last_read: dict[Buffer, int] = {}

    def place(self, statement: Store | Call) -> None:
        if isinstance(statement, Call):
            index, reads = len(self.stages), [statement.a.buffer, statement.b.buffer]
            self.stages.append(statement)
        else:
            index, reads = self._place_store(statement)
        for last, buffers in (self.last_read, reads), (self.last_write, [statement.target.buffer]):
            for buffer in buffers:
                last[buffer] = max(index, last.get(buffer, 0))

    def _place_store(self, store: Store) -> tuple[int, list[Buffer]]:
        """Put it in the earliest loop of its shape that comes late enough."""
        target, (new, met) = store.target, _reachable(store.value, self.homes)
        reads = [expr.source.buffer for expr in new if expr.op == "load"]
        earliest = max(
            self.last_read.get(target.buffer, -1) + 1,
            0,
            *[self.last_write.get(buffer, -1) + 1 for buffer in reads],
            *[self.homes[expr].index for expr in met],
        )
        for stage in self.stages[earliest:]:
            if type(stage) is _Stage and stage.shape == target.shape and stage.rows == target.rows:
                break
        else:
            self.stages.append(stage := _Stage(len(self.stages), target))

        for expr in sorted(met, key=attrgetter("number")):
            if self.homes[expr] is not stage:
                stage.reloaded[expr] = self.homes[expr].spill(expr, self.dtype)
        computed = [expr for expr in new if expr.args]
        stage.computed += computed
        self.homes.update(dict.fromkeys(computed, stage))
        stage.stores.setdefault(store.value, []).append(store)
        return stage.index, reads


def _dimensions(
    shape: Shape, rows_vary: bool, views: Iterable[View], boundaries: Collection[int]
) -> tuple[Shape, list[Shape], int]:
    """Merge the axes along which all views are contiguous, into exactly three dimensions.

    Returns their sizes, each view's strides, and the dimension that has the first axis.
    """
    by_axis = [*zip(*(view.strides for view in views))]
    count = len(by_axis[0])
    sizes: list[int] = []
    strides: list[Shape] = []
    for axis, (size, own) in enumerate(zip(shape, by_axis)):
        if axis == 0 and rows_vary:
            sizes, strides = [1], [own]
        elif not sizes or axis in boundaries:
            sizes, strides = [*sizes, size], [*strides, own]
        elif size == 1:
            continue
        elif (sizes[-1] == 1 and not (rows_vary and len(sizes) == 1)) or strides[-1] == tuple(
            [size * stride for stride in own]
        ):
            sizes[-1], strides[-1] = sizes[-1] * size, own
        else:
            require(not boundaries, "an operand is not laid out like the result")
            sizes, strides = [*sizes, size], [*strides, own]
    if sizes[-1] == 1 and not (rows_vary and len(sizes) == 1):
        strides[-1] = (1,) * count
    elif not set(strides[-1]) <= {0, 1}:
        sizes, strides = [*sizes, 1], [*strides, (1,) * count]
    require(len(sizes) <= DIMENSIONS, "its operands broadcast along more than three sets of axes")
    padding = DIMENSIONS - len(sizes)
    return (*[1] * padding, *sizes), [*zip(*[(0,) * count] * padding, *strides)], padding
