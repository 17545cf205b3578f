"""Fusing a product with its bias, and an activation with what comes before it."""

from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.ops import apply, apply_all
from refluid.runtime.rewriting import match, rewrite, stored_shape


@rewrite(match("elementwise_add", "add", X=match("mul", "mul", X="x", Y="w"), Y="b"))
def fuse_bias(add: Any, mul: Any, x: Symbol, w: Symbol, b: Symbol) -> Symbol | None:
    is_layer = len(stored_shape(w)) == 2 and stored_shape(b) == stored_shape(w)[1:]
    if is_layer and add.axis in (-1, mul.x_num_col_dims):
        return apply("fc", Input=x, W=w, Bias=b, in_num_col_dims=mul.x_num_col_dims)
    return None


@rewrite(match("relu tanh sigmoid", "act", X=match("fc", "fc", Input="x", W="w", Bias="b")))
def fuse_activation(act: Any, fc: Any, x: Symbol, w: Symbol, b: Symbol | None) -> Symbol | None:
    if fc.activation_type:
        return None
    return apply("fc", Input=x, W=w, Bias=b, **fc.attrs | {"activation_type": act.type})


_BINARY = match("elementwise_add elementwise_mul", "binary", X="x", Y="y")


@rewrite(match("relu tanh sigmoid", "act", X=_BINARY))
def fuse_elementwise(act: Any, binary: Any, x: Symbol, y: Symbol) -> Symbol:
    functors = [act.type, binary.type]
    return apply("elementwise_activation", X=x, Y=y, functor_list=functors, axis=binary.axis)


_KEPT = {"X": "x", "Y": "y", "Out": "out", "IntermediateOut": "inner", "Out@GRAD": "d_out"}


@rewrite(match("fused_elemwise_activation_backward", "backward", **_KEPT))
def skip_unread_inner(
    backward: Any, x: Symbol, y: Symbol, out: Symbol, inner: Symbol | None, d_out: Symbol
) -> tuple[Symbol, ...] | None:
    """The slope of `unary(binary(x, y))` follows from the result, so the inner one can go."""
    if inner is None or not backward.unary_last:
        return None
    given = {"X": x, "Y": y, "Out": out, "Out@GRAD": d_out}
    return tuple(apply_all(backward.type, **given, **backward.attrs).values())
