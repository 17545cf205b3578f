"""Work on boxes: non-maximum suppression."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.boxes import suppression

__getattr__ = lazy_submodules(__name__)
