"""Turning a list of samples into the tensors that a program takes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from refluid.fluid.background import Reader
from refluid.fluid.framework import Program, Variable, default_main_program, in_dygraph_mode
from refluid.fluid.places import cpu_places
from refluid.fluid.reader_decorators import chunks
from refluid.ir import to_dtype
from refluid.values import Array, Level, LoDTensor, Place, dense, hold


class DataFeeder:
    """Makes feeds from samples that have one field for each variable of `feed_list`."""

    def __init__(
        self, feed_list: Iterable[Variable | str], place: Place, program: Program | None = None
    ) -> None:
        block = (program or default_main_program()).global_block()
        variables = [block.var(each) if isinstance(each, str) else each for each in feed_list]
        for variable in variables:
            if not isinstance(variable, Variable):
                raise TypeError(
                    f"each item of feed_list must be a Variable, not a {type(variable).__name__}"
                )
        self.place = place
        self.feed_names = [variable.name for variable in variables]
        self.feed_dtypes = [variable.dtype for variable in variables]
        self.feed_shapes = [variable.shape for variable in variables]
        self.feed_lod_level = [variable.lod_level for variable in variables]

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, LoDTensor]:
        """One batch, by name. A field with a LoD is a list, nested once for each level."""
        names = self.feed_names
        fields = zip(self.feed_lod_level, self.feed_shapes, self.feed_dtypes, names)
        converters = [DataToLoDTensorConverter(self.place, *field) for field in fields]
        for sample in iterable:
            assert len(sample) == len(names), (
                f"a sample has {len(sample)} fields, but feed_list has {len(names)}: {names}"
            )
            for converter, value in zip(converters, sample):
                converter.feed(value)
        return {name: converter.done() for name, converter in zip(names, converters)}

    def feed_parallel(
        self, iterable: Collection[Any], num_places: int | None = None
    ) -> Iterator[dict[str, LoDTensor]]:
        """One feed for each place, from as many batches."""
        if len(iterable) != (count := len(cpu_places(num_places))):
            raise ValueError(f"{len(iterable)} batches are given for {count} places; give one each")
        yield from map(self.feed, iterable)

    def decorate_reader(
        self,
        reader: Reader,
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Reader:
        """A reader of feeds from one of batches; with `multi_devices`, of a feed for each place."""

        def feeds() -> Iterator[Any]:
            if not multi_devices:
                yield from (self.feed(samples) for samples in reader())
                return
            for batches in chunks(reader(), len(cpu_places(num_places)), drop_last):
                yield list(self.feed_parallel(batches, num_places))

        return feeds


class DataToLoDTensorConverter:
    """Gathers one field of some samples into a tensor."""

    def __init__(
        self, place: Place, lod_level: int, shape: Sequence[int], dtype: Any, name: str = "a field"
    ) -> None:
        self.lod_level, self.shape, self.dtype = lod_level, shape, to_dtype(dtype)
        self._name = name
        self._reset()

    def feed(self, data: Any) -> None:
        """Add one sample's value. Its lists are read now, since a reader may fill them again."""
        rows = [data]
        try:
            for lengths in self.lod:
                lengths += map(len, rows)
                rows = [row for sequence in rows for row in sequence]
        except TypeError as error:
            raise self._explained(error) from None
        self.data += rows

    def done(self) -> LoDTensor:
        """The tensor of all that was fed since the last call."""
        lod, shape = tuple(map(Level.from_lengths, self.lod)), self.shape
        try:
            array = _stacked(self.data, self.dtype)
            if shape and list(shape).count(-1) < 2 and array.ndim != len(shape):
                array = array.reshape(shape)
            if lod and len(array) != lod[-1].total:
                raise ValueError(f"they make {len(array)} rows, but hold {lod[-1].total} items")
        except (TypeError, ValueError, OverflowError) as error:
            raise self._explained(error) from None
        self._reset()
        return hold(dense(array, lod))

    def _reset(self) -> None:
        self.data: list[Any] = []
        self.lod: list[list[int]] = [[] for _ in range(self.lod_level)]

    def _explained(self, error: Exception) -> Exception:
        return type(error)(
            f"the samples do not fit {self._name!r}, which is declared as {self.dtype}"
            f"{list(self.shape)} with lod_level={self.lod_level}: {error}\n"
            "Samples must agree in shape, unless lod_level says that their lengths vary"
        )


def _stacked(rows: list[Any], dtype: np.dtype) -> Array:
    try:
        return np.array(rows, dtype)
    except ValueError:
        if any(np.size(row) != 1 for row in rows):
            raise
    return np.array([np.ravel(row)[0] for row in rows], dtype)  # numbers among arrays of one


def convert_dtype(dtype: Any) -> str:
    """NumPy's name for a dtype."""
    return to_dtype(dtype).name


def check_type(
    input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = ""
) -> None:
    """Refuse an argument of another class, in a static program."""
    if not in_dygraph_mode() and not isinstance(input, expected_type):
        kinds = expected_type if isinstance(expected_type, tuple) else (expected_type,)
        raise TypeError(
            f"{op_name}: {input_name} must be a {' or '.join(kind.__name__ for kind in kinds)}, "
            f"not a {type(input).__name__}. {extra_message}".rstrip()
        )


def check_dtype(
    input_dtype: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Refuse a dtype that is not among those named, in a static program."""
    if not in_dygraph_mode() and (found := convert_dtype(input_dtype)) not in expected_dtype:
        raise TypeError(
            f"{op_name}: {input_name} holds {found}, but must hold one of {expected_dtype}. "
            f"{extra_message}".rstrip()
        )


def check_variable_and_dtype(
    input: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Refuse anything but a variable with one of the dtypes named."""
    check_type(input, input_name, Variable, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
