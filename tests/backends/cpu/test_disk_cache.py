"""Whatever state the cache's folder is in, a kernel runs, and is compiled only if it must be."""

import errno
import os
import tempfile
from pathlib import Path

import numba
import pytest

from refluid.backends.cpu import jit


def double(x: int) -> int:
    return 2 * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def is_compiled():
    """Whether a new process would have to compile the kernel."""
    double.__qualname__ = "double"
    kernel = jit.Compiled(double, cache=True)
    assert kernel(4) == 8
    return bool(kernel.dispatcher.stats.cache_misses)


def refuse(monkeypatch, owner, name, code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(owner, name, fail)


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "one bit": flipped,
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again_and_mended(damage, suffix, folder):
    assert [is_compiled(), is_compiled()] == [True, False]
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [is_compiled(), is_compiled()] == [True, False]


def test_a_read_only_cache_is_used_and_need_not_be_whole(folder, monkeypatch):
    assert is_compiled()
    refuse(monkeypatch, tempfile, "TemporaryFile", errno.EROFS)  # modes do not bind a superuser
    assert not is_compiled()
    next(folder.rglob("*.nbc")).write_bytes(b"")
    assert [is_compiled(), is_compiled()] == [True, True]


def test_a_full_disk_costs_only_the_compiling(folder, monkeypatch):
    refuse(monkeypatch, os, "replace", errno.ENOSPC)
    assert [is_compiled(), is_compiled()] == [True, True]
    assert not any(map(Path.is_file, folder.rglob("*")))


def test_a_kernel_without_a_source_file_compiles():
    def triple(x: int) -> int:
        return 3 * x

    compiled = jit.Compiled(triple, cache=True)
    triple.__code__ = triple.__code__.replace(co_filename="nowhere/triple.py")
    assert compiled(4) == 12
