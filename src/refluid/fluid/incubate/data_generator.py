"""Scripts that turn raw lines into the lines of a slot file: a Dataset's pipe command."""

import sys
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from refluid.fluid.background import Reader
from refluid.fluid.reader_decorators import chunks

Sample = Sequence[tuple[str, Sequence[Any]]]


class DataGenerator:
    """Subclasses define `generate_sample`. A sample is a sequence of (slot name, values)."""

    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """How many samples `generate_batch` gets at a time."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Reader:
        """A function that yields the samples of one line."""
        raise NotImplementedError(f"{type(self).__name__} does not define generate_sample")

    def generate_batch(self, samples: list[Sample]) -> Reader:
        """A function that yields the samples to write for a batch; by default, the same."""
        return lambda: iter(samples)

    def run_from_stdin(self) -> None:
        """Write the samples of each line of standard input to standard output."""
        self._write(line.removeprefix("\ufeff").replace("\r\n", "\n") for line in sys.stdin)

    def run_from_memory(self) -> None:
        """Write the samples of `generate_sample(None)` to standard output."""
        self._write([None])

    def _write(self, lines: Iterable[str | None]) -> None:
        samples = (sample for line in lines for sample in self.generate_sample(line)())
        for batch in chunks((s for s in samples if s is not None), self.batch_size_):
            for sample in self.generate_batch(batch)():
                sys.stdout.write(self._gen_str(sample))

    def _gen_str(self, line: Sample) -> str:
        self._check(slots := list(line))
        return " ".join(str(x) for _, values in slots for x in (len(values), *values)) + "\n"

    def _check(self, sample: Sample) -> None:
        for name, values in sample:
            if not hasattr(values, "__len__") or not len(values):
                raise ValueError(
                    f"the slot {name!r} must be a list of at least one value, not {values!r:.60}; "
                    "pad an empty one"
                )


class MultiSlotStringDataGenerator(DataGenerator):
    """The values are strings, and are written as they are. One string is a value a character."""


class MultiSlotDataGenerator(DataGenerator):
    """The values are numbers, and every sample has the slots of the first."""

    _names: list[str] | None = None

    def _check(self, sample: Sample) -> None:
        super()._check(sample)
        names = [name for name, _ in sample]
        self._names = self._names or names
        if names != self._names:
            raise ValueError(f"a sample has the slots {names}, but the first had {self._names}")
        for name, values in sample:
            if not all(issubclass(kind, Real) for kind in set(map(type, values))):
                raise ValueError(f"the slot {name!r} must hold numbers, not {values!r:.60}")
