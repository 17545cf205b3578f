"""Operators that see each step with its neighbours, or with its position."""

from typing import Any

import numpy as np

from refluid.ops import (
    Op,
    Value,
    fits,
    floats,
    need,
    optional,
    same_dtype,
    sequences,
    shapes_fit,
)
from refluid.ops.complex_step import Analytic
from refluid.ops.sequence.segments import gather, neighbours, scatter_sum, spread, uniform_level
from refluid.values import Array, Level, Spec
from refluid.values.lod import Indices


class sequence_conv(Analytic):
    """For each step, the `contextLength` rows from `contextStart` on, side by side, times Filter.

    Rows outside the sequence are zeros, or else PaddingData's: those before, then those after.
    """

    inputs = {"X": floats, "Filter": floats, "PaddingData": optional(floats)}
    contextLength: int
    contextStart: int = 0
    contextStride: int = 1
    paddingTrainable: bool = False

    def infer(self, x: Spec, filter: Spec, padding_data: Spec | None) -> Spec:
        same_dtype(x, filter, padding_data)
        need(self.contextStride == 1, f"the stride is {self.contextStride}, but must be 1")
        need(self.contextLength > 0, f"the filter size is {self.contextLength}, not positive")
        need(x.ndim == filter.ndim == 2, "X and Filter must have a rank of 2")
        rows = self.contextLength * x.shape[1]
        need(fits(filter.shape[0], rows), f"Filter has {filter.shape[0]} rows, but needs {rows}")
        if self.paddingTrainable:
            shape = [
                max(-self.context_offsets[0], 0) + max(self.context_offsets[-1], 0),
                x.shape[1],
            ]
            fitting = padding_data and shapes_fit(padding_data.shape, shape)
            need(fitting, f"PaddingData must have the shape {shape}")
        return x.replace([x.shape[0], filter.shape[1]])

    @property
    def context_offsets(self) -> range:
        return range(self.contextStart, self.contextStart + self.contextLength)

    def windows(self, x: Array, level: Level, padding: Array | None) -> tuple[Array, Indices]:
        """A table of rows, and each step's window as indices into it."""
        index = neighbours(level, self.context_offsets)
        if padding is None or not self.paddingTrainable:
            return x, index
        places = level.positions[:, None] + self.context_offsets
        beyond = np.where(places < 0, places, places - spread(level.lengths, level)[:, None])
        padded = len(x) + max(-self.contextStart, 0) + beyond
        return np.concatenate([x, padding]), np.where(index < 0, padded, index)

    def run(self, x: Array, x_spec: Spec, filter: Array, padding_data: Array | None) -> Array:
        table, index = self.windows(x, sequences(x_spec), padding_data)
        return gather(table, index).reshape(len(x), len(filter)) @ filter

    def backward(
        self, x: Array, x_spec: Spec, filter: Array, padding_data: Array | None, d_out: Array
    ) -> tuple[Any, Array, Any]:
        table, index = self.windows(x, x_spec.lod[-1], padding_data)
        d_filter = gather(table, index).reshape(len(x), len(filter)).T @ d_out
        d_windows = (d_out @ filter.T).reshape(*index.shape, x.shape[1])
        rows = len(x) + (0 if padding_data is None else len(padding_data))
        d_table = scatter_sum(d_windows, index, rows)
        return d_table[: len(x)], d_filter, d_table[len(x) :]


class sequence_conv_layer(sequence_conv):
    """What a pass makes of `sequence_conv` and a bias, once gradients are built."""

    inputs = {"X": floats, "Filter": floats, "Bias": floats}
    differentiable = False

    def infer(self, x: Spec, filter: Spec, bias: Spec) -> Spec:  # type: ignore[override]
        same_dtype(filter, bias)
        need(shapes_fit(bias.shape, filter.shape[1:]), "Bias must have one number for each filter")
        return super().infer(x, filter, None)

    def run(self, x: Array, x_spec: Spec, filter: Array, bias: Array) -> Array:  # type: ignore[override]
        return super().run(x, x_spec, filter, None) + bias


def _as_sequences(x: Spec) -> Level:
    """The LoD of rows; or, for [sequences, steps, width], the level that its steps form."""
    return uniform_level(*x.shape[:2]) if x.ndim == 3 else sequences(x)


def _need_steps(x: Spec) -> None:
    need(x.ndim in (2, 3), "X must be rows with a LoD, or have the shape [sequences, steps, width]")


class row_conv(Op):
    """For each step, the sum over k of the row k steps ahead times row k of Filter."""

    inputs = {"X": floats, "Filter": floats}
    linear = "separately"

    def infer(self, x: Spec, filter: Spec) -> Spec:
        same_dtype(x, filter)
        _need_steps(x)
        need(shapes_fit(filter.shape, [-1, x.shape[-1]]), "Filter must be a matrix as wide as X")
        return x

    def run(self, x: Array, x_spec: Spec, filter: Array) -> Array:
        ahead = _shifted(x, x_spec, range(len(filter)))
        return np.einsum("tkc,kc->tc", ahead, filter).reshape(x.shape)

    def backward(self, x: Array, x_spec: Spec, filter: Array, d_out: Array) -> tuple[Array, Array]:
        behind = _shifted(d_out, x_spec, range(0, -len(filter), -1))
        d_x = np.einsum("tkc,kc->tc", behind, filter)
        return d_x.reshape(x.shape), np.einsum("tkc,tc->kc", behind, x.reshape(d_x.shape))


def _shifted(x: Array, spec: Spec, offsets: range) -> Array:
    level = _as_sequences(spec)
    return gather(x.reshape(level.total, x.shape[-1]), neighbours(level, offsets))


class add_position_encoding(Op):
    """`alpha X + beta P`, where P holds sines and then cosines of each step's position."""

    alpha: float = 1.0
    beta: float = 1.0

    def infer(self, x: Spec) -> Spec:
        _need_steps(x)
        need(x.shape[-1] < 0 or x.shape[-1] % 2 == 0, f"the width {x.shape[-1]} must be even")
        return x

    def run(self, x: Array, x_spec: Spec) -> Array:
        level, half = _as_sequences(x_spec), x.shape[-1] // 2
        periods = 10000.0 ** (np.linspace(0, 1, half) if half > 1 else np.ones(half))
        angles = np.arange(level.longest)[:, None] / periods
        table = (self.beta * np.hstack([np.sin(angles), np.cos(angles)])).astype(x.dtype)
        return self.alpha * x + table[level.positions].reshape(x.shape)

    def grad(self, d_out: Value) -> Value:
        return d_out * self.alpha
