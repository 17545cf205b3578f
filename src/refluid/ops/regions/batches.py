"""Batches in which each image has its own number of boxes."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from refluid.ops import need, sequences, shapes_fit
from refluid.values import Array, Level, Spec, Tensor, checked_lod, dense
from refluid.values.device import on_host


def need_rows(spec: Spec, slot: str, width: int = 4) -> None:
    """Refuse anything but a matrix of this width."""
    need(shapes_fit(spec.shape, (-1, width)), f"{slot} must have the shape [count, {width}]")


def by_image(
    spec: Spec,
    slot: str,
    batch: int = -1,
    counts: Array | None = None,
    offsets: Array | None = None,
) -> Level:
    """Which rows belong to which image: by `counts` or `offsets` if given, and else by the LoD."""
    if counts is not None:
        offsets = Level.from_lengths(counts.ravel()).offsets
    if offsets is None:
        images = sequences(spec, slot)
    else:
        (images,) = checked_lod([on_host(offsets)], spec.shape[0])
    need(
        batch in (-1, images.count),
        f"{slot} is for {images.count} images, but the batch has {batch}",
    )
    return images


def split(batch: int, **inputs: Tensor) -> list[tuple[Array, ...]]:
    """For each image, its rows of each input. They are named by slot, and must have one LoD."""
    first, *others = levels = [by_image(t.spec, slot, batch) for slot, t in inputs.items()]
    need(
        all(level == first for level in others),
        f"{' and '.join(inputs)} must have the same LoD, but have {levels}",
    )
    spans = pairwise(first.offsets.tolist())
    return [tuple(tensor.data[start:end] for tensor in inputs.values()) for start, end in spans]


def joined(images: Iterable[Sequence[Array]], specs: Sequence[Spec]) -> tuple[Tensor, ...]:
    """The outputs, each with a LoD, from every image's rows of them."""
    images = list(images)
    outputs = []
    for i, spec in enumerate(specs):
        parts = [image[i].reshape(-1, *spec.shape[1:]) for image in images]
        rows = np.concatenate(parts) if parts else np.zeros((0, *spec.shape[1:]))
        level = Level.from_lengths([len(part) for part in parts])
        outputs.append(dense(rows.astype(spec.dtype, copy=False), (level,)))
    return tuple(outputs)


def reservoir(items: Array, count: int, replaceable: int) -> Array:
    """At most `count` items: the first ones, of which later ones displace the first `replaceable`.

    As in Fluid, item i takes a place drawn from those before it, if that place is replaceable.
    """
    chosen = np.arange(len(items))[: max(count, 0)]
    if len(chosen) and replaceable:
        later = np.arange(count, len(items))
        places = np.random.default_rng().integers(later)
        lands = places < min(replaceable, count)
        np.maximum.at(chosen, places[lands], later[lands])
    return items[chosen]
