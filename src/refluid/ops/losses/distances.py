"""One number for each pair of rows: how far apart they are, or how alike."""

import numpy as np

from refluid.ops import (
    Op,
    Value,
    apply,
    constant,
    fits,
    floats,
    need,
    optional,
    same_dtype,
    scratch,
    size,
)
from refluid.ops.losses.labels import need_alike
from refluid.ops.math.formulas import call
from refluid.values import Array, Spec


def _rows(x: Array) -> Array:
    return x.reshape(len(x), size(x.shape[1:]))


def _row_sums(x: Array) -> Array:
    return _rows(x).sum(1, keepdims=True)


def _scaled_by_row(x: Value, factors: Value) -> Value:
    return apply("elementwise_mul", X=x, Y=factors, axis=0)


class row_sums(Op):
    """A column with the sum of each row, whatever the rank."""

    def infer(self, x: Spec) -> Spec:
        return x.replace([x.shape[0], 1])

    def run(self, x: Array) -> Array:
        return _row_sums(x)

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("broadcast_like", X=d_out, Like=x_spec, axis=0)


class OfRowPairs(Op):
    """Y has X's shape, or a single row that stands for all."""

    inputs = {"X": floats, "Y": floats}

    def column(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        need(x.ndim == y.ndim > 1, "X and Y must have the same rank, of at least 2")
        need(all(map(fits, x.shape[1:], y.shape[1:])), "the rows of X and Y must have one shape")
        rows = x.shape[0]
        need(fits(y.shape[0], rows) or y.shape[0] == 1, f"Y must have 1 row or {rows}")
        return x.replace([rows, 1])


class squared_l2_distance(OfRowPairs):
    outputs = {"sub_result": scratch, "Out": floats}

    def infer(self, x: Spec, y: Spec) -> tuple[Spec, Spec]:
        out = self.column(x, y)
        return x.replace([x.shape[0], size(x.shape[1:])], lod=()), out

    def run(self, x: Array, y: Array) -> tuple[Array, Array]:
        gaps = _rows(x - y)
        return gaps, _row_sums(gaps * gaps)

    def grad(self, x: Value, y: Value, d_out: Value) -> tuple[Value, Value]:
        d_x = _scaled_by_row(x - y, d_out * 2)
        return d_x, -apply("sum_like", X=d_x, Like=y)


class cos_sim(OfRowPairs):
    """The cosine of the angle between two rows. With a row of zeros, it is zero."""

    outputs = {"Out": floats, "XNorm": scratch, "YNorm": scratch}
    FLOOR = 1e-8  # of a squared norm

    def infer(self, x: Spec, y: Spec) -> tuple[Spec, ...]:
        out = self.column(x, y)
        return out, out.replace(lod=()), y.replace([y.shape[0], 1], lod=())

    def run(self, x: Array, y: Array) -> tuple[Array, ...]:
        x_norm, y_norm = (np.sqrt(np.maximum(_row_sums(v * v), self.FLOOR)) for v in (x, y))
        return _row_sums(x * y) / (x_norm * y_norm), x_norm, y_norm

    def grad(self, x: Value, y: Value, out: Value, d_out: Value) -> tuple[Value, Value]:
        wide = apply("broadcast_like", X=y, Like=x)
        xx, yy = (call("clip", call("row_sums", v * v), min=self.FLOOR) for v in (x, wide))
        across, along = d_out * call("rsqrt", xx) * call("rsqrt", yy), d_out * out
        d_x = _scaled_by_row(wide, across) - _scaled_by_row(x, along / xx)
        d_y = _scaled_by_row(x, across) - _scaled_by_row(wide, along / yy)
        return d_x, apply("sum_like", X=d_y, Like=y)


class smooth_l1_loss(Op):
    """The sum over a row of a function of `X - Y` that is quadratic within `1 / sigma**2`.

    InsideWeight multiplies the differences, and OutsideWeight the terms.
    """

    inputs = {
        "X": floats,
        "Y": floats,
        "InsideWeight": optional(constant(floats)),
        "OutsideWeight": optional(constant(floats)),
    }
    outputs = {"Diff": scratch, "Out": floats}
    sigma: float = 1.0

    def infer(
        self, x: Spec, y: Spec, inside_weight: Spec | None, outside_weight: Spec | None
    ) -> tuple[Spec, Spec]:
        need_alike(x, Y=y, InsideWeight=inside_weight, OutsideWeight=outside_weight)
        need(x.ndim > 1, "X must have a rank of at least 2")
        need(self.sigma, "sigma must not be zero")
        return x.replace(lod=()), x.replace([x.shape[0], 1], lod=())

    def run(
        self, x: Array, y: Array, inside_weight: Array | None, outside_weight: Array | None
    ) -> tuple[Array, Array]:
        gaps = x - y if inside_weight is None else (x - y) * inside_weight
        derivatives = (gaps * self.sigma**2).clip(-1, 1)
        terms = derivatives * (gaps - derivatives / (2 * self.sigma**2))
        return gaps, _row_sums(terms if outside_weight is None else terms * outside_weight)

    def grad(
        self,
        x: Value,
        y: Value,
        inside_weight: Value | None,
        outside_weight: Value | None,
        d_out: Value,
    ) -> tuple[Value, Value]:
        gaps = x - y if inside_weight is None else (x - y) * inside_weight
        derivatives = call("clip", gaps * self.sigma * self.sigma, min=-1, max=1)
        for weight in (inside_weight, outside_weight):
            derivatives = derivatives if weight is None else derivatives * weight
        d_x = _scaled_by_row(derivatives, d_out)
        return d_x, -d_x
