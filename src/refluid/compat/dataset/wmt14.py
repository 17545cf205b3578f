"""A small part of WMT 2014's French and English.

A sample is three lists of ids: the source between its marks, the target after the start mark, and
the target before the end mark.
"""

import io
from collections.abc import Iterator
from operator import methodcaller
from typing import Any

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import tar_files
from refluid.compat.dataset._text import inverted, numbered, sentence_pairs, to_ids
from refluid.fluid.background import Reader
from refluid.formats.damage import DamagedFile
from refluid.formats.folder import StrPath

__all__ = ["get_dict", "test", "train"]

_PAPER_URL = "http://www-lium.univ-lemans.fr/~schwenk/cslm_joint_paper/"
URL_TRAIN = "http://paddlemodels.bj.bcebos.com/wmt/wmt14.tgz"
URL_MODEL = "http://paddlemodels.bj.bcebos.com/wmt%2Fwmt14.tgz"
URL_DEV_TEST = _PAPER_URL + "data/dev+test.tgz"
MD5_TRAIN = "0791583d57d5beb693b9414c5b36798c"
MD5_MODEL = "0cb4a5366189b6acba876491c8724fa3"
MD5_DEV_TEST = "7d7897317ddd8ba0ae5c5fa7248d3ff5"

START, END, UNK = "<s>", "<e>", "<unk>"
UNK_IDX = 2

_MAX_LENGTH = 80  # counts the source's marks, but not the target's


def train(dict_size: int) -> Reader:
    """A reader of the training set, with the first `dict_size` words of each language."""
    return reader_creator(_archive(), "train/train", dict_size)


def test(dict_size: int) -> Reader:
    """Like `train`, for the test set."""
    return reader_creator(_archive(), "test/test", dict_size)


def gen(dict_size: int) -> Reader:
    """Like `train`, for the set that is meant for generating translations."""
    return reader_creator(_archive(), "gen/gen", dict_size)


def get_dict(dict_size: int, reverse: bool = True) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The source's and the target's words by id, or with `reverse=False` their ids by word."""
    source, target = _vocabularies(_archive(), dict_size)
    return (inverted(source), inverted(target)) if reverse else (source, target)


def fetch() -> None:
    """Fill the cache, with a trained model too."""
    _archive()
    common.download(URL_MODEL, "wmt14", MD5_MODEL)


def reader_creator(tar_file: StrPath, file_name: str, dict_size: int) -> Reader:
    """A reader of the archive's files whose names end in `file_name`."""

    def reader() -> Iterator[tuple[list[int], ...]]:
        source_ids, target_ids = _vocabularies(tar_file, dict_size)
        for _, text in tar_files(tar_file, methodcaller("endswith", file_name)):
            for source_words, target_words in sentence_pairs(io.BytesIO(text)):
                source = to_ids([START, *source_words, END], source_ids, UNK_IDX)
                target = to_ids(target_words, target_ids, UNK_IDX)
                if max(len(source), len(target)) <= _MAX_LENGTH:
                    yield source, [target_ids[START], *target], [*target, target_ids[END]]

    return reader


def _vocabularies(path: StrPath, size: int) -> list[dict[str, int]]:
    endings = "src.dict", "trg.dict"
    files = dict(tar_files(path, methodcaller("endswith", endings)))
    vocabularies = []
    for ending in endings:
        if len(names := [name for name in files if name.endswith(ending)]) != 1:
            raise DamagedFile(f"{path} should have one {ending}, but has {len(names)}")
        lines = enumerate(io.BytesIO(files[names[0]]))
        vocabularies.append(numbered(line.strip().decode() for n, line in lines if n < size))
    return vocabularies


def _archive() -> str:
    return common.download(URL_TRAIN, "wmt14", MD5_TRAIN)
