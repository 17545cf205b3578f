"""Convolutions whose parameters do not train, as the passes rewrite them."""

from typing import Any

import numpy as np

from refluid.ops import Op, constant, floats, optional
from refluid.ops.nn.batch_norm import batch_norm
from refluid.ops.nn.convolution import conv2d
from refluid.ops.nn.windows import channels_first, in_layout, join_shape, split_shape
from refluid.values import Array, Spec


class conv2d_batch_norm(conv2d):
    """`conv2d`, plus Shift for each channel, then `batch_norm` with its running statistics.

    Without Scale and the rest it is a plain convolution.
    """

    inputs = {"Input": floats, "Filter": floats} | dict.fromkeys(
        ("Shift", "Scale", "Bias", "Mean", "Variance"), optional(floats)
    )
    outputs = {"Output": constant(floats)}
    differentiable = False
    epsilon: float = 1e-5
    output_format: str = ""  # if it is not that of the input

    def infer(self, *inputs: Spec) -> Spec:  # type: ignore[override]
        input, filter, shift, scale, bias, mean, variance = inputs
        output = super().infer(input, filter, None, None)
        norm = batch_norm({"data_layout": self.data_format, "epsilon": self.epsilon})
        norm.check(output, Shift=shift, Scale=scale, Bias=bias, Mean=mean, Variance=variance)
        parts = split_shape(output.shape, self.data_format)
        return output.replace(join_shape(*parts, self.output_format or self.data_format))

    def folded(self, filter: Any, *norm: Any) -> tuple[Array, Array | None]:
        """The filter and the bias of one convolution that does it all."""
        shift, scale, bias, mean, variance = norm
        if scale is None:
            return filter, shift
        gain = scale / np.sqrt(variance + self.epsilon)
        mean = mean if shift is None else mean - shift
        return filter * gain[:, None, None, None], bias - mean * gain

    def run(self, *inputs: Array) -> Array:
        input, (filter, bias) = inputs[0], self.folded(*inputs[1:])
        image = channels_first(input, self.data_format)
        result = self.products_for(input, filter).result(image, filter, bias)
        return in_layout(result, self.output_format or self.data_format)


class to_channels_first(Op):
    """NHWC as NCHW. Unlike `transpose`, it keeps the LoD."""

    views, differentiable = True, False

    def infer(self, x: Spec) -> Spec:
        return x.replace(join_shape(*split_shape(x.shape, "NHWC"), "NCHW"))

    def run(self, x: Array) -> Array:
        return in_layout(channels_first(x, "NHWC"), "NCHW")
