"""Running a compiled scan: all the steps of a loop in one call."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.scan import driver

__getattr__ = lazy_submodules(__name__)
