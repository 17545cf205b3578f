"""Mikolov's cut of the Penn Treebank, as n-grams or as sentences with their next words."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import tar_lines
from refluid.compat.dataset._text import frequent_words, to_ids
from refluid.fluid.background import Reader

__all__ = ["build_dict", "test", "train"]

URL = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz"
MD5 = "30177ea32e27c525793142b6bf2c8e2d"

_TRAIN = "./simple-examples/data/ptb.train.txt"
_TEST = "./simple-examples/data/ptb.valid.txt"


class DataType:
    """What a sample is: a tuple of `n` ids, or a sentence's ids and the ids that follow them."""

    NGRAM = 1
    SEQ = 2


def train(word_idx: Mapping[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """A reader of the training text. For `SEQ`, a positive `n` is the longest length kept."""
    return reader_creator(_TRAIN, word_idx, n, data_type)


def test(word_idx: Mapping[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """Like `train`, for the validation text."""
    return reader_creator(_TEST, word_idx, n, data_type)


def build_dict(min_word_freq: int = 50) -> dict[Any, int]:
    """Ids for the words (bytes) and marks seen over `min_word_freq` times, and for "<unk>"."""
    return frequent_words(word_count(itertools.chain(_lines(_TRAIN), _lines(_TEST))), min_word_freq)


def word_count(f: Iterable[Any], word_freq: dict[Any, int] | None = None) -> dict[Any, int]:
    """Count the words in the lines `f`, and a start and an end mark for each line."""
    counts = defaultdict(int) if word_freq is None else word_freq
    for line in f:
        for word in [*line.split(), "<s>", "<e>"]:
            counts[word] += 1
    return counts


def reader_creator(filename: str, word_idx: Mapping[Any, int], n: int, data_type: int) -> Reader:
    """A reader of one text in the archive."""

    def reader() -> Iterator[tuple[Any, ...]]:
        assert data_type in (DataType.NGRAM, DataType.SEQ), f"{data_type!r} is not a DataType"
        assert data_type == DataType.SEQ or n >= 0, f"an n-gram cannot have {n} words"
        unknown = word_idx["<unk>"]
        for line in _lines(filename):
            if data_type == DataType.NGRAM:
                ids = to_ids(["<s>", *line.split(), "<e>"], word_idx, unknown)
                yield from (tuple(ids[start : start + n]) for start in range(len(ids) - n + 1))
            else:
                ids = to_ids(line.split(), word_idx, unknown)
                if n <= 0 or len(ids) < n:
                    yield [word_idx["<s>"], *ids], [*ids, word_idx["<e>"]]

    return reader


def fetch() -> None:
    """Fill the cache."""
    common.download(URL, "imikolov", MD5)


def _lines(name: str) -> Iterator[bytes]:
    return tar_lines(common.download(URL, "imikolov", MD5), name)
