"""The cache of downloaded files, and splitting a reader's samples among trainers."""

import glob
import hashlib
import io
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any
from urllib.parse import quote

from refluid.fluid.background import Reader
from refluid.formats.folder import StrPath, save_file

__all__ = ["DATA_HOME", "cluster_files_reader", "download", "md5file", "split"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 20
_md5 = partial(hashlib.md5, usedforsecurity=False)


class DownloadError(RuntimeError, OSError):
    """A file is not in the cache and cannot be downloaded. Fluid raised either base class."""


def must_mkdirs(path: StrPath) -> None:
    """Make a folder and its parents, unless they exist."""
    os.makedirs(path, exist_ok=True)


def md5file(fname: StrPath) -> str:
    """A file's MD5 checksum, in hexadecimal."""
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, _md5).hexdigest()


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """The path of `url`'s file in `DATA_HOME/module_name`, downloaded unless it is there.

    The file appears, or replaces one with another checksum, only once it is whole and checked.
    With `md5sum=None`, any contents are accepted.
    """
    path = os.path.join(DATA_HOME, module_name, save_name or url.rpartition("/")[2])
    state = "is not in the cache"
    if os.path.isfile(path):
        if md5sum is None or (found := md5file(path)) == md5sum.lower():
            return path
        state = f"has the MD5 checksum {found} instead of {md5sum}"

    from http.client import HTTPException

    print(f"{path} {state}; downloading {url}", file=sys.stderr)
    for _ in range(_ATTEMPTS):
        try:
            must_mkdirs(os.path.dirname(path))
            _save_url(url, path, md5sum)
            return path
        except (OSError, HTTPException, ValueError) as error:
            cause = str(error)
    raise DownloadError(
        f"{path} {state}, and downloading it failed {_ATTEMPTS} times: {cause}.\n"
        f"No file in the cache was changed. Get {url} some other way"
        f"{f' (MD5 {md5sum})' if md5sum else ''}, and save it as {path}"
    )


def _save_url(url: str, path: str, md5sum: str | None) -> None:
    from urllib.request import urlopen  # slow to import, and a full cache never needs it

    def copy(file: IO[bytes]) -> None:
        digest = _md5()
        while chunk := response.read(_CHUNK_BYTES):
            digest.update(chunk)
            file.write(chunk)
        expected = int(response.headers.get("Content-Length", 0))
        if file.tell() < expected:
            raise ValueError(f"the server sent only {file.tell():,} of {expected:,} bytes")
        if md5sum and digest.hexdigest() != md5sum.lower():
            raise ValueError(f"the server's file has the MD5 checksum {digest.hexdigest()}")

    with urlopen(quote(url, safe="%/:?#[]@!$&'()*+,;="), timeout=_TIMEOUT_SECONDS) as response:
        save_file(path, copy)


def fetch_all() -> None:
    """Download every data set that has a `fetch` function."""
    from refluid.compat import dataset

    for name in dataset.__all__:
        if fetch := getattr(getattr(dataset, name), "fetch", None):
            fetch()


def split(
    reader: Reader,
    line_count: int,
    suffix: str = "%05d.pickle",
    dumper: Callable[[Any, Any], object] = pickle.dump,
) -> None:
    """Save lists of `line_count` samples as `suffix % 0`, `suffix % 1` and so on.

    As in Fluid, the first list has one sample more. A `dumper` other than pickle's gets a text
    file.
    """
    if not callable(dumper):
        raise TypeError(f"dumper must be a function like pickle.dump, not {dumper!r}")
    if line_count < 1:
        raise ValueError(f"line_count must be positive, not {line_count}")

    def dump(part: list[Any], file: IO[bytes]) -> None:
        if dumper is pickle.dump:
            dumper(part, file)
        else:
            dumper(part, text := io.TextIOWrapper(file, encoding="utf-8"))
            text.detach()  # flushes, and leaves the file open

    samples = iter(reader())
    for index in itertools.count():
        if not (part := list(itertools.islice(samples, line_count + (index == 0)))):
            return
        save_file(suffix % index, partial(dump, part))


def cluster_files_reader(
    files_pattern: str,
    trainer_count: int,
    trainer_id: int,
    loader: Callable[[Any], Any] = pickle.load,
) -> Reader:
    """A reader of one trainer's share of the files that `split` wrote.

    The default `loader` unpickles, which can run code: use it only on files of your own.
    """
    mode, encoding = ("rb", None) if loader is pickle.load else ("r", "utf-8")

    def reader() -> Iterator[Any]:
        if not callable(loader):
            raise TypeError(f"loader must be a function like pickle.load, not {loader!r}")
        numbered = enumerate(sorted(glob.glob(files_pattern)))
        share = [path for index, path in numbered if index % trainer_count == trainer_id]
        for path in share:
            print("append file:", path)
        for path in share:
            with open(path, mode, encoding=encoding) as file:
                yield from loader(file)

    return reader
