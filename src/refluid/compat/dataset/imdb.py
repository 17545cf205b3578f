"""IMDB film reviews. A sample is a list of word ids, and 0 if it is positive or 1 if negative."""

import itertools
import re
import string
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import tar_files
from refluid.compat.dataset._text import frequent_words, to_ids
from refluid.fluid.background import Reader

__all__ = ["build_dict", "test", "train"]

URL = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz"
MD5 = "7c2ac02c03563afcf9b574c7e56c153a"


def train(word_idx: Mapping[Any, int]) -> Reader:
    """A reader of the training set: all positive reviews, then all negative ones."""
    return reader_creator(_reviews("train/pos"), _reviews("train/neg"), word_idx)


def test(word_idx: Mapping[Any, int]) -> Reader:
    """A reader of the test set: all positive reviews, then all negative ones."""
    return reader_creator(_reviews("test/pos"), _reviews("test/neg"), word_idx)


def word_dict() -> dict[Any, int]:
    """Ids for the words that occur more than 150 times in the labelled reviews."""
    return build_dict(_reviews("(train|test)/(pos|neg)"), 150)


def build_dict(pattern: re.Pattern[str], cutoff: int) -> dict[Any, int]:
    """Ids for the words (bytes) seen over `cutoff` times in the matching files, and for "<unk>"."""
    return frequent_words(Counter(itertools.chain.from_iterable(tokenize(pattern))), cutoff)


def tokenize(pattern: re.Pattern[str]) -> Iterator[list[bytes]]:
    """The words of each file whose name matches, in lower case and without punctuation."""
    for _, review in tar_files(common.download(URL, "imdb", MD5), pattern.match):
        yield review.lower().translate(None, string.punctuation.encode()).split()


def reader_creator(
    pos_pattern: re.Pattern[str], neg_pattern: re.Pattern[str], word_idx: Mapping[Any, int]
) -> Reader:
    """A reader of the matching files, which are loaded at this call."""
    samples = [
        (to_ids(words, word_idx, word_idx["<unk>"]), label)
        for label, pattern in enumerate([pos_pattern, neg_pattern])
        for words in tokenize(pattern)
    ]
    return lambda: (sample for sample in samples)


def fetch() -> None:
    """Fill the cache."""
    common.download(URL, "imdb", MD5)


def _reviews(folder: str) -> re.Pattern[str]:
    return re.compile(rf"aclImdb/{folder}/.*\.txt$")
