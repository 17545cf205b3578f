"""Products in 8 bits, for serving. docs/int8.md says what they compute."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.int8 import instructions, matmul

__getattr__ = lazy_submodules(__name__)
