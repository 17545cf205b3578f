"""Units that are more than a fixed function of one element: prelu, maxout, bilinear products."""

import numpy as np

from refluid.ops import Op, axis_of, fits, floats, need, optional, same_dtype, shapes_fit, size
from refluid.ops.math.broadcasting import sum_to
from refluid.ops.nn.windows import Shape
from refluid.values import Array, Spec


class prelu(Op):
    """X where it is positive, else Alpha * X. `mode` says what has an Alpha of its own."""

    inputs, outputs = {"X": floats, "Alpha": floats}, {"Out": floats}
    mode: str = "all"

    def slopes(self, x: Shape) -> Shape:
        """The shape in which Alpha lines up with X."""
        varying = {"all": (), "channel": (1,), "element": range(1, len(x))}
        need(self.mode in varying, f"mode is {self.mode!r}, but must be one of {list(varying)}")
        return tuple(n if axis in varying[self.mode] else 1 for axis, n in enumerate(x))

    def infer(self, x: Spec, alpha: Spec) -> Spec:
        same_dtype(x, alpha)
        count = size(self.slopes(x.shape))
        need(
            fits(size(alpha.shape), count), f"in the mode {self.mode}, Alpha needs {count} numbers"
        )
        return x

    def run(self, x: Array, alpha: Array) -> Array:
        return np.maximum(x, 0) + np.minimum(x, 0) * alpha.reshape(self.slopes(x.shape))

    def backward(self, x: Array, alpha: Array, d_out: Array) -> tuple[Array, Array]:
        slopes = self.slopes(x.shape)
        d_alpha = sum_to(np.minimum(x, 0) * d_out, slopes, -1)
        return np.where(x > 0, d_out, d_out * alpha.reshape(slopes)), d_alpha.reshape(alpha.shape)


class maxout(Op):
    """The largest of each run of `groups` channels."""

    outputs = {"Out": floats}
    groups: int
    axis: int = 1

    def infer(self, x: Spec) -> Spec:
        shape, axis = list(x.shape), axis_of(self.axis, x.ndim)
        need(
            self.groups > 0 and (shape[axis] < 0 or shape[axis] % self.groups == 0),
            f"{shape[axis]} channels do not divide into runs of {self.groups}",
        )
        shape[axis] //= self.groups
        return x.replace(shape)

    def runs(self, x: Array) -> Array:
        axis = self.axis % x.ndim
        return x.reshape(
            size(x.shape[: axis + 1]) // self.groups, self.groups, size(x.shape[axis + 1 :])
        )

    def run(self, x: Array, out_spec: Spec) -> Array:
        return self.runs(x).max(1).reshape(out_spec.shape)

    def backward(self, x: Array, d_out: Array) -> Array:
        winners = self.runs(x).argmax(1, keepdims=True)
        d_x = np.zeros_like(x, order="C")
        np.put_along_axis(self.runs(d_x), winners, d_out.reshape(winners.shape), 1)
        return d_x


class bilinear_tensor_product(Op):
    """Out[b, k] = X[b] Weight[k] Y[b] + Bias[k]."""

    inputs = {"X": floats, "Y": floats, "Weight": floats, "Bias": optional(floats)}
    outputs = {"Out": floats}

    def infer(self, x: Spec, y: Spec, weight: Spec, bias: Spec | None) -> Spec:
        need(x.ndim == y.ndim == 2, "X and Y must be matrices")
        need(fits(x.shape[0], y.shape[0]), f"X has {x.shape[0]} rows, but Y has {y.shape[0]}")
        need(
            shapes_fit(weight.shape, (-1, x.shape[1], y.shape[1])),
            f"Weight must have the shape [size, {x.shape[1]}, {y.shape[1]}]",
        )
        width = weight.shape[0]
        need(not bias or shapes_fit(bias.shape, (1, width)), f"Bias must be [1, {width}]")
        same_dtype(x, y, weight, bias)
        return x.replace((x.shape[0], width))

    def run(self, x: Array, y: Array, weight: Array, bias: Array | None) -> Array:
        out = np.vecdot(x @ weight, y).T.copy()
        return out if bias is None else out + bias

    def backward(self, x: Array, y: Array, weight: Array, d_out: Array) -> tuple[Array, ...]:
        by_x, by_y = (d_out.T[..., None] * each for each in (x, y))
        return (by_y @ weight.mT).sum(0), (by_x @ weight).sum(0), x.T @ by_y, d_out.sum(0)[None]
