"""Numba's cache of machine code, made to survive damage and to serve from a read-only folder.

Numba has no public way to do either, so this is the one module that uses its private names.
"""

import contextlib
import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys


def _checksum(data: bytes) -> bytes:
    return b"crc" + zlib.crc32(data).to_bytes(4, "little")


def _is_intact(path: str) -> bool:
    try:
        data = Path(path).read_bytes()
    except OSError:
        return False
    return data[-7:] == _checksum(data[:-7])


class _CheckedFiles(caching.IndexDataCacheFile):
    """Each file ends in a checksum. One that fails it counts as missing, and is written anew."""

    @contextlib.contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + _checksum(content.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None


class _Writable(caching.FunctionCache):
    """In the first of Numba's folders that can be written to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own would first import all that it can compile, which takes time and memory."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _AnyFolder(caching.CompileResultCacheImpl):
    _locator_classes = [
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
        for locator in caching.CompileResultCacheImpl._locator_classes
    ]


class _Preferred(_Writable):
    """In the first of Numba's folders, even if it is read-only, as in a container's image."""

    _impl_class = _AnyFolder


class DiskCache(caching.NullCache):
    """The cache of one function. With nowhere to write, it is compiled in each process."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._preferred, self._writable = (_opened(c, function) for c in (_Preferred, _Writable))

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = self._preferred.load_overload(signature, context)
        return found or self._writable.load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # the disk is full
            self._writable.save_overload(signature, compiled)


def _opened(kind: type[_Writable], function: Callable[..., Any]) -> Any:
    try:
        return kind(function)
    except RuntimeError:  # there is no such folder
        return caching.NullCache()
