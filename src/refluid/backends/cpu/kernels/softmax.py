"""Softmax along the last axis, its gradient, and its cross-entropy with hard labels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cpu import rows
from refluid.backends.cpu.kernels.table import NARROWEST, kernel_for, require_work
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops import size
from refluid.ops.losses.labels import Picks
from refluid.ops.nn.softmax import LOWEST_LOGIT, softmax
from refluid.values import Array, Spec

FEWEST = 1 << 15  # elements


def _row_width(axis: int, x: Spec) -> int:
    require(axis in (-1, x.ndim - 1), "the axis is not the last")
    require_work(size(x.shape), FEWEST)
    worthwhile(x.shape[-1] >= NARROWEST, "the rows are too short")
    return x.shape[-1]


@kernel_for("softmax")
def row_softmax(op: softmax, x: Spec) -> Callable[..., Array]:
    width, forward = _row_width(op.axis, x), rows.softmax.softmax
    return lambda x: forward(x.reshape(-1, width), LOWEST_LOGIT)[0].reshape(x.shape)


@kernel_for("softmax_backward")
def row_softmax_backward(op: softmax, x: Spec) -> Callable[..., Array]:
    width, backward = _row_width(op.axis, x), rows.softmax.softmax_gradient
    return lambda out, d_out: backward(out.reshape(-1, width), d_out).reshape(out.shape)


@kernel_for("softmax_with_cross_entropy")
def row_cross_entropy(op: Any, logits: Spec, loss: Spec) -> Callable[..., tuple[Array, Array]]:
    require(not op.soft_label, "the labels are soft")
    width, forward = _row_width(op.axis, logits), rows.softmax.softmax

    def run(logits: Array, label: Array) -> tuple[Array, Array]:
        picks = Picks(logits.shape, label, -1, op.ignore_index)
        out, statistics = forward(logits.reshape(-1, width), LOWEST_LOGIT)
        largest, divisor = np.hsplit(statistics, 2)
        costs = np.log(divisor) - np.maximum(logits.take(picks.places) - largest, LOWEST_LOGIT)
        return out.reshape(logits.shape), np.where(picks.counted, costs, 0).reshape(loss.shape)

    return run
