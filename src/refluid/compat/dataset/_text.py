"""Vocabularies and sentence pairs, as the text data sets share them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

Word = TypeVar("Word")


def numbered(words: Iterable[Word]) -> dict[Word, int]:
    """Each word's position. A repeated word gets its last."""
    return {word: index for index, word in enumerate(words)}


def inverted(vocabulary: Mapping[Word, int]) -> dict[int, Word]:
    """The word for each id."""
    return {index: word for word, index in vocabulary.items()}


def frequent_words(counts: Mapping[Any, int], cutoff: float) -> dict[Any, int]:
    """Ids for the words seen over `cutoff` times, by count and then spelling, and for "<unk>".

    Fluid leaves a corpus's words as bytes, and adds its own marks as strings.
    """

    def rank(word: str | bytes) -> tuple[int, bytes]:
        return -counts[word], word.encode() if isinstance(word, str) else word

    kept = [word for word, count in counts.items() if count > cutoff]
    return numbered([*sorted(kept, key=rank), "<unk>"])


def to_ids(words: Iterable[Word], vocabulary: Mapping[Word, int], unknown: int) -> list[int]:
    """Each word's id, or `unknown`."""
    return [vocabulary.get(word, unknown) for word in words]


def sentence_pairs(lines: Iterable[bytes]) -> Iterator[list[list[str]]]:
    """The words on either side of each line's tab. Lines without exactly two sides are skipped."""
    for line in lines:
        if len(sides := line.decode().strip().split("\t")) == 2:
            yield [side.split() for side in sides]
