"""Softmax along an axis or over sequences, alone or with its cross entropy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.faults import Check
from refluid.backends.cuda.kernels.table import kernel_for, require_floats
from refluid.backends.cuda.launch import Module, lanes_for
from refluid.backends.cuda.offsets import offsets
from refluid.ops import sequences
from refluid.ops.nn.softmax import LOWEST_LOGIT
from refluid.values import Array, Spec

_SOFTMAX = Module("softmax")
_BAD_LABEL = "Label holds {value}, but there are {limit} classes, numbered from 0 to {highest}"


def _launcher(name: str, op: Any, x: Spec, label: Spec | None = None) -> Callable[..., None]:
    """The kernel, with its LINE_PARAMETERS given."""
    require_floats(x)
    if level := None if hasattr(op, "axis") else sequences(x):
        lines, length, inner = level.count, level.longest, 1
    else:
        length, inner = x.shape[op.axis], math.prod(x.shape[op.axis :][1:])
        lines = math.prod(x.shape) // length
    lanes, blocks = lanes_for(lines, length)
    classes = label.dtype if label and not op.soft_label else np.dtype(np.int64)
    function = _SOFTMAX.function(name, x.dtype, LANES=lanes, Id=classes)
    return lambda *more: function(blocks, lines, length, inner, level and offsets(level), *more)


@kernel_for("softmax", "sequence_softmax")
def softmax(op: Any, x: Spec) -> Callable[..., Any]:
    launch, lowest = _launcher("softmax", op, x), LOWEST_LOGIT if op.type == "softmax" else -np.inf

    def run(x: Array) -> Array:
        launch(lowest, x, out := empty(x.shape, x.dtype), None, None, 0, None, 0, None)
        return out

    return run


@kernel_for("softmax_backward", "sequence_softmax_backward")
def softmax_backward(op: Any, out: Spec) -> Callable[..., Any]:
    launch = _launcher("softmax_back", op, out)

    def run(out: Array, d_out: Array) -> Array:
        launch(out, d_out, None, None, 0, None, d_x := empty(out.shape, out.dtype))
        return d_x

    return run


def _labels(op: Any, label: Array) -> tuple[Any, ...]:
    return *((None, label) if op.soft_label else (label, None)), op.ignore_index


@kernel_for("softmax_with_cross_entropy")
def cross_entropy(op: Any, logits: Spec, label: Spec, loss: Spec) -> Callable[..., Any]:
    launch, check = _launcher("softmax", op, logits, label), Check(op, _BAD_LABEL)

    def run(logits: Array, label: Array) -> tuple[Array, Array]:
        classes = logits.shape[op.axis]
        fault = (None, 0) if op.soft_label else check.of(label, classes, op.ignore_index)
        out, costs = empty(logits.shape, logits.dtype), empty(loss.shape, loss.dtype)
        launch(LOWEST_LOGIT, logits, out, *_labels(op, label), *fault, costs)
        return out, costs

    return run


@kernel_for("softmax_with_cross_entropy_backward")
def cross_entropy_backward(op: Any, softmax: Spec, label: Spec) -> Callable[..., Any]:
    launch = _launcher("softmax_back", op, softmax, label)

    def run(label: Array, softmax: Array, d_loss: Array, d_softmax: Array | None) -> Array:
        d_logits = empty(softmax.shape, softmax.dtype)
        launch(softmax, d_softmax, *_labels(op, label), d_loss, d_logits)
        return d_logits

    return run
