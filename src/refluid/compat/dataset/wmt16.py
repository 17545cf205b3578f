"""WMT 2016's Multi30K, English and German captions. Samples are like those of `wmt14`."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import tar_lines
from refluid.compat.dataset._text import numbered, sentence_pairs, to_ids
from refluid.fluid.background import Reader
from refluid.formats.folder import StrPath, save_file

__all__ = ["fetch", "get_dict", "test", "train", "validation"]

DATA_URL = "http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz"
DATA_MD5 = "0c38be43600334966403524a40dcd81e"
TOTAL_EN_WORDS = 11250
TOTAL_DE_WORDS = 19220

START_MARK, END_MARK, UNK_MARK = "<s>", "<e>", "<unk>"

_LANGUAGES = ["en", "de"]  # in the order of the files' columns


def train(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """A reader of the training set, from "en" or "de". The sizes include the three marks."""
    return _reader("wmt16/train", src_dict_size, trg_dict_size, src_lang)


def test(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """Like `train`, for the test set."""
    return _reader("wmt16/test", src_dict_size, trg_dict_size, src_lang)


def validation(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """Like `train`, for the validation set."""
    return _reader("wmt16/val", src_dict_size, trg_dict_size, src_lang)


def get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """A language's ids by word, or with `reverse` its words by id."""
    words = _words(_archive, lang, _capped(dict_size, lang))
    return dict(enumerate(words)) if reverse else numbered(words)


def fetch() -> None:
    """Fill the cache."""
    _archive()


def reader_creator(
    tar_file: StrPath, file_name: str, src_dict_size: int, trg_dict_size: int, src_lang: str
) -> Reader:
    """A reader of one file in the archive."""
    column = _column(src_lang)

    def reader() -> Iterator[tuple[list[int], ...]]:
        source_ids = numbered(_words(lambda: tar_file, src_lang, src_dict_size))
        target_ids = numbered(_words(lambda: tar_file, _LANGUAGES[1 - column], trg_dict_size))
        start, end, unknown = (source_ids[mark] for mark in (START_MARK, END_MARK, UNK_MARK))
        for pair in sentence_pairs(tar_lines(tar_file, file_name)):
            source = to_ids(pair[column], source_ids, unknown)
            target = to_ids(pair[1 - column], target_ids, unknown)
            yield [start, *source, end], [start, *target], [*target, end]

    return reader


def _reader(name: str, source_size: int, target_size: int, language: str) -> Reader:
    target_size = _capped(target_size, _LANGUAGES[1 - _column(language)])
    return reader_creator(_archive(), name, _capped(source_size, language), target_size, language)


def _words(archive: Callable[[], StrPath], language: str, size: int) -> list[str]:
    """The marks, then the most frequent training words. The cache keeps the list, as in Fluid."""
    path = Path(common.DATA_HOME, "wmt16", f"{language}_{int(size)}.dict")
    if path.is_file() and len(lines := path.read_bytes().splitlines()) == size:
        return [line.strip().decode() for line in lines]
    column, pairs = _column(language), sentence_pairs(tar_lines(archive(), "wmt16/train"))
    counts = Counter(word for pair in pairs for word in pair[column])
    words = [START_MARK, END_MARK, UNK_MARK, *(word for word, _ in counts.most_common())]
    if size >= 3:  # a smaller size, such as -1, means all the words
        del words[int(size) :]
    with suppress(OSError):  # the cache may be read-only
        save_file(path, lambda file: file.writelines(f"{word}\n".encode() for word in words))
    return words


def _column(language: str) -> int:
    if language not in _LANGUAGES:
        raise ValueError(f"there is no language {language!r}; use one of {_LANGUAGES}")
    return _LANGUAGES.index(language)


def _capped(size: int, language: str) -> int:
    return min(size, TOTAL_EN_WORDS if language == "en" else TOTAL_DE_WORDS)


def _archive() -> str:
    return common.download(DATA_URL, "wmt16", DATA_MD5, "wmt16.tar.gz")
