"""Layer, group and instance normalisation: one computation, over different groups of elements."""

from typing import Any, NamedTuple

import numpy as np

from refluid.ops import (
    Op,
    Value,
    apply,
    constant,
    fits,
    floats,
    lookup,
    need,
    optional,
    same_dtype,
    scratch,
    size,
)
from refluid.ops.nn.windows import Shape, is_channels_last, split_shape
from refluid.values import Array, Spec

Gradients = tuple[Array | None, ...]


class NormGroups(NamedTuple):
    """X seen as `shape`: each group runs along `axes`, and Scale and Bias along `channels`.

    Its methods take and give X in its own shape, and everything else flat.
    """

    shape: Shape
    axes: Shape
    channels: Shape

    @property
    def members(self) -> int:
        return size([self.shape[axis] for axis in self.axes])

    @property
    def width(self) -> int:
        return size([self.shape[axis] for axis in self.channels])

    def mean(self, x: Array) -> Array:
        return x.sum(self.axes, keepdims=True) / max(self.members, 1)

    def by_set(self, values: Array) -> Array:
        return values.reshape([1 if i in self.axes else n for i, n in enumerate(self.shape)])

    def by_channel(self, values: Array) -> Array:
        return values.reshape([n if i in self.channels else 1 for i, n in enumerate(self.shape)])

    def collect(self, x: Array) -> Array:
        """The sum over each channel."""
        return x.sum(tuple(i for i in range(x.ndim) if i not in self.channels)).reshape(-1)

    def rescale(self, x: Array, scale: Array, bias: Array) -> Array:
        y = x.reshape(self.shape) * self.by_channel(scale)
        y += self.by_channel(bias)
        return y.reshape(x.shape)

    def normalize(
        self, x: Array, scale: Array | None, bias: Array | None, epsilon: float
    ) -> tuple[Array, Array, Array]:
        """The means, the variances, and the result."""
        mean = self.mean(x.reshape(self.shape))
        y = x.reshape(self.shape) - mean
        variance = self.mean(y * y)
        y /= np.sqrt(variance + epsilon)
        if scale is not None:
            y *= self.by_channel(scale)
        if bias is not None:
            y += self.by_channel(bias)
        return mean.reshape(-1), variance.reshape(-1), y.reshape(x.shape)

    def gradients(
        self, x: Array, scale: Array | None, mean: Array, inverse: Array, d_y: Array, moving: bool
    ) -> Gradients:
        """Those of X, Scale and Bias. `moving` says that the statistics depend on X."""
        d_y, inverse = d_y.reshape(self.shape), self.by_set(inverse)
        standard = (x.reshape(self.shape) - self.by_set(mean)) * inverse
        d_standard = d_y if scale is None else d_y * self.by_channel(scale)
        if moving:
            d_standard = (
                d_standard - self.mean(d_standard) - standard * self.mean(d_standard * standard)
            )
        return (
            (d_standard * inverse).reshape(x.shape),
            self.collect(d_y * standard),
            self.collect(d_y),
        )


class UnevenGroups(NormGroups):
    """`groups` runs of channels, of which the last are shorter. `axes` span only one channel."""

    groups: int

    @property
    def run_length(self) -> int:
        return -(-self.width // self.groups)

    def mean(self, x: Array) -> Array:
        means = super().mean(x).reshape(len(x), self.width)
        for start in range(0, self.width, self.run_length):
            run = means[:, start : start + self.run_length]
            run[...] = run.mean(1, keepdims=True)
        return super().by_set(means)

    def by_set(self, values: Array) -> Array:
        return super().by_set(values.repeat(self.run_length, 1)[:, : self.width])

    def normalize(self, x: Array, *parameters: Any) -> Any:
        *statistics, y = super().normalize(x, *parameters)
        firsts = np.minimum(np.arange(self.groups) * self.run_length, self.width - 1)
        return *(each.reshape(len(x), self.width)[:, firsts] for each in statistics), y


class Normalization(Op):
    """Y = (X - mean) / sqrt(variance + epsilon) * Scale + Bias, with the statistics of each set."""

    inputs = {"X": floats, "Scale": optional(floats), "Bias": optional(floats)}
    outputs = {"Mean": scratch, "Variance": scratch, "Y": floats}
    arithmetic: Any = NormGroups
    epsilon: float = 1e-5

    def arrangement(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        """The fields of the NormGroups of an input of this shape."""
        raise NotImplementedError

    def norm_groups(self, shape: Shape) -> NormGroups:
        return self.arithmetic(*self.arrangement(shape))

    def check(self, x: Spec, **parameters: Spec | None) -> NormGroups:
        need(self.epsilon >= 0, f"epsilon is {self.epsilon}, but must not be negative")
        same_dtype(x, *parameters.values())
        norm_groups = self.norm_groups(x.shape)
        for name, parameter in parameters.items():
            need(
                not parameter
                or (parameter.ndim == 1 and fits(parameter.shape[0], norm_groups.width)),
                f"{name} must have the shape [{norm_groups.width}], a number for each channel",
            )
        return norm_groups

    def helper(self, op_type: str, **inputs: Value) -> Value:
        """Apply one of the operators below to this one's groups."""
        attrs = {name: v for name, v in self.attrs.items() if name in OverSets.converters}
        return apply(op_type, **inputs, **attrs, norm=self.type)

    def rule(
        self, x: Value, scale: Value | None, d_y: Value, fixed: tuple[Value, Value] | None = None
    ) -> tuple[Value, Value, Value]:
        """`NormGroups.gradients` in operators, for any order. `fixed` is (mean, inverse)."""

        def mean(value: Value) -> Value:
            return self.helper("set_mean", X=value)

        def spread(value: Value) -> Value:
            return self.helper("channel_spread", X=value, Like=x)

        centered = x - (spread(fixed[0]) if fixed else mean(x))
        if fixed:
            inverse = spread(fixed[1])
        else:
            inverse = 1 / apply("sqrt", X=mean(centered * centered) + self.epsilon)
        standard, d_standard = centered * inverse, d_y if scale is None else d_y * spread(scale)
        if not fixed:
            d_standard = d_standard - mean(d_standard) - standard * mean(d_standard * standard)
        d_scale, d_bias = (self.helper("channel_sum", X=v) for v in (d_y * standard, d_y))
        return d_standard * inverse, d_scale, d_bias

    def grad(self, x: Value, scale: Value | None, d_y: Value) -> tuple[Value, ...]:
        return self.rule(x, scale, d_y)


class layer_norm(Normalization):
    """A set is everything from `begin_norm_axis` on, and each of its elements is a channel."""

    begin_norm_axis: int = 1

    def arrangement(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        axis = self.begin_norm_axis
        need(0 < axis < len(shape), f"begin_norm_axis is {axis}, but X has rank {len(shape)}")
        return (size(shape[:axis]), size(shape[axis:])), (1,), (1,)

    def statistics_shape(self, norm_groups: NormGroups) -> Shape:
        return norm_groups.shape[:1]

    def infer(self, x: Spec, scale: Spec | None, bias: Spec | None) -> tuple[Spec, ...]:
        statistics = x.replace(self.statistics_shape(self.check(x, Scale=scale, Bias=bias)), lod=())
        return statistics, statistics, x

    def run(self, x: Array, scale: Array | None, bias: Array | None) -> tuple[Array, ...]:
        norm_groups = self.norm_groups(x.shape)
        mean, variance, y = norm_groups.normalize(x, scale, bias, self.epsilon)
        shape = self.statistics_shape(norm_groups)
        return mean.reshape(shape), variance.reshape(shape), y

    def backward(
        self, x: Array, scale: Array | None, mean: Array, variance: Array, d_y: Array
    ) -> Gradients:
        inverse = 1 / np.sqrt(variance + self.epsilon)
        return self.norm_groups(x.shape).gradients(x, scale, mean, inverse, d_y, True)


class group_norm(Normalization):
    """A set is one of `groups` runs of channels in one image."""

    groups: int
    data_layout: str = "NCHW"

    def arrangement(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        need(len(shape) > 1, "X must have a rank of at least 2")
        batch, channels, sizes = split_shape(shape, self.data_layout)
        need(
            self.groups > 0 and not 0 < channels < self.groups,
            f"{channels} channels do not divide into {self.groups} groups",
        )
        if channels > 0 and channels % self.groups:
            if is_channels_last(self.data_layout):
                return (batch, size(sizes), channels), (1,), (2,)
            return (batch, channels, size(sizes)), (2,), (1,)
        if is_channels_last(self.data_layout):
            return (batch, size(sizes), self.groups, channels // self.groups), (1, 3), (2, 3)
        return (batch, self.groups, channels // self.groups, size(sizes)), (2, 3), (1, 2)

    def norm_groups(self, shape: Shape) -> NormGroups:
        even = super().norm_groups(shape)
        if len(even.channels) == 2:
            return even
        uneven = UnevenGroups(*even)
        uneven.groups = self.groups
        return uneven

    def statistics_shape(self, norm_groups: NormGroups) -> Shape:
        return norm_groups.shape[0], self.groups

    infer, run, backward = layer_norm.infer, layer_norm.run, layer_norm.backward


class instance_norm(Normalization):
    """A set is one channel of one image. SavedVariance holds 1 / sqrt(variance + epsilon)."""

    outputs = {"SavedMean": scratch, "SavedVariance": scratch, "Y": floats}

    def arrangement(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        need(len(shape) > 1, "X must have a rank of at least 2")
        return (*shape[:2], size(shape[2:])), (2,), (1,)

    def statistics_shape(self, norm_groups: NormGroups) -> Shape:
        return (size(norm_groups.shape[:2]),)

    infer = layer_norm.infer

    def run(self, x: Array, scale: Array | None, bias: Array | None) -> tuple[Array, ...]:
        mean, variance, y = self.norm_groups(x.shape).normalize(x, scale, bias, self.epsilon)
        return mean, 1 / np.sqrt(variance + self.epsilon), y

    def backward(
        self, x: Array, scale: Array | None, saved_mean: Array, saved_variance: Array, d_y: Array
    ) -> Gradients:
        return self.norm_groups(x.shape).gradients(x, scale, saved_mean, saved_variance, d_y, True)


class OverSets(Op):
    """A linear map over the groups of the normalisation named `norm`, with its attributes."""

    outputs = {"Out": floats}
    norm: str
    begin_norm_axis: int = 1
    groups: int = 1
    data_layout: str = "NCHW"

    def norm_groups(self, shape: Shape) -> NormGroups:
        normalization: Any = lookup(self.norm)(self.attrs)
        return normalization.norm_groups(shape)


class set_mean(OverSets):
    """Every element replaced by the mean of its set."""

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array) -> Array:
        norm_groups = self.norm_groups(x.shape)
        return (
            np.broadcast_to(norm_groups.mean(x.reshape(norm_groups.shape)), norm_groups.shape)
            .copy()
            .reshape(x.shape)
        )

    def grad(self, d_out: Value) -> Value:
        return apply("set_mean", X=d_out, **self.attrs)


class channel_sum(OverSets):
    """One sum for each channel."""

    def infer(self, x: Spec) -> Spec:
        return x.replace([self.norm_groups(x.shape).width], lod=())

    def run(self, x: Array) -> Array:
        norm_groups = self.norm_groups(x.shape)
        return norm_groups.collect(x.reshape(norm_groups.shape))

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("channel_spread", X=d_out, Like=x_spec, **self.attrs)


class channel_spread(OverSets):
    """One number for each channel, repeated to the shape of Like."""

    inputs = {"X": floats, "Like": constant(floats)}

    def infer(self, like: Spec) -> Spec:
        return like

    def run(self, x: Array, like_spec: Spec) -> Array:
        norm_groups = self.norm_groups(like_spec.shape)
        return (
            np.broadcast_to(norm_groups.by_channel(x), norm_groups.shape)
            .copy()
            .reshape(like_spec.shape)
        )

    def grad(self, d_out: Value) -> Value:
        return apply("channel_sum", X=d_out, **self.attrs)
