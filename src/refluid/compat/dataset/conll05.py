"""The public test set of CoNLL-2005, for semantic role labelling.

A sample is one predicate of one sentence, as nine lists of the sentence's length: the words; the
five words around the predicate, each repeated; the predicate, repeated; a mask of those five
words; and the labels.
"""

import gzip
import itertools
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import open_member, reporting_damage
from refluid.compat.dataset._text import numbered, to_ids
from refluid.fluid.background import Reader
from refluid.formats.damage import DamagedFile
from refluid.formats.folder import StrPath

__all__ = ["get_dict", "get_embedding", "test"]

_URL_PREFIX = "http://paddlemodels.bj.bcebos.com/conll05st"
DATA_URL = _URL_PREFIX + "/conll05st-tests.tar.gz"
WORDDICT_URL = _URL_PREFIX + "%2FwordDict.txt"
VERBDICT_URL = _URL_PREFIX + "%2FverbDict.txt"
TRGDICT_URL = _URL_PREFIX + "%2FtargetDict.txt"
EMB_URL = _URL_PREFIX + "%2Femb"
DATA_MD5 = "387719152ae52d60422c016e92a742fc"
WORDDICT_MD5 = "ea7fb7d4c75cc6254716f0177a506baa"
VERBDICT_MD5 = "0d2977293bbb6cbefab5b0f97db1e77c"
TRGDICT_MD5 = "d8c7f03ceb5fc2e5a0fa7503a4353751"
EMB_MD5 = "bf436eb0faa1f6f9103017f8be57cdb7"

UNK_IDX = 0


def test() -> Reader:
    """A reader of the Wall Street Journal test set."""
    dictionaries = get_dict()
    corpus = corpus_reader(
        common.download(DATA_URL, "conll05st", DATA_MD5),
        "conll05st-release/test.wsj/words/test.wsj.words.gz",
        "conll05st-release/test.wsj/props/test.wsj.props.gz",
    )
    return reader_creator(corpus, *dictionaries)


def get_dict() -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
    """The ids of the words, of the predicates and of the labels."""
    return (
        load_dict(common.download(WORDDICT_URL, "conll05st", WORDDICT_MD5)),
        load_dict(common.download(VERBDICT_URL, "conll05st", VERBDICT_MD5)),
        load_label_dict(common.download(TRGDICT_URL, "conll05st", TRGDICT_MD5)),
    )


def get_embedding() -> str:
    """The path of the word vectors: a header of 16 bytes, then float32 rows."""
    return common.download(EMB_URL, "conll05st", EMB_MD5)


def fetch() -> None:
    """Fill the cache."""
    test()
    get_embedding()


def load_dict(filename: StrPath) -> dict[str, int]:
    """The line number of each word in a file."""
    with open(filename, encoding="utf-8-sig") as file:
        return numbered(line.strip() for line in file)


def load_label_dict(filename: StrPath) -> dict[str, int]:
    """Ids for "B-" and "I-" of each role in a file, in alphabetical order, and then for "O"."""
    roles = {label[2:] for label in load_dict(filename) if label.startswith(("B-", "I-"))}
    return numbered([*(prefix + role for role in sorted(roles) for prefix in ("B-", "I-")), "O"])


def corpus_reader(data_path: StrPath, words_name: str, props_name: str) -> Reader:
    """A reader of (words, predicate, labels) from two gzipped files in an archive.

    Both have a line for each word, and a blank line after each sentence. The second file's first
    column holds the predicates, and each predicate has a further column of bracketed roles.
    """

    def reader() -> Iterator[tuple[list[str], str, list[str]]]:
        with reporting_damage(data_path), tarfile.open(data_path) as archive:
            words = gzip.decompress(open_member(archive, words_name).read()).splitlines()
            props = gzip.decompress(open_member(archive, props_name).read()).splitlines()
        rows = [(word.strip(), *cells.split()) for word, cells in zip(words, props)]
        for in_sentence, group in itertools.groupby(rows, lambda row: len(row) > 1):
            if in_sentence:
                table = [[cell.decode() for cell in row] for row in group]
                sentence, lemmas, *columns = map(list, zip(*table, strict=True))
                predicates = [lemma for lemma in lemmas if lemma != "-"]
                for predicate, column in zip(predicates, columns):
                    yield sentence, predicate, list(_iob_labels(column, data_path))

    return reader


def _iob_labels(column: Iterable[str], source: StrPath) -> Iterator[str]:
    """`(A0*`, `*`, `*)`, `*` become B-A0, I-A0, I-A0, O."""
    role = None
    for cell in column:
        if cell.startswith("("):
            role = cell[1 : cell.find("*")]
            yield f"B-{role}"
        elif cell == "*" or (cell == "*)" and role):
            yield f"I-{role}" if role else "O"
        else:
            raise DamagedFile(f"{source} has the label {cell!r}, which opens or continues no role")
        if ")" in cell:
            role = None


def reader_creator(
    corpus_reader: Reader, word_dict: Any = None, predicate_dict: Any = None, label_dict: Any = None
) -> Reader:
    """A reader of the nine features of each sample of `corpus_reader`."""

    def reader() -> Iterator[tuple[list[Any], ...]]:
        for words, predicate, labels in corpus_reader():
            length, verb = len(words), labels.index("B-V")
            window = ["bos", "bos", *words, "eos", "eos"][verb : verb + 5]
            yield (
                to_ids(words, word_dict, UNK_IDX),
                *([word] * length for word in to_ids(window, word_dict, UNK_IDX)),
                [predicate_dict.get(predicate)] * length,
                [int(abs(position - verb) <= 2) for position in range(length)],
                [label_dict.get(label) for label in labels],
            )

    return reader
