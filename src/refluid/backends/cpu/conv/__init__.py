"""Convolution and pooling of images."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.conv import winograd

__getattr__ = lazy_submodules(__name__)
