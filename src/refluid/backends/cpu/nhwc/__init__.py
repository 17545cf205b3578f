"""Inference on images whose channels are last, so that a pixel is a row of a matrix."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.nhwc import depthwise, geometry, patches, pooling, training, winograd

__getattr__ = lazy_submodules(__name__)
