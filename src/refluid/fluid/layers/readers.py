"""The earliest way to feed a program from a thread. `DataLoader` replaced it."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Program, Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.reader.generators import PyReader

__all__ = ["create_py_reader_by_data", "double_buffer", "py_reader", "read_file"]


class _FileReader(PyReader):
    """A loader whose variables are made later, by `read_file`."""

    decorate_paddle_reader = PyReader.decorate_sample_list_generator
    decorate_tensor_provider = PyReader.decorate_batch_generator

    def _attach(self) -> None:
        """Left to `read_file`."""


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """A loader of batches whose fields have these shapes and dtypes, for `read_file`."""
    lod_levels = lod_levels or [0] * len(shapes)
    if not len(shapes) == len(dtypes) == len(lod_levels):
        raise ValueError(
            f"py_reader has {len(shapes)} shapes, {len(dtypes)} dtypes and {len(lod_levels)} "
            "lod_levels; give one of each for every field"
        )
    block = Program().global_block()
    fields = [
        Variable(block, name=f"field {index}", shape=shape, dtype=dtype, lod_level=lod_level)
        for index, (shape, dtype, lod_level) in enumerate(zip(shapes, dtypes, lod_levels))
    ]
    return create_py_reader_by_data(capacity, fields)


def create_py_reader_by_data(
    capacity: int,
    feed_list: Sequence[Variable],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """A loader of batches whose fields are declared like these variables, for `read_file`."""
    return _FileReader(feed_list, capacity, iterable=False)


def double_buffer(reader: PyReader, place: Any = None, name: str | None = None) -> PyReader:
    """The same loader: it already reads ahead."""
    return reader


def read_file(reader: PyReader) -> Any:
    """The variables that take a loader's next batch in each run: one alone, or a list."""
    helper, variables = LayerHelper("read_file"), []
    for field in reader._feed_list:
        variable = helper.create_variable_for_type_inference(field.dtype, stop_gradient=True)
        variable.desc.set_shape(field.shape)
        variable.desc.set_lod_level(field.lod_level)
        variables.append(variable)
    reader._read_into(variables)
    return variables[0] if len(variables) == 1 else variables
