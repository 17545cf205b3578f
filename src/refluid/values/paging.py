"""Holding a served model's weights once, though kernels read packed copies of them.

The originals go to a temporary file that has no name, and are mapped back as ordinary arrays. Once
one is packed its pages are given up, and the system brings them back only if it is read again.
"""

import mmap
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from refluid.values.scope import Scope
from refluid.values.tensor import Tensor

SMALLEST, SMALLEST_MODEL = 64 << 10, 16 << 20  # bytes


def move_to_file(tensors: Mapping[str, Tensor], scope: Scope) -> None:
    """The scope has just been given these. With no room for the file, they stay as they are."""
    large = {
        name: tensor
        for name, tensor in tensors.items()
        if type(tensor.data) is np.ndarray and tensor.data.nbytes >= SMALLEST
    }
    size = sum(tensor.data.nbytes for tensor in large.values())
    if size < SMALLEST_MODEL or not hasattr(mmap, "MADV_DONTNEED"):  # Windows has none
        return
    with suppress(OSError), tempfile.TemporaryFile() as file:
        starts = []
        for tensor in large.values():
            starts.append(file.seek(-file.tell() % mmap.PAGESIZE, 1))
            file.write(np.ascontiguousarray(tensor.data).reshape(-1).view(np.uint8).data)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        for (name, (data, spec, _)), start in zip(large.items(), starts):
            variable = scope.find_var(name)
            assert variable is not None
            variable.write(Tensor(np.ndarray(data.shape, data.dtype, mapping, start), spec))
            # An update brings a new cache, so pages that differ from the file are never given up.
            cache = variable.holder.read().cache
            cache[page_out] = partial(mapping.madvise, mmap.MADV_DONTNEED, start, data.nbytes)


def page_out(*tensors: Tensor) -> None:
    """Give up the memory of those that are as their file has them."""
    for tensor in tensors:
        if tensor.cache and (release := tensor.cache.get(page_out)):
            with suppress(OSError):  # the process has locked its memory
                release()
