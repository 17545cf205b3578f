"""NLTK's film reviews. A sample is a list of word ids, and 0 if it is negative or 1 if positive."""

import itertools
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from refluid.compat.dataset import common

__all__ = ["get_word_dict", "test", "train"]

URL = "https://corpora.bj.bcebos.com/movie_reviews%2Fmovie_reviews.zip"
MD5 = "155de2b77c6834dd8eea7cbe88e93acb"
NUM_TRAINING_INSTANCES = 1600
NUM_TOTAL_INSTANCES = 2000

_REVIEW = re.compile(r"movie_reviews/((?:neg|pos)/.*\.txt)")
_TOKEN = re.compile(r"\w+|[^\w\s]+")  # a run of letters or of punctuation, as NLTK splits them

Sample = tuple[list[int], int]


def train() -> Iterator[Sample]:
    """The first 1,600 samples. This function is itself the reader."""
    return reader_creator(load_sentiment_data()[:NUM_TRAINING_INSTANCES])


def test() -> Iterator[Sample]:
    """The other samples. This function is itself the reader."""
    return reader_creator(load_sentiment_data()[NUM_TRAINING_INSTANCES:])


def reader_creator(data: Iterable[Any]) -> Iterator[Sample]:
    """The first two fields of each item."""
    return ((item[0], item[1]) for item in data)


def get_word_dict() -> list[tuple[str, int]]:
    """(word, id) pairs, the most frequent word first."""
    return _vocabulary(_reviews())


def sort_files() -> list[str]:
    """The reviews' names, negative and positive in turn."""
    return _interleaved(_reviews())


def load_sentiment_data() -> list[Sample]:
    """Every sample, negative and positive in turn."""
    reviews = _reviews()
    ids = dict(_vocabulary(reviews))
    return [
        ([ids[word.lower()] for word in reviews[name]], int(name.startswith("pos")))
        for name in _interleaved(reviews)
    ]


def download_data_if_not_yet() -> None:
    """Fill the cache."""
    _archive()


fetch = download_data_if_not_yet


def _archive() -> str:
    path = common.download(URL, "corpora", MD5, "movie_reviews.zip")
    # Programs go on to read the same corpus through NLTK.
    if (nltk := sys.modules.get("nltk")) and common.DATA_HOME not in nltk.data.path:
        nltk.data.path.append(common.DATA_HOME)
    return path


def _reviews() -> dict[str, list[str]]:
    """The words of each review, in the order of the names, such as "neg/cv000_29416.txt"."""
    with zipfile.ZipFile(_archive()) as archive:
        return {
            match[1]: _TOKEN.findall(archive.read(name).decode())
            for name in sorted(archive.namelist())
            if (match := _REVIEW.fullmatch(name))
        }


def _vocabulary(reviews: dict[str, list[str]]) -> list[tuple[str, int]]:
    counts = Counter(itertools.chain.from_iterable(reviews.values()))
    return [(word, index) for index, (word, _) in enumerate(counts.most_common())]


def _interleaved(names: Iterable[str]) -> list[str]:
    kinds = ([name for name in names if name.startswith(kind)] for kind in ("neg", "pos"))
    return [name for pair in zip(*kinds) for name in pair]
