"""Fused operators on feature maps."""

from collections.abc import Mapping, Sized
from typing import Any

from refluid.ops import (
    Op,
    Value,
    apply,
    apply_all,
    constant,
    fits,
    floats,
    many,
    need,
    optional,
    same_dtype,
    scratch,
    shapes_fit,
    size,
)
from refluid.ops.composite import Composite
from refluid.ops.fused.dense import activated
from refluid.values import Array, Spec


class conv2d_fusion(Composite):
    """activation(conv2d + Bias + ResidualData). Outputs has its channels in groups."""

    inputs = {"Input": floats, "Filter": floats, "Bias": floats, "ResidualData": optional(floats)}
    outputs = {"Output": floats, "Outputs": many(floats)}
    strides: list[int] = [1, 1]
    paddings: list[int] = [0, 0]
    dilations: list[int] = [1, 1]
    groups: int = 1
    padding_algorithm: str = "EXPLICIT"
    data_format: str = "NCHW"
    activation: str = "relu"
    split_channels: list[int] = []

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(self.split_channels) if slot == "Outputs" else 1

    def compose(self, input: Value, filter: Value, bias: Value, residual_data: Any) -> Any:
        need(self.data_format != "NHWC", "data_format is NHWC, but channels must come first")
        window = {k: v for k, v in self.attrs.items() if k not in ("activation", "split_channels")}
        out = apply("conv2d", Input=input, Filter=filter, **window)
        out = apply("elementwise_add", X=out, Y=bias, axis=1)
        out = activated(out if residual_data is None else out + residual_data, self.activation)
        sections = self.split_channels
        return out, apply("split", X=out, sections=sections, axis=1) if sections else []


class BatchNorm(Composite):
    inputs = {"X": floats, "Scale": floats, "Bias": floats}
    inputs |= dict.fromkeys(["Mean", "Variance"], constant(floats))
    outputs = {"Y": floats} | dict.fromkeys(["MeanOut", "VarianceOut"], constant(floats))
    outputs |= dict.fromkeys(["SavedMean", "SavedVariance"], scratch)
    momentum: float = 0.9
    epsilon: float = 1e-5
    is_test: bool = False
    use_global_stats: bool = False
    data_layout: str = "NCHW"
    act_type = ""

    def compose(self, *inputs: Value) -> Any:
        attrs = {name: getattr(self, name) for name in BatchNorm.converters}
        made = apply_all("batch_norm", **dict(zip(self.inputs, inputs)), **attrs)
        made["Y"] = activated(made["Y"], self.act_type)
        return tuple(made[slot] for slot in self.outputs)


class sync_batch_norm(BatchNorm):
    """`batch_norm`, over the batch of this process."""


class fused_batch_norm_act(BatchNorm):
    """`batch_norm` with channels last, then an activation."""

    data_layout: str = "NHWC"
    act_type: str = "relu"


class fusion_transpose_flatten_concat(Composite):
    """Each X transposed and made a matrix, then all joined, as a detector's heads are."""

    inputs = {"X": many(floats)}
    trans_axis: list[int]
    flatten_axis: int
    concat_axis: int

    def compose(self, x: list[Value]) -> Value:
        moved = [apply("transpose2", X=each, axis=self.trans_axis) for each in x]
        matrices = [apply("flatten2", X=each, axis=self.flatten_axis) for each in moved]
        return apply("concat", X=matrices, axis=self.concat_axis)


class fsp(Op):
    """For each channel of X and each of Y, the mean of their product over the positions."""

    inputs = {"X": floats, "Y": floats}
    linear = "separately"

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        need(x.ndim == y.ndim == 4, "X and Y must have a rank of 4")
        need(fits(x.shape[0], y.shape[0]), "X and Y must have the same number of images")
        need(shapes_fit(x.shape[2:], y.shape[2:]), "X and Y must have one height and width")
        return x.replace([*x.shape[:2], y.shape[1]])

    def run(self, x: Array, y: Array) -> Array:
        return _planes(x) @ _planes(y).mT / size(x.shape[2:])

    def backward(self, x: Array, y: Array, d_out: Array) -> tuple[Array, Array]:
        share = d_out / size(x.shape[2:])
        return (share @ _planes(y)).reshape(x.shape), (share.mT @ _planes(x)).reshape(y.shape)


def _planes(images: Array) -> Array:
    return images.reshape(*images.shape[:2], size(images.shape[2:]))
