"""DataLoader: the way to every kind of loader."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from refluid.fluid.background import Prefetched, can_fork, in_processes
from refluid.fluid.dataloader import BatchSampler, Dataset, default_collate_fn
from refluid.fluid.dataset import DatasetBase
from refluid.fluid.framework import Variable, as_list, in_dygraph_mode
from refluid.fluid.reader.batches import Loader, as_tensors, as_variables, for_places
from refluid.fluid.reader.generators import GeneratorLoader
from refluid.fluid.reader_decorators import chunks

_BATCHES_PER_WORKER = 2**14


class DataLoader:
    """Batches of an indexed dataset, made on a thread or in `num_workers` processes.

    The static methods make loaders for other sources.
    """

    def __init__(
        self,
        dataset: Dataset,
        feed_list: Sequence[Variable] | None = None,
        places: Any = None,
        return_list: bool = False,
        batch_sampler: BatchSampler | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
    ) -> None:
        assert feed_list or return_list or in_dygraph_mode(), "give a feed_list or return_list=True"
        assert num_workers >= 0 and timeout >= 0, "num_workers and timeout cannot be negative"
        if batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        else:
            assert (batch_size, shuffle, drop_last) == (1, False, False), (
                "a batch_sampler decides batch_size, shuffle and drop_last; leave them out"
            )
        num_workers = num_workers if num_workers and can_fork("num_workers") else 0
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.feed_list, self.places, self.return_list = feed_list, as_list(places), return_list
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __call__(self) -> Loader:
        return self.__iter__()

    def __iter__(self) -> Loader:
        places = len(self.places) or 1
        batches: Iterator[Any]
        if self.num_workers:
            batches = self._from_workers()
        else:
            batches = Prefetched(lambda: map(self._load, self.batch_sampler), 2 * places)
        if in_dygraph_mode():
            return _Pass(map(as_variables, batches), self)
        if self.return_list and self.num_workers and places == 1:
            return _Pass(batches, self)  # only here does Fluid leave out the list of places
        names = None if self.return_list else [variable.name for variable in self.feed_list or ()]
        return _Pass(for_places(batches, places, names, drop_last=True), self)

    def _load(self, indices: list[int]) -> Any:
        collate = self.collate_fn or default_collate_fn
        return as_tensors(collate([self.dataset[index] for index in indices]))

    def _from_workers(self) -> Iterator[Any]:
        """Workers inherit their indices, so an endless sampler gets new workers now and then."""
        count, random_state = self.num_workers, np.random.get_state()
        spans = chunks(self.batch_sampler, _BATCHES_PER_WORKER * count)

        def load(span: list[list[int]]) -> Iterator[Any]:
            readers = [partial(self._work, n, span[n::count], random_state) for n in range(count)]
            return in_processes(readers, 2, timeout=self.timeout or None)

        first = list(islice(spans, 1))  # the sampler shuffles as the pass begins
        return (batch for span in chain(first, spans) for batch in load(span))

    def _work(self, worker: int, batches: list[list[int]], random_state: Any) -> Iterator[Any]:
        np.random.set_state(random_state)  # Fluid forked its workers before the shuffle
        if self.worker_init_fn:
            self.worker_init_fn(worker)
        return map(self._load, batches)

    @staticmethod
    def from_dataset(dataset: DatasetBase, places: Any, drop_last: bool = True) -> Loader:
        """A loader for slot files. `drop_last` drops a round that lacks a batch or a sample."""
        return DatasetLoader(dataset, places, drop_last)

    @staticmethod
    def from_generator(
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """A loader for a generator, which one of its `set_*_generator` methods then gives it."""
        loader = GeneratorLoader(
            feed_list, capacity, use_double_buffer, iterable, return_list, drop_last
        )
        loader._use_multiprocess = use_multiprocess and loader._imperative
        return loader


class _Pass(Loader):
    """One pass over a DataLoader, which has its length."""

    def __init__(self, items: Iterator[Any], loader: DataLoader) -> None:
        super().__init__(items)
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)


class DatasetLoader(Loader):
    """Gives lists of one feed for each place, from a dataset of slot files."""

    def __init__(self, dataset: DatasetBase, places: Any, drop_last: bool) -> None:
        assert isinstance(dataset, DatasetBase), "pass a dataset from fluid.DatasetFactory"
        super().__init__()
        self._dataset, self._places, self._drop_last = dataset, len(as_list(places)), drop_last

    def __iter__(self) -> Self:
        self._items = Prefetched(partial(_rounds, self._dataset, self._places, self._drop_last), 8)
        return self


def _rounds(dataset: DatasetBase, places: int, drop_last: bool) -> Iterator[list[Any]]:
    """A feed from each stream. The first ones stand in for those that have ended."""
    streams = dataset._streams(places, drop_last)
    while streams:
        feeds: list[Any] = []
        while streams and len(feeds) < places:
            for stream in list(streams):
                if len(feeds) == places:
                    break
                if feed := next(stream, None):
                    feeds.append(feed)
                else:
                    streams.remove(stream)
        if len(feeds) >= (places if drop_last else 1):
            yield feeds
