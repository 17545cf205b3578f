"""LETOR 4.0's MQ2007, for learning to rank: documents with 46 features, grouped by query."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from refluid.compat.dataset import common
from refluid.compat.dataset._libraries import require
from refluid.formats.damage import DamagedFile
from refluid.values import Array

URL = (
    "http://www.bigdatalab.ac.cn/benchmark/upload/download_source/"
    "7b6dbbe2-842c-11e4-a536-bcaec51b9163_MQ2007.rar"
)
MD5 = "7be1640ae95c6408dab0ae7207bdc706"

_FEATURES = 46


class Query:
    """One document's features and its relevance to one query."""

    def __init__(
        self,
        query_id: int = -1,
        relevance_score: int = -1,
        feature_vector: list[float] | None = None,
        description: str = "",
    ) -> None:
        self.query_id, self.relevance_score = query_id, relevance_score
        self.feature_vector = [] if feature_vector is None else feature_vector
        self.description = description

    def __str__(self) -> str:
        return f"{self.relevance_score} {self.query_id} {' '.join(map(str, self.feature_vector))}"


class QueryList:
    """The documents of one query."""

    def __init__(self, querylist: list[Query] | None = None) -> None:
        self.querylist = [] if querylist is None else querylist
        self.query_id = self.querylist[0].query_id if self.querylist else -1
        if len(ids := {document.query_id for document in self}) > 1:
            raise ValueError(f"a QueryList holds one query's documents, but got the ids {ids}")

    def __iter__(self) -> Iterator[Query]:
        return iter(self.querylist)

    def __len__(self) -> int:
        return len(self.querylist)

    def __getitem__(self, i: int) -> Query:
        return self.querylist[i]


Documents = QueryList | list[Query]


def gen_plain_txt(querylist: Documents) -> Iterator[tuple[int, int, Array]]:
    """The query's id, the relevance and the features of each document, the most relevant first."""
    for document in _ranked(querylist):
        yield document.query_id, document.relevance_score, np.array(document.feature_vector)


def gen_point(querylist: Documents) -> Iterator[tuple[int, Array]]:
    """The relevance and the features of each document, the most relevant first."""
    return (sample[1:] for sample in gen_plain_txt(querylist))


def gen_pair(querylist: Documents, partial_order: str = "full") -> Iterator[tuple[Array, ...]]:
    """`[1]` and the features of the better and the worse document, for each unequal pair.

    `partial_order` has no effect, as in Fluid.
    """
    for better, worse in itertools.combinations(_ranked(querylist), 2):
        if better.relevance_score > worse.relevance_score:
            yield np.array([1]), np.array(better.feature_vector), np.array(worse.feature_vector)


def gen_list(querylist: Documents) -> Iterator[tuple[Array, Array]]:
    """One sample: a column of relevances and a matrix of features, the most relevant first."""
    documents = _ranked(querylist)
    scores = np.array([[document.relevance_score] for document in documents])
    yield scores, np.array([document.feature_vector for document in documents])


def _ranked(documents: Documents) -> list[Query]:
    """Sorts in place, as Fluid does."""
    ranked = (documents if isinstance(documents, QueryList) else QueryList(documents)).querylist
    ranked.sort(key=lambda document: -document.relevance_score)
    return ranked


def query_filter(querylists: Iterable[QueryList]) -> list[QueryList]:
    """The queries that have a relevant document."""
    return [query for query in querylists if sum(document.relevance_score for document in query)]


def load_from_text(filepath: str, shuffle: bool = False, fill_missing: int = -1) -> list[QueryList]:
    """The queries in one of the archive's files. The options have no effect, as in Fluid."""
    lines = enumerate(_read(filepath).decode("utf-8-sig").splitlines(), 1)
    documents = [_parse(line, f"line {n} of {filepath}") for n, line in lines if line.strip()]
    groups = itertools.groupby(documents, lambda document: document.query_id)
    return [QueryList(list(group)) for _, group in groups]


def _read(name: str) -> bytes:
    """An unpacked copy comes first, since unpacking RAR takes a separate program."""
    folder = Path(common.DATA_HOME, "MQ2007")
    if (folder / name).is_file():
        return (folder / name).read_bytes()
    path, rarfile = fetch(), require("rarfile")
    try:
        with rarfile.RarFile(path) as archive:
            return archive.read(name)
    except rarfile.Error as error:
        raise OSError(
            f"cannot read {name} from {path}: {error}. Install unrar, unar or bsdtar, or unpack "
            f"the archive yourself so that there is a file {folder / name}"
        ) from None


def _parse(line: str, source: str) -> Query:
    """A line is `2 qid:10 1:0.5 ... 46:0.1 #description`."""
    data, _, description = line.partition("#")
    fields = [field.rpartition(":")[2] for field in data.split()]
    if len(fields) != 2 + _FEATURES:
        raise DamagedFile(
            f"{source} has {len(fields)} fields, not a relevance, a query and {_FEATURES} features"
        )
    return Query(int(fields[1]), int(fields[0]), list(map(float, fields[2:])), description.strip())


def _samples(
    filepath: str, format: str = "pairwise", shuffle: bool = False, fill_missing: int = -1
) -> Iterator[Any]:
    """As in Fluid, "pointwise" and "plain_txt" give only each query's most relevant document."""
    formats: dict[str, Any] = {
        "pairwise": gen_pair,
        "listwise": gen_list,
        "pointwise": gen_point,
        "plain_txt": gen_plain_txt,
    }
    if format not in formats:
        raise ValueError(f"there is no format {format!r}; use one of {list(formats)}")
    for query in query_filter(load_from_text(filepath, shuffle, fill_missing)):
        yield from itertools.islice(formats[format](query), None if format == "pairwise" else 1)


# These are readers themselves: calling one gives the samples.
train = partial(_samples, filepath="MQ2007/MQ2007/Fold1/train.txt")
test = partial(_samples, filepath="MQ2007/MQ2007/Fold1/test.txt")


def fetch() -> str:
    """Fill the cache, and return the archive's path."""
    return common.download(URL, "MQ2007", MD5)
