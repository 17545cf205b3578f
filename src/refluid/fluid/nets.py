"""Common groups of layers."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import Variable
from refluid.fluid.layers.windows import Sizes

__all__ = [
    "glu",
    "img_conv_group",
    "scaled_dot_product_attention",
    "sequence_conv_pool",
    "simple_img_conv_pool",
]


def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: Sizes,
    pool_size: Sizes,
    pool_stride: Sizes,
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Sizes = 1,
    conv_padding: Any = 0,
    conv_dilation: Sizes = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Variable:
    """`conv2d`, then `pool2d`."""
    features = layers.conv2d(
        input,
        num_filters,
        filter_size,
        conv_stride,
        conv_padding,
        conv_dilation,
        conv_groups,
        param_attr,
        bias_attr,
        use_cudnn,
        act,
    )
    return layers.pool2d(features, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: Sizes,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Sizes = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Variable:
    """Convolutions, each perhaps with batch norm and dropout, then `pool2d`: one stage of VGG.

    The settings of the convolutions are one value for all, or a list with one for each.
    """
    assert isinstance(conv_num_filter, list | tuple), "conv_num_filter must be a list"
    count = len(conv_num_filter)
    given = (
        conv_filter_size,
        conv_padding,
        param_attr,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    settings = [each if hasattr(each, "__len__") else [each] * count for each in given]
    assert {count} == set(map(len, settings)), f"each list of settings must have {count} entries"
    for width, size, padding, attr, normalized, drop_rate in zip(conv_num_filter, *settings):
        act = None if normalized else conv_act
        input = layers.conv2d(input, width, size, padding=padding, param_attr=attr, act=act)
        if normalized:
            input = layers.batch_norm(input, conv_act)
            if abs(drop_rate) > 1e-5:
                input = layers.dropout(input, drop_rate)
    return layers.pool2d(input, pool_size, pool_type, pool_stride)


def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: Any = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: Any = None,
) -> Variable:
    """`sequence_conv`, then `sequence_pool`."""
    features = layers.sequence_conv(
        input, num_filters, filter_size, param_attr=param_attr, bias_attr=bias_attr, act=act
    )
    return layers.sequence_pool(features, pool_type)


def glu(input: Variable, dim: int = -1) -> Variable:
    """The first half of `input` along `dim`, gated by the sigmoid of the second."""
    value, gate = layers.split(input, 2, dim)
    return layers.elementwise_mul(value, layers.sigmoid(gate))


def _check_attention(queries: Variable, keys: Variable, values: Variable, heads: int) -> None:
    given = queries, keys, values
    if not all(isinstance(x, Variable) and x.dtype == queries.dtype for x in given):
        raise TypeError("queries, keys and values must be Variables of one dtype")
    q, k, v = (list(x.shape) for x in given)
    if not len(q) == len(k) == len(v) == 3 or q[2] != k[2] or k[1] != v[1]:
        raise ValueError(
            f"queries {q}, keys {k} and values {v} must be [batch, m, width], "
            "[batch, n, width] and [batch, n, any width]"
        )
    if k[2] % heads or v[2] % heads:
        raise ValueError(f"the widths {k[2]} and {v[2]} must divide into {heads} heads")


def scaled_dot_product_attention(
    queries: Variable,
    keys: Variable,
    values: Variable,
    num_heads: int = 1,
    dropout_rate: float = 0.0,
) -> Variable:
    """Attention over [batch, step, width]. Several heads first project their three inputs."""
    _check_attention(queries, keys, values, num_heads)
    scale = (keys.shape[2] // num_heads) ** -0.5
    if num_heads > 1:
        projected = [layers.fc(x, x.shape[2], 2) for x in (queries, keys, values)]
        queries, keys, values = (
            layers.transpose(
                layers.reshape(x, [0, 0, num_heads, x.shape[2] // num_heads]), [0, 2, 1, 3]
            )
            for x in projected
        )
    scores = layers.matmul(layers.scale(queries, scale), keys, transpose_y=True)
    if -1 in scores.shape[1:]:
        weights = layers.softmax(scores)
    else:  # as Fluid builds it, so that later variables have the same names
        weights = layers.reshape(scores, [-1, scores.shape[-1]], act="softmax")
        weights = layers.reshape(weights, scores.shape)
    if dropout_rate:
        weights = layers.dropout(weights, dropout_rate)
    mixed = layers.matmul(weights, values)
    if num_heads == 1:
        return mixed
    return layers.reshape(layers.transpose(mixed, [0, 2, 1, 3]), [0, 0, num_heads * mixed.shape[3]])
