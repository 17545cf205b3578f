"""Fusing a recurrence with its projection, its reverse direction, and its embedding."""

from typing import Any

from refluid.compiler.passes.patterns import match, rewrite
from refluid.ops import apply
from refluid.ops.tracing import Slots

_WEIGHTS = ("Projection", "Shift", "Weight", "Bias")


@rewrite(match("gru lstm", "cell", Input=match("mul", "mul", X="x", Y="p"), Weight="w", Bias="b"))
def fuse_product(cell: Any, mul: Any, x: Any, p: Any, w: Any, b: Any) -> Any:
    if projects(mul, p):
        return _projected(cell, X=x, Projection=p, Weight=w, Bias=b)


@rewrite(
    match(
        "gru lstm",
        "cell",
        Input=match("fc", "fc", Input="x", W="p", Bias="s"),
        Weight="w",
        Bias="b",
    )
)
def fuse_fc(cell: Any, fc: Any, x: Any, p: Any, s: Any, w: Any, b: Any) -> Any:
    if projects(fc, p):
        return _projected(cell, X=x, Projection=p, Shift=s, Weight=w, Bias=b)


def projects(op: Any, weight: Any) -> bool:
    """Whether a `mul` or an `fc` does no more than a recurrence's own projection would."""
    if op.type == "fc":
        return op.in_num_col_dims == 1 and not op.activation_type and not op.padding_weights
    return op.x_num_col_dims == 1 and len(weight.stored_shape) == 2


def fused_attrs(cell: Any) -> dict[str, Any]:
    """The attributes of a `gru` or an `lstm`, as an operator with several directions takes them."""
    attrs = {name: value for name, value in cell.attrs.items() if name != "is_reverse"}
    return attrs | {"backwards": [cell.is_reverse]}


def _projected(cell: Any, **inputs: Any) -> Any:
    return apply(f"projected_{cell.type}", **inputs, **fused_attrs(cell))


def _side(name: str) -> Any:
    weights = {slot: f"{name}_{slot}" for slot in _WEIGHTS}
    return match("projected_gru projected_lstm", name, X="x", **weights)


@rewrite(match("concat", "concat", X=[_side("left"), _side("right")]))
def fuse_both_directions(concat: Any, x: Any, left: Any, right: Any, **weights: Any) -> Any:
    first, second = ({s: weights[f"{side}_{s}"] for s in _WEIGHTS} for side in ("left", "right"))
    if can_pair(concat, left, right, first, second):
        joined = {slot: first[slot] + second[slot] or None for slot in _WEIGHTS}
        both = {"backwards": left.backwards + right.backwards}
        return apply(left.type, X=x, **joined, **left.attrs | both)


def can_pair(concat: Any, left: Any, right: Any, first: Slots, second: Slots) -> bool:
    """Whether two recurrences, with these inputs, can be one operator that is their concat."""
    shapes = {weight.stored_shape for weight in first["Weight"] + second["Weight"]}
    return (
        concat.axis in (1, -1)
        and left.attrs | {"backwards": []} == right.attrs | {"backwards": []}
        and all(bool(first[slot]) == bool(second[slot]) for slot in _WEIGHTS)
        and len(shapes) == 1
        and all(shapes)
    )


_EMBEDDING = match("lookup_table lookup_table_v2", "lookup", W="table", Ids="ids")


@rewrite(match("projected_gru projected_lstm", "layer", X=_EMBEDDING, **{s: s for s in _WEIGHTS}))
def fuse_embedding(layer: Any, lookup: Any, table: Any, ids: Any, **weights: Any) -> Any:
    one_id_a_row = table.stored_shape[1:] == weights["Projection"][0].stored_shape[:1] != ()
    if one_id_a_row and lookup.padding_idx == -1:
        given = {slot: symbols or None for slot, symbols in weights.items()}
        return apply(layer.type, X=table, Ids=ids, **given, **layer.attrs)
