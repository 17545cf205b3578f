"""Batch and layer normalisation: the reference kernels, on compiled arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cpu import rows
from refluid.backends.cpu.kernels.table import NARROWEST, kernel_for, require_work
from refluid.compiler.unsupported import worthwhile
from refluid.ops import size
from refluid.ops.nn.normalization import Gradients, Normalization, NormGroups
from refluid.values import Array, Spec

FEWEST = 1 << 15  # elements


class _Channels(NormGroups):
    """The groups of `batch_norm`."""

    def rescale(self, x: Array, scale: Array, bias: Array) -> Array:
        return rows.norms.rescale(x.reshape(self.shape), scale, bias).reshape(x.shape)

    def normalize(
        self, x: Array, scale: Any, bias: Any, epsilon: float
    ) -> tuple[Array, Array, Array]:
        mean, variance, y = rows.norms.batch_norm(x.reshape(self.shape), scale, bias, epsilon)
        return mean, variance, y.reshape(x.shape)

    def gradients(
        self, x: Array, scale: Any, mean: Array, inverse: Array, d_y: Array, moving: bool
    ) -> Gradients:
        cube = x.reshape(self.shape)
        d_x, *others = rows.norms.batch_norm_gradients(cube, scale, mean, inverse, d_y, moving)
        return d_x.reshape(x.shape), *others


class _Rows(NormGroups):
    """The groups of `layer_norm`."""

    def _or(self, given: Array | None, value: float) -> Array:
        return np.full(self.width, value, np.float32) if given is None else given

    def normalize(
        self, x: Array, scale: Any, bias: Any, epsilon: float
    ) -> tuple[Array, Array, Array]:
        scale, bias = self._or(scale, 1), self._or(bias, 0)
        mean, variance, y = rows.norms.layer_norm(x.reshape(self.shape), scale, bias, epsilon)
        return mean, variance, y.reshape(x.shape)

    def gradients(
        self, x: Array, scale: Any, mean: Array, inverse: Array, d_y: Array, moving: bool
    ) -> Gradients:
        matrix, scale = x.reshape(self.shape), self._or(scale, 1)
        d_x, *others = rows.norms.layer_norm_gradients(matrix, scale, mean, inverse, d_y)
        return d_x.reshape(x.shape), *others


def _on(arithmetic: type[NormGroups], op: Normalization, x: Spec) -> Callable[..., Any]:
    require_work(size(x.shape), FEWEST)
    groups = arithmetic(*op.arrangement(x.shape))
    worthwhile(groups.shape[-1] >= NARROWEST, "the rows are too short")
    return op.replace(norm_groups=lambda shape: groups).run


@kernel_for("batch_norm", "batch_norm_backward", "inplace_abn", "inplace_abn_backward")
def norm_by_channel(op: Normalization, x: Spec) -> Callable[..., Any]:
    return _on(_Channels, op, x)


@kernel_for("layer_norm", "layer_norm_backward")
def norm_by_row(op: Normalization, x: Spec) -> Callable[..., Any]:
    return _on(_Rows, op, x)
