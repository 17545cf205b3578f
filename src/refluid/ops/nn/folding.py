"""A convolution and the batch normalisation after it, as one operator for inference."""

from typing import Any

import numpy as np

from refluid.ops import constant, floats, optional
from refluid.ops.nn.batch_norm import batch_norm
from refluid.ops.nn.convolution import conv2d
from refluid.ops.nn.windows import channels_first, in_layout
from refluid.values import Array, Spec, Tensor


class conv2d_batch_norm(conv2d):
    """`conv2d`, plus Shift for each channel, then `batch_norm` with its running statistics.

    The normalisation is folded into the filter, and again whenever a parameter has changed.
    """

    inputs = {
        "Input": floats,
        "Filter": floats,
        "Shift": optional(floats),
        "Scale": floats,
        "Bias": floats,
        "Mean": floats,
        "Variance": floats,
    }
    outputs = {"Output": constant(floats)}
    differentiable = False
    epsilon: float = 1e-5

    def infer(  # type: ignore[override]
        self,
        input: Spec,
        filter: Spec,
        shift: Spec | None,
        scale: Spec,
        bias: Spec,
        mean: Spec,
        variance: Spec,
    ) -> Spec:
        output = super().infer(input, filter, None, None)
        norm = batch_norm({"data_layout": self.data_format, "epsilon": self.epsilon})
        norm.check(output, Shift=shift, Scale=scale, Bias=bias, Mean=mean, Variance=variance)
        return output

    def run(  # type: ignore[override]
        self,
        input: Array,
        filter_tensor: Tensor,
        shift: Array | None,
        scale: Array,
        bias: Array,
        mean: Array,
        variance: Array,
    ) -> Array:
        gain = scale / np.sqrt(variance + self.epsilon)
        kept: dict[Any, Any] = {} if filter_tensor.cache is None else filter_tensor.cache
        folded_gain, filter = kept.get(self.type, (None, None))
        if filter is None or not np.array_equal(folded_gain, gain):
            filter = filter_tensor.data * gain[:, None, None, None]
            kept[self.type] = gain, filter
        bias = bias - (mean if shift is None else mean - shift) * gain
        image = channels_first(input, self.data_format)
        result = self.products_for(input, filter).result(image, filter, bias)
        return in_layout(result, self.data_format)
