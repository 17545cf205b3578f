"""Arrays and gradients on their way between ranks. Every rank must make the same calls."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refluid.distributed import messages, ranks
from refluid.ir import need
from refluid.ops.gradients import ABSENT
from refluid.values import Array, SparseRows, Tensor, dense

# Below the size up to which the allocator keeps freed memory (backends/cpu/allocator.py), so that
# each step's buckets take the pages of the last, unless something still holds those gradients.
BUCKET_BYTES = 24 << 20
REDUCTIONS = ("sum", "prod", "max", "min")

traffic: Counter[str] = Counter()
"""The bytes of gradients that this rank has handed to MPI, as "dense" and as "rows"."""


def all_reduce(x: Array, reduction: str = "sum") -> Array:
    """The sum, product, maximum or minimum of the ranks' arrays."""
    ranks.meet(f"the {reduction} of {_described(x)}")
    total = np.array(x, _reduced_as(x.dtype), order="C")
    messages.reduce(total, reduction)
    return total.astype(x.dtype, copy=False)


def broadcast(x: Array, root: int = 0) -> Array:
    """A copy of one rank's array."""
    need(0 <= root < ranks.count(), f"root is {root}, but the job has {ranks.count()} ranks")
    ranks.meet(f"the broadcast of rank {root}'s {_described(x)}")
    copy = np.array(x, order="C")
    messages.broadcast(copy, root)
    return copy


def broadcast_named(arrays: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """On every rank but 0, the arrays that rank 0 has, one by one. Rank 0 gets nothing."""
    layout = {name: (x.shape, x.dtype) for name, x in arrays.items()}
    for name, (shape, dtype) in ranks.meet("the copying of rank 0's state", layout)[0].items():
        if ranks.rank():
            yield name, broadcast(np.empty(shape, dtype))
        else:
            broadcast(arrays[name])


def all_gather(x: Array) -> Array:
    """The ranks' arrays, end to end."""
    ranks.meet(f"the gathering of {_described(x)}")
    return _joined(x, [len(x)] * ranks.count())


def reduce_scatter(x: Array) -> Array:
    """This rank's equal share of the rows of the sum of the ranks' arrays."""
    ranks.meet(f"the scattering of {_described(x)}")
    shares = np.split(np.ascontiguousarray(x), ranks.count())
    terms = messages.all_to_all(shares, [len(shares[0])] * ranks.count())
    total = terms.reshape(ranks.count(), *shares[0].shape).sum(0, _reduced_as(x.dtype))
    return total.astype(x.dtype, copy=False)


class _Offer(NamedTuple):
    """What one rank has of one gradient."""

    shape: tuple[int, ...]
    dtype: str
    rows: int | None  # None if it is dense


def sum_gradients(gradients: Sequence[Tensor], scale: float = 1.0) -> list[Tensor]:
    """Each gradient added up over the ranks, times `scale`. It is sparse if it is on all of them.

    A rank whose batch did not use a parameter gives ABSENT, which counts as zeros.
    """
    parts = [part_of(gradient) for gradient in gradients]
    notes = ranks.meet(f"the sum of {len(parts)} gradients", [note_on(part) for part in parts])
    return sum_parts(parts, notes, scale)


def sum_parts(parts: Sequence[Any], notes: Sequence[Any], scale: float) -> list[Tensor]:
    """The same, once the ranks have met and given a note on each of their parts."""
    totals, in_buckets = [ABSENT] * len(parts), {}
    for index, row in enumerate(zip(*notes)):
        offers = [_Offer(*note) for note in row if note]
        if len(kinds := {f"{offer.dtype}{list(offer.shape)}" for offer in offers}) > 1:
            need(False, f"gradient {index} is {sorted(kinds)} on different ranks; build one model")
        if any(offer.rows is None for offer in offers):
            in_buckets[index] = offers[0]
        elif offers:
            counts = [_Offer(*note).rows or 0 if note else 0 for note in row]
            totals[index] = _sum_rows(parts[index], offers[0], counts, scale).tensor()
    for bucket in _buckets(in_buckets):
        sums = _sum_bucket([parts[i] for i in bucket], [in_buckets[i] for i in bucket], scale)
        for index, total in zip(bucket, sums):
            totals[index] = dense(total)
    return totals


def part_of(gradient: Tensor) -> Any:
    """What a rank adds to a sum: an array, rows without repeats, or None."""
    return gradient.data.merged() if isinstance(gradient.data, SparseRows) else gradient.data


def note_on(part: Array | SparseRows | None) -> tuple[Any, ...] | None:
    """An offer as a plain tuple, which is quicker to send."""
    if isinstance(part, SparseRows):
        return part.tensor().spec.shape, str(part.values.dtype), len(part.rows)
    return None if part is None else (part.shape, str(part.dtype), None)


def _sum_rows(part: SparseRows | None, like: _Offer, counts: list[int], scale: float) -> SparseRows:
    """Rows that repeat add up, so the sum is all the ranks' rows, end to end."""
    height, *width = like.shape
    part = part or SparseRows(np.empty(0, np.int64), np.empty((0, *width), like.dtype), height)
    rows, values = np.asarray(part.rows, np.int64), part.values * scale
    traffic["rows"] += rows.nbytes + values.nbytes
    return SparseRows(_joined(rows, counts), _joined(values, counts), height)


def _buckets(offers: dict[int, _Offer]) -> Iterator[list[int]]:
    """The gradients in groups of one dtype. One that is larger than a bucket goes alone."""
    for dtype in sorted({offer.dtype for offer in offers.values()}):
        bucket: list[int] = []
        filled = 0
        for index in (index for index, offer in offers.items() if offer.dtype == dtype):
            size = math.prod(offers[index].shape) * np.dtype(dtype).itemsize
            if bucket and filled + size > BUCKET_BYTES:
                yield bucket
                bucket, filled = [], 0
            bucket.append(index)
            filled += size
        yield bucket


def _sum_bucket(parts: list[Any], offers: list[_Offer], scale: float) -> list[Array]:
    """One pass scales the gradients into a bucket. The sums are views of it."""
    dtype, ends = np.dtype(offers[0].dtype), np.cumsum([math.prod(o.shape) for o in offers])
    bucket = np.empty(ends[-1], _reduced_as(dtype))
    views = [flat.reshape(offer.shape) for flat, offer in zip(np.split(bucket, ends[:-1]), offers)]
    for part, view in zip(parts, views):
        whole = part.to_dense() if isinstance(part, SparseRows) else part
        np.multiply(0 if whole is None else whole, scale, out=view)
    traffic["dense"] += bucket.nbytes
    messages.reduce(bucket, "sum")
    return [view.astype(dtype, copy=False) for view in views]


def _joined(x: Array, counts: list[int]) -> Array:
    """The ranks' arrays end to end, given the length of each."""
    return messages.all_to_all([np.ascontiguousarray(x)] * ranks.count(), counts)


def _reduced_as(dtype: np.dtype) -> np.dtype:
    """MPI has no arithmetic on float16."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _described(x: Array) -> str:
    return f"{x.dtype}{list(x.shape)}"


def need_ranks(expected: int) -> None:
    """Refuse a program that was built for a job of another size."""
    need(
        expected == ranks.count(),
        f"the program was built for {expected} ranks, but the job has {ranks.count()}; "
        f"start it with `mpiexec -n {expected} refluid run SCRIPT`",
    )
