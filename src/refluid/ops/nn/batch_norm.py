"""Batch normalisation, which keeps running statistics for use after training."""

from typing import Any

import numpy as np

from refluid.ops import Value, apply, constant, floats, need, scratch, size, stands_for
from refluid.ops.nn.normalization import Gradients, Normalization, OverSets
from refluid.ops.nn.windows import Shape, is_channels_last
from refluid.values import Array, Spec, Tensor


class batch_norm(Normalization):
    """A set is one channel of the whole batch. SavedVariance is 1 / sqrt(variance + epsilon).

    In training, a batch with one value in each channel has no variance, and passes unchanged.
    """

    inputs = {
        "X": floats,
        "Scale": floats,
        "Bias": floats,
        "Mean": constant(floats),
        "Variance": constant(floats),
        "MomentumTensor": stands_for("momentum"),
    }
    outputs = {
        "SavedMean": scratch,
        "SavedVariance": scratch,
        "Y": floats,
        "MeanOut": constant(floats),
        "VarianceOut": constant(floats),
    }
    views = True  # of Mean and Variance, when it does not train
    momentum: float = 0.9
    is_test: bool = False
    use_global_stats: bool = False
    trainable_statistics: bool = False
    data_layout: str = "NCHW"

    @property
    def frozen(self) -> bool:
        """Whether it normalises with the running statistics, and leaves them as they are."""
        return self.use_global_stats or (self.is_test and not self.trainable_statistics)

    def arrangement(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        need(len(shape) > 1, "X must have a rank of at least 2")
        axis = len(shape) - 1 if is_channels_last(self.data_layout) else 1
        return (size(shape[:axis]), shape[axis], size(shape[axis + 1 :])), (0, 2), (1,)

    def infer(
        self, x: Spec, scale: Spec, bias: Spec, mean: Spec, variance: Spec
    ) -> tuple[Spec, ...]:
        self.check(x, Scale=scale, Bias=bias, Mean=mean, Variance=variance)
        return mean, variance, x, mean, variance

    def run(
        self, x: Array, scale: Array, bias: Array, mean_tensor: Tensor, variance_tensor: Tensor
    ) -> tuple[Any, ...]:
        norm_groups, mean, variance = (
            self.norm_groups(x.shape),
            mean_tensor.data,
            variance_tensor.data,
        )
        if self.frozen or norm_groups.members <= 1:
            inverse = 1 / np.sqrt(variance + self.epsilon)
            gain = scale * inverse
            y = norm_groups.rescale(x, gain, bias - mean * gain) if self.frozen else x.copy()
            return mean.copy(), inverse, y, mean_tensor, variance_tensor
        batch_mean, batch_variance, y = norm_groups.normalize(x, scale, bias, self.epsilon)
        return (
            batch_mean,
            1 / np.sqrt(batch_variance + self.epsilon),
            y,
            mean * self.momentum + batch_mean * (1 - self.momentum),
            variance * self.momentum + batch_variance * (1 - self.momentum),
        )

    def backward(
        self, x: Array, scale: Array, saved_mean: Array, saved_variance: Array, d_y: Array
    ) -> Gradients:
        norm_groups = self.norm_groups(x.shape)
        if norm_groups.members <= 1 and not self.frozen:
            return d_y, np.zeros_like(scale), np.zeros_like(scale)
        return norm_groups.gradients(x, scale, saved_mean, saved_variance, d_y, not self.frozen)

    def grad(  # type: ignore[override]
        self, x: Value, scale: Value, saved_mean: Value, saved_variance: Value, d_y: Value
    ) -> tuple[Value, ...]:
        if self.frozen:
            return self.rule(x, scale, d_y, (saved_mean, saved_variance))
        passed = self.helper("if_alone_in_set", X=d_y)
        d_x, d_scale, d_bias = self.rule(x, scale, d_y - passed)
        return d_x + passed, d_scale, d_bias


class if_alone_in_set(OverSets):
    """X if each of its groups has one member, and otherwise zeros."""

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array) -> Array:
        return x.copy() if self.norm_groups(x.shape).members == 1 else np.zeros_like(x)

    def grad(self, d_out: Value) -> Value:
        return apply("if_alone_in_set", X=d_out, **self.attrs)


class inplace_abn(batch_norm):
    """Batch normalisation, then `leaky_relu` or `elu` with the slope or scale `alpha`."""

    activation: str = ""
    alpha: float = 0.1
    grad = None  # type: ignore[assignment]

    def arrangement(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        known = self.activation in ("", "identity", "leaky_relu", "elu")
        need(known, f"activation is {self.activation!r}, but must be leaky_relu, elu or identity")
        return super().arrangement(shape)

    def run(
        self, x: Array, scale: Array, bias: Array, mean_tensor: Tensor, variance_tensor: Tensor
    ) -> tuple[Any, ...]:
        outputs = super().run(x, scale, bias, mean_tensor, variance_tensor)
        if self.activation in ("leaky_relu", "elu"):
            y = outputs[2]
            np.copyto(y, self.alpha * (np.expm1(y) if self.activation == "elu" else y), where=y < 0)
        return outputs

    def backward(  # type: ignore[override]
        self, x: Array, scale: Array, saved_mean: Array, saved_variance: Array, y: Array, d_y: Array
    ) -> Gradients:
        if self.activation in ("leaky_relu", "elu"):
            derivative = y + self.alpha if self.activation == "elu" else self.alpha
            d_y = np.where(y > 0, d_y, d_y * derivative)
        return super().backward(x, scale, saved_mean, saved_variance, d_y)
