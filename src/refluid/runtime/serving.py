"""A saved model as a function, for those who have one and no wish to learn Fluid."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from refluid.compiler.pipeline import checked_precision
from refluid.formats.folder import StrPath
from refluid.formats.variables import STORED_KINDS
from refluid.ir import DtypeError, EnforceNotMet, VarDesc
from refluid.ops import Context
from refluid.runtime.model import SavedModel
from refluid.runtime.plan import plan_for
from refluid.values import Array, Level, Tensor, dense


class Model:
    """Call it with its inputs, by name or in order. Threads may share it, and it can be pickled.

    An input is an array, or a list of sequences if it has a LoD: `model(words=[[3, 9, 4], [7]])`.
    One output is returned bare, and several as a dict by name. An output with a LoD is a list with
    one array for each sequence.
    """

    _precision: str | None = None  # for a pickle that has none

    def __init__(self, saved: SavedModel, precision: str | None = None) -> None:
        self._precision = precision and checked_precision(precision, "precision")
        saved.switch_to_test()
        self.inputs, self.outputs = tuple(saved.feeds), tuple(saved.fetches)
        self._program, self._context = saved.program, Context()
        self._variables = saved.program.blocks[0].vars
        saved.serve_from(self._context.scope)

    def __call__(self, /, *in_order: Any, **by_name: Any) -> Any:
        given = dict(zip(self.inputs, in_order)) | by_name
        if given.keys() != set(self.inputs) or len(in_order) + len(by_name) != len(given):
            raise TypeError(
                f"the model takes the inputs {list(self.inputs)}, but was given "
                f"{len(in_order)} in order and {list(by_name)} by name"
            )
        feeds = {name: _input(self._variables[name], given[name]) for name in self.inputs}
        plan = plan_for(self._program, self.inputs, self.outputs, precision=self._precision)
        results = list(map(_output, self.outputs, plan.run(feeds, self._context)))
        return results[0] if len(results) == 1 else dict(zip(self.outputs, results))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name!r}: {describe(self._variables[name])}" for name in names)
            for names in (self.inputs, self.outputs)
        )
        return f"<Model ({inputs}) -> ({outputs})>"


def load(
    path: StrPath, *, outputs: Iterable[str] | None = None, precision: str | None = None
) -> Model:
    """Load an inference model from its folder, its program file or its prefix.

    `outputs` names any of its variables, such as a hidden layer, to give instead of its own.
    With the precision "int8" its products run in 8 bits, which is faster and less exact.
    """
    return Model(SavedModel.find(path, outputs), precision)


def describe(var: VarDesc) -> str:
    """A variable's type, such as `int64[?, 1] in sequences`."""
    if var.kind not in STORED_KINDS:
        return var.kind.name.lower()
    sizes = ", ".join("?" if size < 0 else str(size) for size in var.shape)
    nesting = " of sequences" * (var.lod_level - 1)
    return f"{var.dtype}[{sizes}]" + (f" in sequences{nesting}" if var.lod_level else "")


def _input(var: VarDesc, value: Any) -> Tensor:
    try:
        if not var.lod_level:
            return dense(_rows(var, value))
        items, lod = _listed(value), []
        for _ in range(var.lod_level - 1):
            groups = list(map(_listed, items))
            lod.append(Level.from_lengths(list(map(len, groups))))
            items = [item for group in groups for item in group]
        sequences = [_rows(var, _listed(item)) for item in items]
        lod.append(Level.from_lengths(list(map(len, sequences))))
        filled = [rows for rows in sequences if len(rows)]
        return dense(np.concatenate(filled) if filled else _rows(var, []), tuple(lod))
    except (DtypeError, ValueError) as error:
        kind = DtypeError if isinstance(error, DtypeError) else ValueError
        raise kind(f"the input {var.name!r} takes {describe(var)}: {error}") from None


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        return value
    if isinstance(value, str | bytes | np.ndarray) or not isinstance(value, Iterable):
        raise DtypeError(f"{value!r:.40} is not a list; give a batch, such as [[3, 9, 4], [7]]")
    return list(value)


def _rows(var: VarDesc, value: Any) -> Array:
    """The value in the declared dtype, with the declared trailing axes of size 1."""
    array, row = np.atleast_1d(value), var.shape[1:]
    if array.shape == (0,):
        return np.empty((0, *(max(size, 0) for size in row)), var.dtype)
    if array.dtype.kind not in ("biuf" if var.dtype.kind == "f" else "biu"):
        raise DtypeError(f"it cannot hold values of the type {array.dtype}")
    converted = np.ascontiguousarray(array, var.dtype)
    if var.dtype.kind != "f" and converted is not array and (converted != array).any():
        raise ValueError(f"some of the values are too large for {var.dtype}")
    if set(var.shape[array.ndim :]) == {1}:
        converted = converted.reshape(array.shape + var.shape[array.ndim :])
    sizes = converted.shape[1:]
    # `layers.data` promises no shape, and old models declare theirs loosely.
    fits = len(sizes) == len(row) and all(size in (-1, given) for size, given in zip(row, sizes))
    if var.need_check_feed and not fits:
        raise ValueError(f"the shape {list(array.shape)} does not fit")
    return converted


def _output(name: str, tensor: Tensor | None) -> Any:
    if tensor is None or not isinstance(tensor.data, np.ndarray):
        raise EnforceNotMet(f"the model gave no dense tensor for its output {name!r}")
    items: Any = tensor.data
    for level in reversed(tensor.spec.lod):
        items = [items[start:end] for start, end in pairwise(level.offsets.tolist())]
    return items
