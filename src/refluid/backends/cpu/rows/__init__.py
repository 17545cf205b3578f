"""Work along the rows of a matrix: norms, softmax, segments and updates."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.rows import attention, norms, optimizers, segments, softmax

__getattr__ = lazy_submodules(__name__)
