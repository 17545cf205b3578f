"""Convolutions, their transposes, and the gradients of both."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cuda.cudnn import Products
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.compiler.unsupported import require
from refluid.ops.nn.convolution import conv2d_transpose
from refluid.values import Spec

_TYPES = "conv2d", "depthwise_conv2d", "conv2d_transpose", "depthwise_conv2d_transpose"


@kernel_for(*_TYPES, *(f"{name}_backward" for name in _TYPES))
def cudnn_convolution(op: Any, input: Spec, filter: Spec) -> Callable[..., Any]:
    geometry, batch = op.geometry(input.shape, filter.shape), input.shape[0]
    require(input.dtype == "float32", "it is not in float32")
    require(batch and len(geometry) == 2, "it has no images, or they are not flat")
    require(all(a.before == a.after for a in geometry), "it pads two sides unequally")
    fits = all(a.size > 0 and a.dilated_size <= a.size + 2 * a.before for a in geometry)
    require(fits, "its window is larger than the image")

    result = batch, filter.shape[0], *(axis.output_size for axis in geometry)
    image = batch, filter.shape[1] * op.groups, *(axis.size for axis in geometry)
    products = Products(result, image, filter.shape, geometry)
    forward, backward = (
        ("image", "result") if isinstance(op, conv2d_transpose) else ("result", "image")
    )
    made = {"d_input": backward, "d_filter": "filter"} if op.backward_for else {"output": forward}
    for name in op.wanted & made.keys():
        products.built(made[name])
    return op.replace(products=lambda geometry, groups: products).run
