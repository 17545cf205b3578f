"""Fusing a convolution over sequences with its bias and activation."""

from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.ops import apply
from refluid.runtime.rewriting import match, rewrite, stored_shape

_CONV = match("sequence_conv", "conv", X="x", Filter="w")
_LAYER = match("sequence_conv_layer", "layer", X="x", Filter="w", Bias="b")


@rewrite(match("elementwise_add", "add", X=_CONV, Y="b"))
def fuse_bias(add: Any, conv: Any, x: Symbol, w: Symbol, b: Symbol) -> Symbol | None:
    if stored_shape(b) and stored_shape(b) == stored_shape(w)[1:] and add.axis in (-1, 1):
        return apply("sequence_conv_layer", X=x, Filter=w, Bias=b, **conv.attrs)
    return None


@rewrite(match("relu tanh sigmoid", "act", X=_LAYER))
def fuse_activation(act: Any, layer: Any, x: Symbol, w: Symbol, b: Symbol) -> Symbol | None:
    if layer.activation:
        return None
    attrs = layer.attrs | {"activation": act.type}
    return apply("sequence_conv_layer", X=x, Filter=w, Bias=b, **attrs)
