"""Reads the files in a tar archive without extracting them."""

import gzip
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from refluid.formats.damage import DamagedFile
from refluid.formats.folder import StrPath


@contextmanager
def reporting_damage(path: StrPath) -> Iterator[None]:
    """Names the file in the errors of the decompressors, which do not."""
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DamagedFile(f"cannot unpack {path}: {error}. Copy or download it again") from None


def tar_files(path: StrPath, wanted: Callable[[str], object]) -> Iterator[tuple[str, bytes]]:
    """The names and contents of the wanted files, in one pass and in the archive's order."""
    with reporting_damage(path), tarfile.open(path) as archive:
        for member in archive:
            if wanted(member.name) and (file := archive.extractfile(member)):
                yield member.name, file.read()


def tar_lines(path: StrPath, name: str) -> Iterator[bytes]:
    """The lines of one file in an archive."""
    with reporting_damage(path), tarfile.open(path) as archive:
        yield from open_member(archive, name)


def open_member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    """One file in an open archive."""
    try:
        file = archive.extractfile(name)
    except KeyError:
        file = None
    if file is None:
        raise DamagedFile(f"{archive.name!s} has no file {name!r}; it is not the expected archive")
    return file
