"""Loaders that take their data from a user's generator."""

import uuid
from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

from refluid.fluid.background import Channel, Prefetched, Reader, can_fork, in_processes
from refluid.fluid.data_feeder import DataFeeder
from refluid.fluid.framework import Variable, as_list, default_main_program, in_dygraph_mode
from refluid.fluid.reader.batches import Loader, as_tensors, as_variables, complete, for_places
from refluid.fluid.reader_decorators import batch, map_readers
from refluid.fluid.unique_name import generate
from refluid.ir import EnforceNotMet, EOFException, VarType
from refluid.ops.readers import SOURCES
from refluid.runtime.feeding import feed_value
from refluid.values import CPUPlace, Tensor

_STARTED: set["GeneratorLoader"] = set()  # a program may read from one that its user has dropped


class GeneratorLoader(Loader):
    """Keeps up to `capacity` batches ready, on a thread.

    Iterating gives a list of one feed for each place, or in imperative mode a list of variables.
    If it is not `iterable`, the program reads from it instead, between `start` and `reset`.
    """

    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        drop_last: bool = True,
    ) -> None:
        super().__init__()
        self._imperative = in_dygraph_mode()
        if not capacity:
            raise ValueError("a loader needs a capacity: how many batches it may keep ready")
        if not feed_list and not self._imperative:
            raise ValueError("a loader for a static program needs a feed_list of its variables")
        self._feed_list, self._capacity = list(feed_list or ()), capacity
        self._iterable = iterable or self._imperative
        self._return_list, self._drop_last = return_list, drop_last
        self._use_multiprocess = False
        self._reader: Reader | None = None
        self._running: Prefetched | None = None
        self._places = 1
        self._key = uuid.uuid4().hex
        if not self._iterable:
            self._attach()

    @property
    def iterable(self) -> bool:
        """Whether batches are taken by iterating, and not by the program."""
        return self._iterable

    @property
    def queue(self) -> Channel:
        """The batches that are ready."""
        return self._running.channel if self._running else Channel(self._capacity)

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> Self:
        """Take the data from a reader of single samples."""
        assert batch_size > 0, f"batch_size must be positive, not {batch_size}"
        if not self._imperative and not any(variable.lod_level for variable in self._feed_list):
            count = len(self._feed_list)  # as in Fluid, such samples may have further fields
            reader = map_readers(lambda sample: tuple(islice(sample, count)), reader)
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> Self:
        """Take the data from a reader of lists of samples."""
        if self._imperative:
            return self.set_batch_generator(map_readers(lambda rows: zip(*rows), reader), places)
        feeder = DataFeeder(self._feed_list, CPUPlace())
        feeds, names = map_readers(feeder.feed, reader), feeder.feed_names
        return self.set_batch_generator(map_readers(lambda f: map(f.get, names), feeds), places)

    def set_batch_generator(self, reader: Reader | None, places: Any = None) -> Self:
        """Take the data from a reader of batches: an array or LoDTensor for each variable."""
        if reader is not None and not callable(reader):
            raise TypeError(
                f"a reader is a function that returns an iterable, not a {type(reader).__name__}; "
                "pass the generator function without calling it"
            )
        self._reader = None if reader is None else map_readers(as_tensors, reader)
        self._places = len(as_list(places)) or 1
        return self

    def __iter__(self) -> Self:
        assert self.iterable, "this loader has iterable=False: call start() and run the program"
        batches = self._start()
        if self._imperative:
            self._items = map(as_variables, batches)
        else:
            names = None if self._return_list else [variable.name for variable in self._feed_list]
            self._items = for_places(batches, self._places, names, self._drop_last)
        return self

    def start(self) -> None:
        """Begin a pass. Each run of the program takes a batch, or raises EOFException."""
        assert not self.iterable, "start() is for a loader with iterable=False; loop over this one"
        self._start()
        _STARTED.add(self)

    def reset(self) -> None:
        """End the pass, so that `start` can begin another."""
        assert not self.iterable, "reset() is for a loader with iterable=False; loop over this one"
        self._stop()

    def next_batch(self) -> list[Tensor]:
        """What the `read` operator gives the program."""
        if self._running is None:
            raise EnforceNotMet("the loader has not been started; call its start() first")
        if (batch := next(self._running, None)) is None:
            _STARTED.discard(self)
            raise EOFException("the loader has no more data; call reset(), then start() again")
        batch = complete(batch, [variable.name for variable in self._feed_list])
        try:
            return [feed_value(v.name, x, v.ir) for v, x in zip(self._feed_list, batch)]
        except ValueError as error:
            raise EnforceNotMet(str(error)) from None

    def _attach(self) -> None:
        self._read_into(self._feed_list)

    def _read_into(self, variables: Sequence[Variable]) -> None:
        """Have the default program take these variables from this loader."""
        SOURCES[self._key] = self
        block = default_main_program().current_block()
        # Inference programs drop the operators that touch a variable of this type.
        reader = block.create_var(name=generate("create_py_reader"), type=VarType.READER)
        block.append_op("read", {"Reader": reader}, {"Out": variables}, {"source": self._key})

    def _start(self) -> Prefetched:
        reader = self._reader
        assert reader, "the loader has no data yet; call one of its set_*_generator methods"
        self._stop()
        forks = self._use_multiprocess and can_fork("use_multiprocess")
        source = (lambda: in_processes([reader], 1)) if forks else reader
        self._running = Prefetched(source, self._capacity)
        return self._running

    def _stop(self) -> None:
        _STARTED.discard(self)
        if self._running:
            self._running.stop()
        self._running = None

    _reset = _stop  # how scripts end a loop over an iterable loader early


class PyReader(GeneratorLoader):
    """A GeneratorLoader under its earlier names."""

    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
    ) -> None:
        super().__init__(feed_list, capacity, use_double_buffer, iterable, return_list)

    def decorate_sample_generator(
        self, sample_generator: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> None:
        """Take the data from a reader of single samples."""
        self.set_sample_generator(sample_generator, batch_size, drop_last, places)

    decorate_sample_list_generator = GeneratorLoader.set_sample_list_generator
    decorate_batch_generator = GeneratorLoader.set_batch_generator
