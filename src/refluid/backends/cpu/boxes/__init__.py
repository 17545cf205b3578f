"""Work on boxes: overlaps and non-maximum suppression."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.boxes import overlaps, suppression

__getattr__ = lazy_submodules(__name__)
