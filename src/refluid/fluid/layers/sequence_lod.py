"""Layers on variable-length sequences. Each works on the innermost level of a LoD."""

from collections.abc import Iterable, Sequence
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.utils import convert_to_list
from refluid.ops import apply

__all__ = [
    "add_position_encoding",
    "im2sequence",
    "lod_append",
    "lod_reset",
    "row_conv",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_scatter",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
]


def lod_reset(
    x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None
) -> Variable:
    """x under y's LoD; else under the offsets that y holds; else under those in `target_lod`."""
    if y is None and target_lod is None:
        raise ValueError("lod_reset needs y or target_lod")
    return apply("lod_reset", X=x, Y=y, target_lod=target_lod if y is None else None)


def lod_append(x: Variable, level: Variable | Iterable[int]) -> Variable:
    """x with these offsets as one more level, below those that it has."""
    if x is None or not isinstance(level, Variable | Iterable):
        raise ValueError("lod_append needs a Variable, and offsets in a list or a Variable")
    offsets = {"Y" if isinstance(level, Variable) else "target_lod": level}
    return LayerHelper("lod_append").apply("lod_reset", X=x, append=True, **offsets)


def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Variable:
    """One row for each sequence, by average, sum, sqrt, max, first or last; `pad_value` if empty.

    "sqrt" is the sum over the square root of the length.
    """
    pooltype = pool_type.upper()
    return apply("sequence_pool", X=input, pooltype=pooltype, is_test=is_test, pad_value=pad_value)


def sequence_first_step(input: Variable) -> Variable:
    """Each sequence's first row."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Variable) -> Variable:
    """Each sequence's last row."""
    return sequence_pool(input, "last")


def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """The softmax over each sequence of a column of scores."""
    return apply("sequence_softmax", name, X=input)


def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A convolution along each sequence that keeps its length.

    A step's window starts `padding_start` steps from it, and by default is centred on it.
    """
    layer = LayerHelper("sequence_conv", **locals())
    shape = [filter_size * layer.input().shape[1], num_filters]
    out = layer.apply(
        "sequence_conv",
        X=input,
        Filter=layer.create_parameter(layer.param_attr, shape, input.dtype),
        contextLength=filter_size,
        contextStart=-(filter_size // 2) if padding_start is None else padding_start,
        contextStride=filter_stride,
    )
    return layer.append_activation(layer.append_bias_op(out))


def row_conv(
    input: Variable, future_context_size: int, param_attr: Any = None, act: str | None = None
) -> Variable:
    """For each column, a weighted sum of each step and the next `future_context_size`."""
    layer = LayerHelper("row_conv", **locals())
    shape = [future_context_size + 1, layer.input().shape[-1]]
    weight = layer.create_parameter(layer.param_attr, shape, input.dtype)
    return layer.append_activation(layer.apply("row_conv", X=input, Filter=weight))


def add_position_encoding(
    input: Variable, alpha: float, beta: float, name: str | None = None
) -> Variable:
    """`alpha * input`, plus `beta` times the sines and cosines that stand for each position."""
    return apply("add_position_encoding", name, X=input, alpha=alpha, beta=beta)


def im2sequence(
    input: Variable,
    filter_size: int | Sequence[int] = 1,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    input_image_size: Variable | None = None,
    out_stride: int | Sequence[int] = 1,
    name: str | None = None,
) -> Variable:
    """Each image as the sequence of its windows. Four paddings are above, left, below and right."""
    if isinstance(padding, Sequence) and len(padding) == 2:
        padding = [*padding, *padding]
    return apply(
        "im2sequence",
        name,
        X=input,
        Y=input_image_size,
        kernels=convert_to_list(filter_size, 2, "filter_size"),
        strides=convert_to_list(stride, 2, "stride"),
        paddings=convert_to_list(padding, 4, "padding"),
        out_stride=convert_to_list(out_stride, 2, "out_stride"),
    )


def sequence_expand(
    x: Variable, y: Variable, ref_level: int = -1, name: str | None = None
) -> Variable:
    """x's i-th sequence (or row), as often as y's i-th sequence at `ref_level` is long."""
    return apply("sequence_expand", name, X=x, Y=y, ref_level=ref_level)


def sequence_expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """x's i-th row at every step of y's i-th sequence, with y's LoD."""
    return apply("sequence_expand_as", name, X=x, Y=y)


def sequence_concat(input: Sequence[Variable], name: str | None = None) -> Variable:
    """Join the i-th sequences of all the inputs, for each i."""
    if not isinstance(input, list | tuple):
        raise TypeError(f"sequence_concat takes a list of Variables, not {type(input).__name__}")
    return apply("sequence_concat", name, X=input)


def sequence_slice(
    input: Variable, offset: Variable, length: Variable, name: str | None = None
) -> Variable:
    """`length[i]` steps of sequence i, from step `offset[i]` on."""
    out = apply("sequence_slice", name, X=input, Offset=offset, Length=length)
    offset.stop_gradient = length.stop_gradient = True
    return out


def sequence_reverse(x: Variable, name: str | None = None) -> Variable:
    """Each sequence back to front."""
    return apply("sequence_reverse", name, X=x)


def sequence_reshape(input: Variable, new_dim: int) -> Variable:
    """Each sequence's numbers, cut into rows of `new_dim`."""
    return apply("sequence_reshape", X=input, new_dim=new_dim)


def sequence_scatter(
    input: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """input, with sequence i of `updates` added to row i at the columns that `index` gives."""
    return apply("sequence_scatter", name, X=input, Ids=index, Updates=updates)


def sequence_enumerate(
    input: Variable, win_size: int, pad_value: int = 0, name: str | None = None
) -> Variable:
    """For each id, the n-gram that starts at it, with `pad_value` past the sequence's end."""
    return apply("sequence_enumerate", name, X=input, win_size=win_size, pad_value=pad_value)


def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: int | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """`[sequences, steps, ...]`, filled up to `maxlen` or to the longest; and the lengths."""
    out = apply("sequence_pad", name, X=x, PadValue=pad_value, padded_length=maxlen)
    pad_value.stop_gradient = True
    return out


def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """The first `length[i]` steps of each `x[i]`, as rows with a LoD."""
    out = apply("sequence_unpad", name, X=x, Length=length)
    length.stop_gradient = True
    return out


def sequence_mask(
    x: Variable, maxlen: int | Variable | None = None, dtype: Any = "int64", name: str | None = None
) -> Variable:
    """For each length in x, that many ones and then zeros, up to `maxlen` or the longest."""
    return apply("sequence_mask", name, X=x, maxlen=maxlen, out_dtype=dtype)
