"""`variable[...] = value` in imperative mode, built from operators so that it has a gradient."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.fluid.framework.indexing import OutOfRange
from refluid.ir import need
from refluid.ops import apply
from refluid.ops.tracing import process_tracer
from refluid.runtime.eager import Eager, EagerTracer
from refluid.values import Array


def assign_items(target: Any, item: Any, value: Any, constant: Callable[[Array], Any]) -> None:
    """Write into a variable. For a parameter or another leaf, this is a partial `set_value`.

    `constant` makes a variable of an array.
    """
    tracer, meta, spec = process_tracer(), target.autograd, target.tensor.spec
    assert isinstance(tracer, EagerTracer), "x[...] = value works only inside fluid.dygraph.guard()"
    if not isinstance(value, Eager):
        value = constant(np.array(value, spec.dtype))
    is_leaf = target.persistable or (meta.node is None and not meta.stop_gradient)
    need(
        not (is_leaf and tracer.recording and not value.stop_gradient),
        f"{target.name!r} is a parameter or an input of the graph, so no gradient could pass "
        f"through it to {value.name!r}; assign value.detach(), or assign into layers.assign(x)",
    )
    positions, sources = _pair_elements(target, item, value.shape)
    if not positions.size:
        return

    value = value if value.dtype == target.dtype else value.astype(target.dtype)
    updates = apply("gather", X=_column(value), Index=constant(sources))
    written = apply("scatter", X=_column(target), Ids=constant(positions), Updates=updates)
    target.frozen &= is_leaf  # a buffer from layers.zeros passes on the gradient of what fills it
    apply("assign", out=target, X=apply("reshape2", X=written, shape=target.shape))
    target.write(target.tensor._replace(spec=spec))  # reshaping drops a LoD
    if is_leaf or not tracer.recording:
        target.autograd = meta


def _column(variable: Any) -> Any:
    return apply("reshape2", X=variable, shape=[-1, 1])


def _pair_elements(target: Any, item: Any, value_shape: list[int]) -> tuple[Array, Array]:
    """The flat position of each element to write, once each, and that of its new value."""
    subscripts = tuple(map(_subscript, item if isinstance(item, tuple) else [item]))
    try:
        positions = np.asarray(_flat_positions(target.shape)[subscripts])
    except IndexError as error:
        raise OutOfRange(f"cannot assign into {target.name!r}: {error}") from None
    sources = np.empty(positions.shape, np.int64)
    try:
        sources[...] = _flat_positions(value_shape)
    except ValueError:
        raise ValueError(
            f"a value of shape {value_shape} does not broadcast to the selected part of "
            f"{target.name!r}, of shape {list(positions.shape)}"
        ) from None
    # Where an index array repeats a position, the last value wins.
    positions, last = np.unique(positions.ravel()[::-1], return_index=True)
    return positions, sources.ravel()[::-1][last]


def _flat_positions(shape: list[int]) -> Array:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape)


def _subscript(subscript: Any) -> Any:
    """As in reading, a variable of one integer stands for that integer."""
    if not isinstance(subscript, Eager):
        return subscript
    array = np.asarray(subscript)
    return array.item() if array.shape == (1,) and array.dtype.kind in "iu" else array
