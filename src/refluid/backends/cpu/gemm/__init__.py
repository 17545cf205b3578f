"""The matrix product."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.gemm import matmul

__getattr__ = lazy_submodules(__name__)
