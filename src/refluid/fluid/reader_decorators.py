"""Readers made of other readers. A reader is a function that returns an iterable of samples."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from refluid.fluid.background import Channel, Prefetched, Reader, can_fork, in_processes, in_turns

__all__ = [
    "ComposeNotAligned",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def chunks(items: Iterable[Any], size: int, drop_last: bool = False) -> Iterator[list[Any]]:
    """Lists of `size` items in a row. The last may be shorter, unless it is dropped."""
    items = iter(items)
    while len(chunk := list(itertools.islice(items, size))) == size:
        yield chunk
    if chunk and not drop_last:
        yield chunk


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """A reader of lists of `batch_size` samples."""
    if int(batch_size) <= 0:
        raise ValueError(f"batch_size must be positive, not {batch_size}")
    return lambda: chunks(reader(), int(batch_size), drop_last or drop_last is None)


def cache(reader: Reader) -> Reader:
    """Read everything once, at this call, and give it from memory."""
    samples = tuple(reader())
    return lambda: (sample for sample in samples)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """A reader of `func` applied to one sample from each reader."""
    return lambda: (func(*samples) for samples in zip(*(reader() for reader in readers)))


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffle each run of `buf_size` samples, with Python's `random` module."""

    def shuffled() -> Iterator[Any]:
        for chunk in chunks(reader(), max(1, math.ceil(min(buf_size, 2**62)))):
            random.shuffle(chunk)
            yield from chunk

    return shuffled


def chain(*readers: Reader) -> Reader:
    """One reader after another."""
    return lambda: (sample for samples in [reader() for reader in readers] for sample in samples)


def compose(*readers: Reader, **kwargs: Any) -> Reader:
    """Join one sample from each reader into a flat tuple.

    Readers of different lengths are an error, unless `check_alignment=False` is passed.
    """
    aligned, ended = kwargs.get("check_alignment", True), object()

    def composed() -> Iterator[Any]:
        streams = [reader() for reader in readers]
        for count, parts in enumerate(itertools.zip_longest(*streams, fillvalue=ended)):
            if short := [index for index, part in enumerate(parts) if part is ended]:
                if not aligned:
                    return
                raise ComposeNotAligned(
                    f"reader {short[0]} ended after {count} samples, but another has more; "
                    "pass check_alignment=False to stop at the shortest"
                )
            yield sum((part if isinstance(part, tuple) else (part,) for part in parts), ())

    return composed


def buffered(reader: Reader, size: int) -> Reader:
    """Read up to `size` samples ahead, on a thread."""

    def ahead() -> Iterator[Any]:
        yield from Prefetched(reader, size)

    return ahead


def firstn(reader: Reader, n: int) -> Reader:
    """The first `n` samples, or all if `n` is negative. As in Fluid, one more is read."""
    return lambda: (
        sample for _, sample in itertools.takewhile(lambda x: x[0] != n, enumerate(reader()))
    )


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """Apply `mapper` to the samples on `process_num` threads. Their order is always kept."""
    if process_num < 1:
        raise ValueError(f"process_num must be positive, not {process_num}")

    def mapped() -> Iterator[Any]:
        jobs = Channel(0)

        def work() -> Iterable[None]:
            for sample, result in jobs:
                try:
                    result.push(mapper(sample))
                except BaseException as error:
                    result.close(error)
            return ()

        def submit(sample: Any) -> Channel:
            result = Channel(1)
            jobs.push((sample, result))
            return result

        for _ in range(process_num):
            Prefetched(work, 0)
        try:
            for result in Prefetched(map_readers(submit, reader), max(buffer_size, process_num)):
                yield next(result)
        finally:
            jobs.close()
            list(jobs)  # work that nobody waits for

    return mapped


def multiprocess_reader(
    readers: list[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """Run each reader in a process. With `use_pipe`, their samples come strictly in turn."""
    assert isinstance(readers, list) and readers, "readers must be a list of at least one reader"
    if not can_fork("multiprocess_reader"):
        return lambda: in_turns(readers)
    ahead = 1 if use_pipe else max(1, queue_size // len(readers))
    return lambda: in_processes(readers, ahead, in_turn=use_pipe)
