"""What rewritten branches and loops call. With Python values, each does what Python would."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import CellType
from typing import Any

import numpy as np

from refluid.fluid import layers
from refluid.fluid.dygraph.dygraph_to_static.stand_ins import (
    NUMBERS,
    Items,
    List,
    Number,
    as_list,
    as_number,
    as_tensor,
    dtype_of,
    items,
    leaves,
    mapped,
    truth,
)
from refluid.fluid.framework import VarBase, Variable
from refluid.fluid.layers.control_flow.blocks import ConditionalBlock, While
from refluid.fluid.layers.control_flow.functional import carried_out
from refluid.ops import apply

Thunk = Callable[[], Any]
UNSET = object()
_MAX_UNROLLED = 1000
_DATA = (Variable, np.ndarray, *NUMBERS)


class State:
    """The variables and attributes that a body may change. `closure` refers to their cells."""

    def __init__(self, closure: Any, paths: Sequence[str], grown: Sequence[str]) -> None:
        self._cells: dict[str, CellType] = dict(
            zip(closure.__code__.co_freevars, closure.__closure__ or ())
        )
        self._paths = [path for path in paths if path.split(".")[0] in self._cells]
        self._grown = grown

    def read(self) -> dict[str, Any]:
        """The values, in copies of their containers."""
        return {path: mapped(lambda same: same, self._get(path)) for path in self._paths}

    def write(self, values: dict[str, Any]) -> None:
        for path, value in values.items():
            if value is not UNSET:
                setattr(*self._place(path), mapped(lambda same: same, value))
            elif self._get(path) is not UNSET:
                delattr(*self._place(path))

    def prepare(self) -> None:
        """Lists whose lengths are about to depend on a tensor become tensor arrays."""
        for path, value in self.read().items():
            if path in self._grown and isinstance(value, list):
                self.write({path: as_list(value)})

    def _place(self, path: str) -> tuple[Any, str]:
        root, *attributes = path.split(".")
        *route, last = "cell_contents", *attributes
        return reduce(getattr, route, self._cells[root]), last

    def _get(self, path: str) -> Any:
        try:
            return getattr(*self._place(path))
        except (AttributeError, ValueError):
            return UNSET


def choose(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    """`then() if test else otherwise()`."""
    if not isinstance(test, Variable):
        return then() if test else otherwise()
    chosen = _choose(test, then, otherwise)
    if chosen is UNSET:
        raise TypeError("the two values of a condition on a tensor differ in dtype or structure")
    return chosen


def both(first: Any, second: Thunk) -> Any:
    """`first and second()`."""
    if not isinstance(first, Variable):
        return first and second()
    return choose(first, lambda: boolean(second()), lambda: False)


def either(first: Any, second: Thunk) -> Any:
    """`first or second()`."""
    if not isinstance(first, Variable):
        return first or second()
    return choose(first, lambda: True, lambda: boolean(second()))


def negate(value: Any) -> Any:
    """`not value`."""
    return as_number(layers.logical_not(truth(value))) if isinstance(value, Variable) else not value


def boolean(value: Any = False) -> Any:
    """`bool`."""
    return truth(value) if isinstance(value, Variable) else bool(value)


def branch(test: Any, then: Thunk, otherwise: Thunk, state: State) -> None:
    """An `if` statement. A variable that the branches leave in different forms is left unset."""
    if not isinstance(test, Variable):
        return then() if test else otherwise()
    state.prepare()
    before = state.read()

    def run(body: Thunk) -> dict[str, Any]:
        state.write(before)
        body()
        return state.read()

    state.write(_choose(test, lambda: run(then), lambda: run(otherwise)))


def repeat(test: Thunk, body: Thunk, state: State, index: list[Any] | None = None) -> None:
    """A `while` statement. `index` holds a counter that is part of the loop's state.

    The first pass is built apart, because it may turn None or a number into a tensor.
    """
    counter = index or []
    while not isinstance(going := test(), Variable):
        if not going:
            return
        body()

    def passes() -> None:
        before = state.read()
        body()
        carried = {path: mapped(_copied, value) for path, value in state.read().items()}
        for path, value in carried.items():
            for old, new in zip(leaves(before[path]), leaves(value)):
                _open_sizes_that_differ(new, old)
        state.write(carried)
        counted = counter[:] = list(map(_copied, counter))
        going = _copied(boolean(test()))
        with While(going).block():
            body()
            old = {"the condition": going, "the index": counted, **carried}
            new = {"the condition": boolean(test()), "the index": counter, **state.read()}
            _carry_over(new, old)
        state.write(carried)

    branch(going, passes, lambda: None, state)


def iterate(sequence: Any, going: Thunk, body: Callable[[Any], None], state: State) -> None:
    """A `for` statement. `going` says that no `break` or `return` has ended it."""
    sequence, index = items(sequence), [0]

    def step() -> None:
        body(sequence.at(index[0]))
        index[0] += 1

    if isinstance(sequence, Items):
        repeat(lambda: both(going(), lambda: sequence.count > index[0]), step, state, index)
        return
    guarded = 0
    for item in sequence:
        branch(going(), partial(body, item), lambda: None, state)
        if (still := going()) is False:
            return
        if (guarded := guarded + isinstance(still, Variable)) > _MAX_UNROLLED:
            raise NotImplementedError(
                f"a `for` that a tensor may break has over {_MAX_UNROLLED} passes; use `while`"
            )


def _choose(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    fork = _Fork(test)
    return fork.merged(fork.run(True, then), fork.run(False, otherwise))


class _Fork:
    """The two sides of a condition. What one side computes has no value if the other is taken."""

    def __init__(self, test: Any) -> None:
        holds = truth(test)
        self._conditions, self._mask = (
            (layers.logical_not(holds), holds),
            layers.cast(holds, "int32"),
        )

    def run(self, side: int, function: Thunk) -> Any:
        """Build a function's operators on one side, and make its results visible outside."""
        with ConditionalBlock([self._conditions[side]], is_scalar_condition=True).block() as body:

            def outside(value: Any) -> Any:
                is_local = isinstance(value, Variable) and value.block is body
                return _like(carried_out(body, value), value) if is_local else value

            return mapped(outside, function())

    def merged(self, true: Any, false: Any) -> Any:
        """Where one branch gives nothing, the value is zeros that the program should not read."""
        if true is false:
            return true
        absent = [value is UNSET or value is None for value in (true, false)]
        if all(absent):
            return None
        given = false if absent[0] else true
        if any(absent):
            if not any(isinstance(leaf, Variable) for leaf in leaves(given)):
                return given if true is UNSET or false is UNSET else UNSET
            blank = mapped(_blank, given)
            true, false = (blank, given) if absent[0] else (given, blank)
        if isinstance(true, dict) and isinstance(false, dict) and true.keys() == false.keys():
            return {key: self.merged(true[key], false[key]) for key in true}
        if isinstance(true, list | tuple) and isinstance(false, list | tuple):
            parts = [self.merged(*pair) for pair in zip(true, false)]
            fits = len(true) == len(false) and not any(part is UNSET for part in parts)
            return getattr(true, "_make", type(true))(parts) if fits else UNSET
        if not isinstance(true, _DATA) or not isinstance(false, _DATA):
            return true if isinstance(true, str) and true == false else UNSET
        if isinstance(true, NUMBERS) and isinstance(false, NUMBERS) and true == false:
            return true
        return self._selected(true, false)

    def _selected(self, true: Any, false: Any) -> Any:
        tensors = [x for x in (true, false) if not isinstance(x, (Number, *NUMBERS))]
        if len(set(map(dtype_of, tensors))) > 1:
            return UNSET
        dtype = dtype_of(
            max(tensors or (true, false), key=lambda x: "biuf".index(dtype_of(x).kind))
        )
        pair = [as_tensor(value, dtype) for value in (false, true)]
        for side, value in enumerate(pair):
            if dtype_of(value) != dtype and not isinstance(value, List):
                pair[side] = self.run(side, partial(layers.cast, value, dtype))
        result = apply("select_input", X=pair, Mask=self._mask)
        result = _like(result, pair[1] if isinstance(pair[0], Number) else pair[0])
        result = result if tensors else as_number(result)
        for each in pair:
            _open_sizes_that_differ(result, each)
        return result


def _carry_over(new: dict[str, Any], old: dict[str, Any]) -> None:
    """Write what a pass ends with into the variables that the next begins with."""
    staged = []
    for path, variables in old.items():
        sources, targets = leaves(new[path]), leaves(variables)
        for source, target in zip(sources, targets):
            if isinstance(target, Variable) and source is not target:
                lossless = isinstance(source, _DATA) and (
                    np.can_cast(dtype_of(source), dtype_of(target), "same_kind")
                )
                if not lossless or len(sources) != len(targets):
                    raise TypeError(
                        f"{path} changes its dtype or structure from one pass of a loop to the "
                        "next; give it its final form before the loop"
                    )
                staged.append((_copied(_cast(as_tensor(source), dtype_of(target))), target))
    for source, target in staged:
        shape = target.shape
        _open_sizes_that_differ(apply("assign", X=source, out=target), shape)


def _copied(value: Any) -> Any:
    """Data in a variable of its own, which a loop can overwrite."""
    if not isinstance(value, _DATA):
        return value
    return _like(apply("assign", X=(value := as_tensor(value))), value)


def _like(variable: Any, model: Any) -> Any:
    if isinstance(model, Number | List):
        variable.__class__ = type(model)
    variable.desc.set_shape(model.shape)
    return variable


def _blank(value: Any) -> Any:
    if isinstance(value, List):
        return as_list([])
    if not isinstance(value, Variable):
        return value
    return _like(layers.fill_constant([1] * max(len(value.shape), 1), value.dtype, 0), value)


def _cast(variable: Any, dtype: np.dtype) -> Any:
    is_same = dtype_of(variable) == dtype or isinstance(variable, List)
    return variable if is_same else layers.cast(variable, dtype)


def _open_sizes_that_differ(variable: Any, other: Any) -> None:
    shape = getattr(other, "shape", other)
    is_static = isinstance(variable, Variable) and not isinstance(variable, VarBase)
    if is_static and isinstance(shape, list | tuple) and len(shape) == len(variable.shape):
        variable.desc.set_shape([a if a == b else -1 for a, b in zip(variable.shape, shape)])
