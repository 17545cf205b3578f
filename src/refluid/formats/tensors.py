"""Tensors as bytes. A separate file holds one stream; a combined file holds several in a row."""

import io
import math
import struct
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np

from refluid.formats.blocks import RowBlocks, SomeRows, keep_rows, row_blocks
from refluid.formats.damage import HEAD_BYTES, TENSORS, DamagedFile, explain, in_context
from refluid.formats.limits import MAX_LOD_LEVELS, MAX_RANK
from refluid.formats.paddle2 import known_type
from refluid.formats.schema import new_message, parse_message
from refluid.ir import EnforceNotMet, VarDesc, VarType, dtype_code, to_dtype
from refluid.values import Array, SparseRows, Spec, Tensor, checked_lod, dense

_MAX_DESCRIPTION_BYTES = 11 * (MAX_RANK + 1)  # a key and a ten-byte number for each field


def read_tensors(
    file: IO[bytes], source: str, variables: Sequence[VarDesc], combined: bool = False
) -> list[Tensor]:
    """One tensor for each variable, whose kind says what sort of stream comes next.

    A combined file has no index, so it must end where the last of them does.
    """
    stream = _Stream(file)
    tensors: list[Tensor] = []
    for var in variables:
        if combined and tensors and not stream.remaining:
            raise DamagedFile(
                f"{source} ends after {len(tensors)} of {len(variables)} tensors, before "
                f"{var.name!r}. It is cut short, or was saved from other variables than these"
            )
        try:
            sparse = var.kind == VarType.SELECTED_ROWS
            tensors.append(stream.selected_rows() if sparse else stream.lod_tensor(var))
        except (ValueError, EnforceNotMet) as error:
            file.seek(0)
            cause = in_context(f"in {var.name!r}", error)
            raise DamagedFile(explain(source, TENSORS, file.read(HEAD_BYTES), cause)) from None
    if combined and stream.remaining:
        raise DamagedFile(
            f"{source} has {stream.remaining:,} bytes left after its {len(tensors)} tensors. A "
            "combined file must be loaded into exactly the variables that were saved in it"
        )
    return tensors


def read_unnamed(file: IO[bytes], source: str) -> list[Tensor]:
    """All the dense tensors of a file for which there is no program."""
    stream, tensors = _Stream(file), []
    try:
        while stream.remaining:
            tensors.append(stream.lod_tensor(VarDesc("")))
    except (ValueError, EnforceNotMet) as error:
        file.seek(0)
        raise DamagedFile(explain(source, TENSORS, file.read(HEAD_BYTES), error)) from None
    return tensors


def write_tensors(file: IO[bytes], tensors: Iterable[Tensor]) -> None:
    """Write one stream for each tensor."""
    for tensor in tensors:
        if isinstance(sparse := tensor.data, SparseRows):
            file.write(struct.pack("<IQ", 0, len(sparse.rows)))
            _write_array(file, sparse.rows.astype(np.int64))
            file.write(struct.pack("<q", sparse.height))
            _write_values(file, sparse.values)
        else:
            file.write(struct.pack("<IQ", 0, len(tensor.spec.lod)))
            for level in tensor.spec.lod:
                file.write(struct.pack("<Q", level.offsets.nbytes))
                _write_array(file, level.offsets)
            _write_values(file, tensor.data)


def _write_values(file: IO[bytes], array: Array | RowBlocks) -> None:
    message = new_message("Tensor", data_type=int(dtype_code(array.dtype)), dims=array.shape)
    description = message.SerializeToString()
    file.write(struct.pack("<Ii", 0, len(description)) + description)
    for block in array.blocks() if isinstance(array, RowBlocks) else [array]:
        _write_array(file, block)


def _write_array(file: IO[bytes], array: Array) -> None:
    file.write(_bytes_of(np.ascontiguousarray(array, array.dtype.newbyteorder("<"))))


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class _Stream:
    """Reads from a file, and allocates nothing for which the file lacks the bytes."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.remaining = file.seek(0, io.SEEK_END)
        file.seek(0)

    def lod_tensor(self, var: VarDesc) -> Tensor:
        self._version()
        depth = self._number("u8", "the header")
        if depth > MAX_LOD_LEVELS:
            raise ValueError(f"{depth:,} LoD levels are declared; the limit is {MAX_LOD_LEVELS}")
        levels = [self._offsets() for _ in range(depth)]
        values = self._values(var if isinstance(var, SomeRows) else None)
        return dense(values, checked_lod(levels, len(values)))

    def selected_rows(self) -> Tensor:
        self._version()
        rows = self._array("i8", [self._number("u8", "the header")], "the list of rows")
        height, values = self._number("i8", "the height"), self._values()
        if len(rows) != len(values):
            raise ValueError(f"{len(rows)} row numbers stand for {len(values)} rows of values")
        if height < 0 or not ((rows >= 0) & (rows < height)).all():
            raise ValueError(f"a row number is outside the height of {height}")
        return SparseRows(rows, values, height).tensor()

    def _version(self) -> None:
        if version := self._number("u4", "the header"):
            raise ValueError(f"the version is {version}, where Fluid writes 0")

    def _offsets(self) -> Array:
        size = self._number("u8", "the LoD")
        offsets = self._array("i8", [size // 8], "the LoD")
        if size % 8 or (offsets < 0).any():
            raise ValueError(f"a LoD level of {size} bytes is not a list of offsets")
        return offsets

    def _values(self, part: SomeRows | None = None) -> Array:
        self._version()
        size = self._number("u4", "the header")
        if size > _MAX_DESCRIPTION_BYTES:
            raise ValueError(f"a description of {size:,} bytes passes the rank limit of {MAX_RANK}")
        description = parse_message("Tensor", self._array("u1", [size], "the header").tobytes())
        dtype, shape = to_dtype(known_type(description.data_type)), list(description.dims) or [1]
        if len(shape) > MAX_RANK or min(shape) < 0:
            raise ValueError(f"the shape {shape} is negative, or above the rank limit {MAX_RANK}")
        what = f"the data of {dtype}{shape}"
        if part:
            if shape != (declared := [part.height, *part.shape[1:]]):
                raise ValueError(f"the table is {shape}, but the program declares {declared}")
            table = Spec(tuple(shape), dtype)
            blocks = (self._array(dtype, [len(ids), *shape[1:]], what) for ids in row_blocks(table))
            return keep_rows(blocks, part.rows, table)
        values = self._array(dtype, shape, what)
        return values.view(np.uint8) != 0 if dtype.kind == "b" else values

    def _number(self, dtype: str, what: str) -> int:
        return self._array(dtype, [1], what).item()

    def _array(self, dtype: Any, shape: list[int], what: str) -> Array:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size > self.remaining:
            raise ValueError(f"{what} takes {size:,} bytes, but only {self.remaining:,} remain")
        array = np.empty(shape, dtype.newbyteorder("<"))
        if self._file.readinto(_bytes_of(array)) != size:
            raise ValueError("the file shrank while it was being read")
        self.remaining -= size
        return array.astype(dtype, copy=False).view(dtype)
