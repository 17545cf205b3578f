"""Fusing a product with its bias, and dropping a value that a gradient can do without."""

from typing import Any

from refluid.compiler.graph import Symbol
from refluid.compiler.passes.patterns import match, rewrite
from refluid.ops import apply, apply_all


@rewrite(match("elementwise_add", "add", X=match("mul", "mul", X="x", Y="w"), Y="b"))
def fuse_bias(add: Any, mul: Any, x: Symbol, w: Symbol, b: Symbol) -> Symbol | None:
    is_layer = len(w.stored_shape) == 2 and b.stored_shape == w.stored_shape[1:]
    if is_layer and add.axis in (-1, mul.x_num_col_dims):
        return apply("fc", Input=x, W=w, Bias=b, in_num_col_dims=mul.x_num_col_dims)
    return None


@rewrite(match("fc", "fc", Input="x", W="w", Bias="b"))
def split_activation(fc: Any, x: Symbol, w: Symbol, b: Symbol | None) -> Symbol | None:
    """A saved `fc` may have one. As an operator of its own, it joins a pointwise group."""
    if fc.activation_type not in ("relu", "tanh", "sigmoid"):
        return None
    linear = apply("fc", Input=x, W=w, Bias=b, **fc.attrs | {"activation_type": ""})
    return apply(fc.activation_type, X=linear)


_SAVED = {"X": "x", "Y": "y", "Out": "out", "IntermediateOut": "inner", "Out@GRAD": "d_out"}


@rewrite(match("fused_elemwise_activation_backward", "backward", **_SAVED))
def skip_unread_inner(
    backward: Any, x: Symbol, y: Symbol, out: Symbol, inner: Symbol | None, d_out: Symbol
) -> tuple[Symbol, ...] | None:
    """The derivative of `unary(binary(x, y))` follows from the result, so the inner one can go."""
    if inner is None or not backward.unary_last:
        return None
    given = {"X": x, "Y": y, "Out": out, "Out@GRAD": d_out}
    return tuple(apply_all(backward.type, **given, **backward.attrs).values())
