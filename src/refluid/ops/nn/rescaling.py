"""Operators that rescale their input by something other than its mean and variance."""

import numpy as np

from refluid.ops import (
    Op,
    Value,
    apply,
    axis_of,
    constant,
    fits,
    floats,
    need,
    optional,
    same_dtype,
    scratch,
    size,
)
from refluid.ops.nn.windows import is_channels_last
from refluid.values import Array, Spec


def _one_for_each_channel(channels: int, **parameters: Spec | None) -> None:
    for name, parameter in parameters.items():
        need(
            parameter and parameter.ndim == 1 and fits(parameter.shape[0], channels),
            f"{name} must have the shape [{channels}], one number for each channel of X",
        )


class affine_channel(Op):
    """X * Scale + Bias for each channel. Under any layout but NCHW the channels are last."""

    inputs, outputs = {"X": floats, "Scale": floats, "Bias": floats}, {"Out": floats}
    pointwise = True
    data_layout: str = "AnyLayout"

    @property
    def axis(self) -> int:
        return 1 if self.data_layout == "NCHW" else -1

    def infer(self, x: Spec, scale: Spec, bias: Spec) -> Spec:
        same_dtype(x, scale, bias)
        _one_for_each_channel(x.shape[axis_of(self.axis, x.ndim)], Scale=scale, Bias=bias)
        return x

    def run(self, x: Array, scale: Array, bias: Array) -> Array:
        shape = [-1] + [1] * (x.ndim - 1 - self.axis % x.ndim)
        out = x * scale.reshape(shape)
        out += bias.reshape(shape)
        return out

    def grad_x(self, scale: Value, d_out: Value) -> Value:
        return apply("elementwise_mul", X=d_out, Y=scale, axis=self.axis)

    def grad_scale(self, x: Value, scale_spec: Value, d_out: Value) -> Value:
        return apply("sum_like", X=d_out * x, Like=scale_spec, axis=self.axis)

    def grad_bias(self, bias_spec: Value, d_out: Value) -> Value:
        return apply("sum_like", X=d_out, Like=bias_spec, axis=self.axis)


class norm(Op):
    """X over Norm, which is sqrt(sum(X * X) + epsilon) along `axis`."""

    outputs = {"Out": floats, "Norm": scratch}
    axis: int
    epsilon: float = 1e-10

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        axis = axis_of(self.axis, x.ndim)
        return x, x.replace([1 if i == axis else n for i, n in enumerate(x.shape)], lod=())

    def run(self, x: Array) -> tuple[Array, Array]:
        length = np.sqrt((x * x).sum(self.axis, keepdims=True) + self.epsilon)
        return x / length, length

    def backward(self, out: Array, norm: Array, d_out: Array) -> Array:
        return (d_out - out * (out * d_out).sum(self.axis, keepdims=True)) / norm

    def grad(self, x: Value, out: Value, d_out: Value) -> Value:
        length = apply("sqrt", X=apply("sum_along", X=x * x, axis=self.axis) + self.epsilon)
        return (d_out - out * apply("sum_along", X=out * d_out, axis=self.axis)) / length


class lrn(Op):
    """X / MidOut ** beta, where MidOut is k + alpha * the sum of X * X over n nearby channels."""

    outputs = {"MidOut": scratch, "Out": floats}
    n: int = 5
    k: float = 2.0
    alpha: float = 1e-4
    beta: float = 0.75
    data_format: str = "AnyLayout"

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        need(x.ndim == 4, f"X must have rank 4, but has rank {x.ndim}")
        need(self.n > 0 and self.n % 2, f"n is {self.n}, but must be odd and positive")
        return x, x

    def nearby(self, x: Array) -> Array:
        total, axis = x.copy(), 3 if is_channels_last(self.data_format) else 1
        source, target = np.moveaxis(x, axis, 0), np.moveaxis(total, axis, 0)
        for distance in range(1, min(self.n // 2 + 1, len(source))):
            target[distance:] += source[:-distance]
            target[:-distance] += source[distance:]
        return total

    def run(self, x: Array) -> tuple[Array, Array]:
        middle = self.k + self.alpha * self.nearby(x * x)
        return middle, x * middle**-self.beta

    def backward(self, x: Array, mid_out: Array, d_out: Array) -> Array:
        direct = d_out * mid_out**-self.beta
        return direct - 2 * self.alpha * self.beta * x * self.nearby(direct * x / mid_out)


class spectral_norm(Op):
    """Weight over its largest singular value, estimated by power iteration from U and V.

    The matrix has Weight's axis `dim` as its rows. U and V stay as they are.
    """

    inputs = {"Weight": floats, "U": constant(floats), "V": constant(floats)}
    outputs = {"Out": floats}
    dim: int = 0
    power_iters: int = 1
    eps: float = 1e-12

    def infer(self, weight: Spec, u: Spec, v: Spec) -> Spec:
        need(weight.ndim > 1, "Weight must have a rank of at least 2")
        need(self.power_iters >= 0, f"power_iters is {self.power_iters}, but must not be negative")
        same_dtype(weight, u, v)
        others = list(weight.shape)
        rows = others.pop(axis_of(self.dim, weight.ndim))
        need(fits(size(u.shape), rows), f"U must have {rows} elements")
        need(fits(size(v.shape), size(others)), f"V must have {size(others)} elements")
        return weight

    def iterate(self, weight: Array, u: Array, v: Array) -> tuple[Array, list[Array], list[Array]]:
        """The matrix; V, U, then each further v and u; and the lengths those were divided by."""
        matrix = np.moveaxis(weight, self.dim, 0).reshape(u.size, v.size)
        vectors, lengths = [v.reshape(-1), u.reshape(-1)], []
        for step in [matrix.T, matrix] * self.power_iters:
            product = step @ vectors[-1]
            lengths.append(np.linalg.norm(product) + self.eps)
            vectors.append(product / lengths[-1])
        return matrix, vectors, lengths

    def run(self, weight: Array, u: Array, v: Array) -> Array:
        matrix, (*_, v, u), _ = self.iterate(weight, u, v)
        return weight / (u @ matrix @ v)

    def backward(self, weight: Array, u: Array, v: Array, d_out: Array) -> Array:
        matrix, vectors, lengths = self.iterate(weight, u, v)
        v, u = vectors[-2:]
        # How sigma depends on the matrix: directly, and then back through every step.
        sigma, by_matrix, by_last = u @ matrix @ v, np.outer(u, v), matrix @ v
        for i in reversed(range(len(lengths))):
            before, after = vectors[i + 1 : i + 3]
            by_product = (by_last - after * (after @ by_last)) / lengths[i]
            by_matrix += np.outer(by_product, before) if i % 2 else np.outer(before, by_product)
            by_last = by_product @ matrix if i % 2 else matrix @ by_product
            if i == len(lengths) - 1:
                by_last += u @ matrix
        by_weight = np.moveaxis(
            by_matrix.reshape(np.moveaxis(weight, self.dim, 0).shape), 0, self.dim
        )
        return d_out / sigma - by_weight * (np.vdot(d_out, weight) / sigma**2)


class data_norm(Op):
    """Rows standardised by stored sums: their count, their sum, and their squared deviations.

    What it gives as the gradients of those is the batch's own sums, for a server to add to them.
    With `slot_dim`, each run of that many columns whose first is zero is absent, and stays zero.
    """

    inputs = {
        "X": floats,
        "BatchSize": floats,
        "BatchSum": floats,
        "BatchSquareSum": floats,
        "scale_w": optional(floats),
        "bias": optional(floats),
    }
    outputs = {"Means": scratch, "Scales": scratch, "Y": floats}
    epsilon: float = 1e-4
    slot_dim: int = -1
    enable_scale_and_shift: bool = False

    def infer(
        self,
        x: Spec,
        batch_size: Spec,
        batch_sum: Spec,
        batch_square_sum: Spec,
        scale_w: Spec | None,
        bias: Spec | None,
    ) -> tuple[Spec, ...]:
        need(x.ndim == 2, f"X must have rank 2, but has rank {x.ndim}")
        same_dtype(x, batch_size, batch_sum, batch_square_sum, scale_w, bias)
        _one_for_each_channel(
            x.shape[1], BatchSize=batch_size, BatchSum=batch_sum, BatchSquareSum=batch_square_sum
        )
        if self.enable_scale_and_shift:
            _one_for_each_channel(x.shape[1], scale_w=scale_w, bias=bias)
        return batch_size, batch_size, x

    def present(self, x: Array) -> Array:
        if self.slot_dim <= 0:
            return np.ones_like(x)
        return (abs(x[:, np.arange(x.shape[1]) // self.slot_dim * self.slot_dim]) >= 1e-7).astype(
            x.dtype
        )

    def run(
        self,
        x: Array,
        batch_size: Array,
        batch_sum: Array,
        batch_square_sum: Array,
        scale_w: Array,
        bias: Array,
    ) -> tuple[Array, ...]:
        means, scales = batch_sum / batch_size, np.sqrt(batch_size / batch_square_sum)
        y = (x - means) * scales
        y = y * scale_w + bias if self.enable_scale_and_shift else y
        return means, scales, y * self.present(x)

    def backward(
        self, x: Array, scale_w: Array, means: Array, scales: Array, d_y: Array
    ) -> tuple[Array, ...]:
        present, centered = self.present(x), x - means
        count, total, squares = (v.sum(0) for v in (present, present * x, present * centered**2))
        share = 1 / np.maximum(count, 1) if self.slot_dim > 0 else 1
        sums = count * share, total * share, squares * share + count * self.epsilon
        d_y = d_y * present
        if not self.enable_scale_and_shift:
            return d_y * scales, *sums, np.zeros_like(means), np.zeros_like(means)
        return d_y * scales * scale_w, *sums, (d_y * centered * scales).sum(0), d_y.sum(0)
