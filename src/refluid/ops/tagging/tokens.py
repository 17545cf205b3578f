"""The tokens of a batch that comes either as a LoD's rows or padded, with its lengths."""

from typing import NamedTuple

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.ops import sequences, shapes_fit
from refluid.values import Array, Level, Spec


class Tokens(NamedTuple):
    """The sequences of a batch and, if it is padded, the places that are not padding."""

    level: Level
    mask: Array | None = None

    @classmethod
    def of(cls, spec: Spec, slot: str, length: Array | None) -> "Tokens":
        """By the lengths if there are any, and else by the LoD of the input in this slot."""
        if length is None:
            return cls(sequences(spec, slot))
        length, (count, capacity) = length.reshape(-1), spec.shape[:2]
        if len(length) != count:
            raise EnforceNotMet(f"there are {len(length)} lengths for {count} sequences")
        need_within("a length", length, capacity)
        return cls(Level.from_lengths(length), np.arange(capacity) < length[:, None])

    def rows(self, batch: Array) -> Array:
        """One row for each token."""
        return batch if self.mask is None else batch[self.mask]

    def tags(self, batch: Array, highest: int) -> Array:
        """One number for each token, refused unless from 0 to `highest`."""
        tags = self.rows(batch).reshape(-1).astype(np.int64, copy=False)
        need_within("a tag", tags, highest)
        return tags

    def batch(self, rows: Array, padding: float = 0) -> Array:
        """The inverse of `rows`."""
        if self.mask is None:
            return rows
        padded = np.full_like(rows, padding, shape=self.mask.shape + rows.shape[1:], order="C")
        padded[self.mask] = rows
        return padded


def need_within(what: str, numbers: Array, highest: int) -> None:
    """Refuse any number that is negative or above `highest`."""
    if (wrong := numbers[(numbers < 0) | (numbers > highest)]).size:
        raise EnforceNotMet(f"{what} must be from 0 to {highest}, but one is {wrong[0]}")


def need_tags(slot: str, tags: Spec | None, *places: int) -> None:
    """Refuse an input, if it is given, unless it has one number at each of these places."""
    if tags and not (shapes_fit(tags.shape, places) or shapes_fit(tags.shape, (*places, 1))):
        raise EnforceNotMet(f"{slot} must have the shape {[*places, 1]}, not {list(tags.shape)}")
