"""Slot files: one sample on each line; for each slot, how many values it has, then the values."""

import codecs
import gzip
import io
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import numpy as np

from refluid.distributed import messages, ranks
from refluid.fluid.reader_decorators import chunks
from refluid.ir import EnforceNotMet, need
from refluid.ops import size
from refluid.values import Array, Level, LoDTensor, dense, hold

_LINES_AT_ONCE = 2048
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NOT_PART_OF_AN_INTEGER = re.compile(r"(?<=\d)(\.0*)?(#.*|[,;])?\Z")


class Slot(NamedTuple):
    """What one slot feeds. One without a dtype is passed over."""

    name: str
    dtype: np.dtype | None = None
    shape: tuple[int, ...] | None = None  # None if it is a sequence


class Column(NamedTuple):
    """One slot's values for many samples."""

    values: Array
    samples: Level

    def select(self, samples: Array) -> "Column":
        level, items = self.samples.select(samples)
        return Column(self.values[items], level)

    def tensor(self, slot: Slot, dense_lod: bool) -> LoDTensor:
        """With `dense_lod`, a dense slot whose samples have a row for each value gets a LoD."""
        if slot.shape is None:
            return hold(dense(self.values[:, None], (self.samples,)))
        count, row, shape = self.samples.count, slot.shape[1:], (-1, *slot.shape[1:])
        if -1 in row:
            need(
                row.count(-1) == 1 and self.samples.longest * count == len(self.values),
                f"the samples of a batch differ in the size of {slot.name!r}; give it lod_level=1",
            )
            shape = (count, *row)
        rows = self.values.reshape(shape)
        is_sequence = dense_lod and count != len(rows) == len(self.values)
        return hold(dense(rows, (self.samples,) if is_sequence else ()))


def joined(parts: Sequence[Column]) -> Column:
    """The samples of several columns, one after another."""
    lengths = np.concatenate([part.samples.lengths for part in parts])
    return Column(np.concatenate([part.values for part in parts]), Level.from_lengths(lengths))


def dealt(column: Column | None, slot: Slot, shares: Sequence[Array]) -> Column:
    """Send each rank its share of a column's samples, and return those that this rank is sent."""
    column = column or Column(np.empty(0, slot.dtype), Level.from_lengths(np.empty(0, np.int64)))

    def exchanged(outgoing: list[Array]) -> Array:
        counts = ranks.meet("global_shuffle", [len(array) for array in outgoing])
        return messages.all_to_all(outgoing, [theirs[ranks.rank()] for theirs in counts])

    parts = [column.select(share) for share in shares]
    lengths = exchanged([part.samples.lengths.astype(np.int64) for part in parts])
    return Column(exchanged([part.values for part in parts]), Level.from_lengths(lengths))


def read_columns(path: str, command: str, slots: Sequence[Slot]) -> Iterator[list[Column]]:
    """A file's samples, some thousands at a time, after the shell command has filtered it."""
    source = path if command == "cat" else f"{path} (as {command!r} wrote it)"
    numbered = enumerate(map(str.split, _lines(path, command)), 1)
    for lines in chunks((line for line in numbered if line[1]), _LINES_AT_ONCE):
        try:
            columns = _parsed([words for _, words in lines], slots)
        except ValueError:
            for number, words in lines:
                need(
                    "\0" not in "".join(words),
                    f"{source}, line {number} has zero bytes, as UTF-16 without a byte-order mark "
                    "does; save the file as UTF-8 text",
                )
                try:
                    _parsed([words], slots)
                except ValueError as error:
                    raise EnforceNotMet(
                        f"{source}, line {number}: {error}\n  {' '.join(words)[:200]!r}\n"
                        "A line gives each slot's number of values and then the values, in the "
                        "order of set_use_var"
                    ) from None
            raise
        yield columns


def _lines(path: str, command: str) -> Iterator[str]:
    with ExitStack() as stack:
        try:
            file: Any = stack.enter_context(
                (gzip.open if path.endswith(".gz") else open)(path, "rb")
            )
            if command != "cat":
                file = _piped(file, command, path, stack)
            encoding = "utf-16" if file.peek(2).startswith(_UTF16_MARKS) else "utf-8-sig"
            yield from stack.enter_context(io.TextIOWrapper(file, encoding, "replace"))
        except (OSError, EOFError, zlib.error) as error:
            raise EnforceNotMet(f"cannot read the data file {path}: {error}") from None


def _piped(file: IO[bytes], command: str, path: str, stack: ExitStack) -> IO[bytes] | None:
    """The command's output. The file is its standard input, so no shell sees the file's name."""
    if isinstance(file, gzip.GzipFile):
        packed, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(packed, file)
        file.seek(0)
    shell = None if sys.platform == "win32" else shutil.which("bash")  # None is the system's own
    process = subprocess.Popen(
        command, shell=True, executable=shell, stdin=file, stdout=subprocess.PIPE
    )

    def finish(left_early: Any, *_: Any) -> None:
        if left_early:
            process.kill()
        if process.wait() and not left_early:
            is_utf16 = file.seekable() and not file.seek(0) and file.read(2) in _UTF16_MARKS
            raise EnforceNotMet(
                f"the pipe command {command!r} ended with the status {process.returncode} on {path}"
                + ("; that file is in UTF-16, so try saving it as UTF-8" if is_utf16 else "")
            )

    stack.push(finish)
    return process.stdout


def _parsed(lines: list[list[str]], slots: Sequence[Slot]) -> list[Column]:
    """Walks all the lines together, one slot at a time. What follows the last slot is ignored."""
    spans = Level.from_lengths(list(map(len, lines)))
    words = np.fromiter(itertools.chain.from_iterable(lines), object, spans.total)
    at, ends, columns = spans.starts, spans.ends, []
    for slot in slots:
        name = f"the slot {slot.name!r}"
        counts = _counts(words, at, ends, name)
        if slot.dtype is not None:
            width = abs(size(slot.shape[1:]) if slot.shape and -1 not in slot.shape[1:] else 1)
            if (counts % width).any():
                raise ValueError(f"{name} has {counts[0]} values, but its shape needs {width}")
            samples = Level.from_lengths(counts)
            values = words[(at + 1).repeat(counts) + samples.positions]
            columns.append(Column(_numbers(values, slot.dtype, name), samples))
        at = at + 1 + counts
    return columns


def _counts(words: Array, at: Array, ends: Array, name: str) -> Array:
    if (at >= ends).any():
        raise ValueError(f"the line ends before {name}")
    counts = _numbers(words[at], np.dtype(np.int64), f"the count of {name}")
    if (counts < 1).any():
        raise ValueError(f"{name} has the count {counts[0]}; pad it to at least one value")
    if (counts >= ends - at).any():
        raise ValueError(
            f"{name} has the count {counts[0]}, but {ends[0] - at[0] - 1} values follow"
        )
    return counts


@np.errstate(over="raise")
def _numbers(words: Iterable[str], dtype: np.dtype, name: str) -> Array:
    try:
        if dtype.kind == "f":
            return np.fromiter(map(float, words), dtype)
        try:
            return np.fromiter(map(int, words), dtype)
        except (OverflowError, ValueError):
            return np.fromiter(map(_integer, words), dtype)
    except (ValueError, ArithmeticError) as error:
        kind = f"numbers that fit {dtype}" if dtype.kind == "f" else "integers of 64 bits"
        raise ValueError(f"{name} takes {kind} ({error!s:.100})") from None


def _integer(word: str) -> int:
    """Also reads `1.0`, `1#note`, and ids of 2**63 or more, which wrap round."""
    number = int(_NOT_PART_OF_AN_INTEGER.sub("", word))
    return number - 2**64 if 2**63 <= number < 2**64 else number
