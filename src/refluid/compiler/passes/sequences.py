"""Fusing a convolution over sequences with its bias."""

from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.passes.patterns import match, rewrite
from refluid.ops import apply

_CONV = match("sequence_conv", "conv", X="x", Filter="w")


@rewrite(match("elementwise_add", "add", X=_CONV, Y="b"))
def fuse_bias(add: Any, conv: Any, x: Symbol, w: Symbol, b: Symbol) -> Symbol | None:
    if b.stored_shape and b.stored_shape == w.stored_shape[1:] and add.axis in (-1, 1):
        return apply("sequence_conv_layer", X=x, Filter=w, Bias=b, **conv.attrs)
    return None
