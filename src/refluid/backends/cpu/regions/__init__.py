"""Work on regions of interest: pooling them out of feature maps."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.regions import pooling

__getattr__ = lazy_submodules(__name__)
