"""Loops of the pointwise IR as machine code, through LLVM and without Numba."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.pointwise import calling, codegen

__getattr__ = lazy_submodules(__name__)
