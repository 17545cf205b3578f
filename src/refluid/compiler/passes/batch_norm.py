"""Folding a batch normalisation that does not train into the convolution before it."""

from typing import Any

from refluid.compiler.graph import Graph, Symbol
from refluid.compiler.passes.patterns import Pattern, match, rewrite
from refluid.ops import apply
from refluid.ops.nn.windows import is_channels_last

_CONVOLUTION = match("conv2d depthwise_conv2d", "conv", Input="x", Filter="filter")


def skip_frozen_statistics(graph: Graph) -> None:
    """A frozen normalisation writes its statistics back unchanged, so read the originals."""
    originals: dict[Symbol, Symbol] = {}
    for node in graph.nodes:
        if node.op.type == "batch_norm" and node.op.frozen:  # type: ignore[attr-defined]
            for slot in "Mean", "Variance":
                for new, old in zip(node.outputs[f"{slot}Out"], node.inputs[slot]):
                    originals[new] = originals.get(old, old)
    graph.substitute(originals)


def _normalized(pattern: Pattern) -> Pattern:
    parameters = {slot: slot.lower() for slot in ("Scale", "Bias", "Mean", "Variance")}
    return match("batch_norm", "norm", X=pattern, **parameters)


@rewrite(_normalized(_CONVOLUTION))
@rewrite(_normalized(match("elementwise_add", "add", X=_CONVOLUTION, Y="shift")))
def fold_batch_norm(
    norm: Any,
    conv: Any,
    x: Symbol,
    filter: Symbol,
    scale: Symbol,
    bias: Symbol,
    mean: Symbol,
    variance: Symbol,
    add: Any = None,
    shift: Symbol | None = None,
) -> tuple[Symbol, ...] | None:
    last = is_channels_last(conv.data_format)
    if not (norm.frozen and filter.stored_shape and last == is_channels_last(norm.data_layout)):
        return None
    by_channel = (-1, 3) if last else (1,)
    if add and not (
        add.axis in by_channel and shift and shift.stored_shape == filter.stored_shape[:1]
    ):
        return None
    y = apply(
        "conv2d_batch_norm",
        Input=x,
        Filter=filter,
        Shift=shift,
        Scale=scale,
        Bias=bias,
        Mean=mean,
        Variance=variance,
        epsilon=norm.epsilon,
        **conv.attrs,
    )
    # What nothing reads is dropped.
    inverse = apply("rsqrt", X=apply("scale", X=variance, bias=norm.epsilon))
    return apply("assign", X=mean), inverse, y
