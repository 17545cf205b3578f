"""CuPy's RawModule. The source is compiled for the host, and every argument's type is checked."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from fake_cupy import device
from fake_cupy.arrays import ndarray

HERE = Path(__file__).parent
BUILT = HERE / "__pycache__" / "kernels"
"""Each library that has been built, and its source as the back end gave it."""
_MOST_BLOCKS, _MOST_THREADS, _MOST_ARGUMENT_BYTES = (2**31 - 1, 65535), 1024, 4096


def _library(code, *options):
    path = BUILT / f"{hashlib.sha1(code.encode()).hexdigest()}.so"
    if not path.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILT) as folder:
            command = ["c++", "-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-pipe", *options]
            command += ["-x", "c++", "-", "-o", f"{folder}/new"]
            subprocess.run(command, input=code, text=True, check=True)
            os.replace(f"{folder}/new", path)
    return path


@functools.cache
def _run_grid():
    path = _library((HERE / "threads.cpp").read_text(), "-O2")
    run = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL).run_grid
    run.restype = ctypes.c_bool
    return run


@functools.cache
def _compiled(code):
    _run_grid()
    names = re.findall(r"^KERNEL (?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", code, re.MULTILINE)
    exports = "".join(f"EXPORT({name})\n" for name in names)
    text = f"{(HERE / 'cuda.h').read_text()}namespace card {{\n{code}\n}}\n{exports}"
    path = _library(text, "-nostdlib", "-fno-exceptions", "-fno-threadsafe-statics", "-w")
    if not (source := path.with_suffix(".cu")).exists():
        source.write_text(code)
    return ctypes.CDLL(str(path))


def _passed(value, is_pointer, size, kind):
    """An array that holds the argument's bytes."""
    if is_pointer and not isinstance(value, ndarray):
        assert value.dtype == np.int64 and not value
        return np.array(value)
    assert is_pointer == isinstance(value, ndarray) and value.dtype.itemsize == size
    assert chr(kind) in ("V", value.dtype.kind) and (is_pointer or value.size == 1)
    assert value.flags.c_contiguous
    return np.array(value.data.ptr if is_pointer else value)


class RawModule:
    def __init__(self, *, code):
        self.code = code

    def get_function(self, name):
        library, table = _compiled(self.code), (ctypes.c_int * 3 * 512)()
        parameters = [*map(tuple, table[: getattr(library, f"describe_{name}")(table)])]
        function = getattr(library, f"call_{name}")

        def kernel(grid, block, args):
            grid, (threads,) = (*grid, 1)[:2], block
            assert all(0 < n <= most for n, most in zip(grid, _MOST_BLOCKS))
            assert 0 < threads <= _MOST_THREADS
            values = [_passed(value, *p) for value, p in zip(args, parameters, strict=True)]
            assert sum(value.nbytes for value in values) <= _MOST_ARGUMENT_BYTES

            def run():
                addresses = (ctypes.c_void_p * len(values))(*(v.ctypes.data for v in values))
                if not _run_grid()(function, addresses, *map(int, grid), int(threads)):
                    raise device.Misuse(f"in {name}, only some threads reach a barrier")

            device.launch(name, run)

        return kernel
