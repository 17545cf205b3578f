"""Embeddings, normalization, dropout and other layers that keep a tensor's layout."""

from typing import Any

from refluid.ir import need
from refluid.onnx.exporters.images import channels_first, in_layout
from refluid.onnx.exporters.math import aligned_to_axis
from refluid.onnx.graph import Term, full, ox, vector
from refluid.onnx.lod import sequences
from refluid.onnx.table import export_each, exports


@exports("lookup_table_v2")
def _embedding(op: Any, w: Term, ids: Term) -> Term:
    ids = vector(ids)
    if op.padding_idx == -1:
        return w.take(ids)
    is_real = ~ids.equals(op.padding_idx)
    return w.take(ids.where(is_real)).where(is_real.unsqueeze(-1))


@exports("fused_embedding_seq_pool")
def _pooled_embedding(op: Any, w: Term, ids: Term) -> Term:
    return sequences(ids).reduce("Sum", ox.Flatten(_embedding(op, w, ids)))


@exports("dropout")
def _dropout(op: Any, x: Term) -> Term:
    need(op.is_test, "it is in training mode; save the program's clone(for_test=True)")
    return x if op.factor == 1 else x * op.factor


@exports("batch_norm")
def _batch_norm(op: Any, x: Term, scale: Term, bias: Term, mean: Term, variance: Term) -> Any:
    need(op.frozen, "it is in training mode; save the program's clone(for_test=True)")
    images = channels_first(x, op.data_layout)
    y = ox.BatchNormalization(images, scale, bias, mean, variance, epsilon=op.epsilon)
    return in_layout(y, x.ndim, op.data_layout), mean, variance


@exports("layer_norm")
def _layer_norm(op: Any, x: Term, scale: Term | None, bias: Term | None) -> Term:
    sizes = x.sizes(op.begin_norm_axis)
    scale = scale.reshape(sizes) if scale else full(sizes, 1, x.dtype)
    bias = bias and bias.reshape(sizes)
    return ox.LayerNormalization(x, scale, bias, axis=op.begin_norm_axis, epsilon=op.epsilon)


def _standardized(x: Term, axes: range, epsilon: float) -> Term:
    centered = x - x.reduce("Mean", *axes, keep=True)
    return centered / ox.Sqrt((centered * centered).reduce("Mean", *axes, keep=True) + epsilon)


def _rescaled(x: Term, ndim: int, axis: int, scale: Term | None, bias: Term | None) -> Term:
    x = x * aligned_to_axis(scale, ndim, axis) if scale else x
    return x + aligned_to_axis(bias, ndim, axis) if bias else x


@exports("instance_norm")
def _instance_norm(op: Any, x: Term, scale: Term | None, bias: Term | None) -> Term:
    standard = _standardized(x.unsqueeze(-1), range(2, x.ndim + 1), op.epsilon).squeeze(-1)
    return _rescaled(standard, x.ndim, 1, scale, bias)


@exports("group_norm")
def _group_norm(op: Any, x: Term, scale: Term | None, bias: Term | None) -> Term:
    images = channels_first(x, op.data_layout)
    channels = x.shape[-1 if op.data_layout == "NHWC" else 1]
    need(channels < 0 or channels % op.groups == 0, "ONNX needs groups of equal size")
    groups = images.reshape(x.size(0), op.groups, images.size(1) / op.groups, images.sizes(2))
    standard = _standardized(groups, range(2, x.ndim + 1), op.epsilon).reshape(images.sizes())
    return in_layout(_rescaled(standard, x.ndim, 1, scale, bias), x.ndim, op.data_layout)


@exports("lrn")
def _lrn(op: Any, x: Term) -> Term:
    attrs = {"size": op.n, "alpha": op.alpha * op.n, "beta": op.beta, "bias": op.k}
    return in_layout(ox.LRN(channels_first(x, op.data_format), **attrs), 4, op.data_format)


@exports("prelu")
def _prelu(op: Any, x: Term, alpha: Term) -> Term:
    if op.mode == "element":
        return ox.PRelu(x, alpha.reshape(x.sizes(1)))
    return ox.PRelu(x, alpha.reshape(-1, *[1] * (x.ndim - 2)))


@exports("maxout")
def _maxout(op: Any, x: Term) -> Term:
    axis = op.axis % x.ndim
    runs = x.reshape(x.sizes(0, axis), x.size(axis) / op.groups, op.groups, x.sizes(axis + 1))
    return runs.reduce("Max", axis + 1)


@exports("bilinear_tensor_product")
def _bilinear(op: Any, x: Term, y: Term, weight: Term, bias: Term | None) -> Term:
    out = (x @ weight * y).reduce("Sum", 2).transpose(1, 0)
    return out + bias if bias else out


export_each(
    {
        "affine_channel": lambda op, x, scale, bias: _rescaled(x, x.ndim, op.axis, scale, bias),
        "lookup_table": lambda op, w, ids: _embedding(op, w, ids.squeeze(-1)),
        "norm": lambda op, x: (
            x / ox.Sqrt((x * x).reduce("Sum", op.axis % x.ndim, keep=True) + op.epsilon)
        ),
        "softmax": lambda op, x: ox.Softmax(x, axis=op.axis),
    }
)
