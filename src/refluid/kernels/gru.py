"""A GRU over whole sequences, forward and backward.

Its gates are update, reset and candidate, in that order. Its weight's memory holds a
[width, 2 * width] matrix for the first two, and then a [width, width] one for the third.
"""

from typing import Any, NamedTuple

import numpy as np

from refluid.kernels.activations import CODES, activate, slope
from refluid.kernels.jit import Cube, Indices, Matrix, OutMatrix, kernel
from refluid.kernels.matmul import matmul, need_shape, need_shape_if_given, rows_of
from refluid.kernels.simd import LANES, keep_alive, splat, vectors
from refluid.kernels.walk import (
    add_product,
    blocks,
    gather,
    pack_gates,
    run_parts,
    scatter,
    shift,
    starting,
    walk,
)

UPDATE, RESET, CANDIDATE = range(3)


class Gru(NamedTuple):
    """The cell of a `walk.Layer`. Its fields are the first arguments of its kernels."""

    weights: Cube
    reverse: bool
    origin_mode: bool  # whether the update gate weighs the old state, not the candidate
    gate_code: int
    code: int

    @property
    def forward(self) -> Any:
        return _forward


def prepare(
    weight: Matrix, transposed: bool, reverse: bool, origin_mode: bool, gate: str, activation: str
) -> Gru:
    """A GRU ready to run or, if `transposed`, ready for `backward`."""
    both, candidate = _halves(weight)
    weights = pack_gates([*np.split(both, 2, axis=1), candidate], transposed)
    return Gru(weights, reverse, origin_mode, CODES[gate], CODES[activation])


def _halves(weight: Matrix) -> tuple[Matrix, Matrix]:
    width, flat = len(weight), weight.reshape(-1)
    return flat[: 2 * width**2].reshape(width, 2 * width), flat[2 * width**2 :].reshape(
        width, width
    )


@kernel
def _forward(
    weights: Cube,
    reverse: bool,
    origin_mode: bool,
    gate_code: int,
    code: int,
    offsets: Indices,
    inputs: Matrix,
    bias: Matrix,
    gates: OutMatrix,
    hidden: OutMatrix,
    h0: Matrix,
) -> None:
    """Fills `hidden`. It keeps the activated `gates` unless that has no rows."""
    width, from_zero = weights.shape[1], not len(h0)
    need_shape(inputs, len(hidden), 3 * width)
    need_shape_if_given(bias, 1, 3 * width)
    need_shape_if_given(gates, len(hidden), 3 * width)
    need_shape(hidden, len(hidden), width)
    tokens, owners, bounds = walk(offsets, len(hidden), reverse)
    state, work = starting(h0, len(offsets) - 1, width), blocks(5, width)
    u, r, c = vectors(work, UPDATE), vectors(work, RESET), vectors(work, CANDIDATE)
    h, reset_h = vectors(work, 3), vectors(work, 4)
    for b in range(len(bounds) - 1):
        rows, sequences = tokens[bounds[b] : bounds[b + 1]], owners[bounds[b] : bounds[b + 1]]
        size = len(rows) * (work.shape[2] // LANES)
        from_zero = from_zero and (b == 0 or sequences[0] > owners[bounds[b] - 1])
        live = 0 if from_zero else len(rows)  # a zero state adds nothing
        gather(h, state, sequences, 0, width)
        for gate in range(3):
            gather(vectors(work, gate), inputs, rows, gate * width, width)
            shift(vectors(work, gate), bias, len(rows), gate * width, width)
        for gate in range(CANDIDATE):
            add_product(vectors(work, gate), h, weights, gate, live)
            activate(gate_code, vectors(work, gate), size)
        for i in range(size):
            reset_h[i] = r[i] * h[i]
        add_product(c, reset_h, weights, CANDIDATE, live)
        activate(code, c, size)
        for i in range(size):
            h[i] = c[i] + u[i] * (h[i] - c[i]) if origin_mode else h[i] + u[i] * (c[i] - h[i])
        scatter(h, state, sequences, 0, width)
        scatter(h, hidden, rows, 0, width)
        for gate in range(3 if len(gates) else 0):
            scatter(vectors(work, gate), gates, rows, gate * width, width)
    keep_alive(work)


def backward(
    cell: Gru,
    offsets: Indices,
    gates: Matrix,
    previous: Matrix,
    d_hidden: Matrix,
    of_weight: bool = True,
) -> tuple[OutMatrix, OutMatrix, OutMatrix | None]:
    """The gradients of the gates' input, the first state and, if asked for, the weight.

    `previous` is the state that each token's step began with.
    """
    width = cell.weights.shape[1]
    d_gates, reset_h = (np.empty(like.shape, np.float32) for like in (gates, previous))
    by_token = [*map(rows_of, (gates, previous, d_hidden)), d_gates, reset_h]
    d_state = np.zeros((len(offsets) - 1, width), np.float32)

    def retreat(rows: slice, sequences: slice, offsets: Indices) -> None:
        own = (matrix[rows] for matrix in by_token)
        _backward(*cell, offsets, *own, d_state[sequences])

    run_parts(retreat, offsets, len(gates), cell.weights.size)
    if not of_weight:
        return d_gates, d_state, None
    d_weight = np.empty((width, 3 * width), np.float32)
    d_both, d_candidate = _halves(d_weight)
    matmul(previous.T, d_gates[:, : 2 * width], out=d_both)
    matmul(reset_h.T, d_gates[:, 2 * width :], out=d_candidate)
    return d_gates, d_state, d_weight


@kernel
def _backward(
    weights: Cube,
    reverse: bool,
    origin_mode: bool,
    gate_code: int,
    code: int,
    offsets: Indices,
    gates: Matrix,
    previous: Matrix,
    d_hidden: Matrix,
    d_gates: OutMatrix,
    reset_h: OutMatrix,
    d_state: OutMatrix,
) -> None:
    """Each gate's block is overwritten by the gradient of that gate's input."""
    width = weights.shape[1]
    need_shape(gates, len(gates), 3 * width)
    need_shape(previous, len(gates), width)
    need_shape(d_hidden, len(gates), width)
    tokens, owners, bounds = walk(offsets, len(gates), reverse)
    work = blocks(7, width)
    u, r, c = vectors(work, UPDATE), vectors(work, RESET), vectors(work, CANDIDATE)
    h, d_h, d_out, d_reset_h = (
        vectors(work, 3),
        vectors(work, 4),
        vectors(work, 5),
        vectors(work, 6),
    )
    for b in range(len(bounds) - 2, -1, -1):
        rows, sequences = tokens[bounds[b] : bounds[b + 1]], owners[bounds[b] : bounds[b + 1]]
        size = len(rows) * (work.shape[2] // LANES)
        gather(h, previous, rows, 0, width)
        gather(d_h, d_state, sequences, 0, width)
        gather(d_out, d_hidden, rows, 0, width)
        for gate in range(3):
            gather(vectors(work, gate), gates, rows, gate * width, width)
        for i in range(size):
            d, change = d_h[i] + d_out[i], c[i] - h[i]
            taken = 1 - u[i] if origin_mode else u[i]  # the candidate's share of the state
            u[i] = d * (0 - change if origin_mode else change) * slope(gate_code, u[i])
            c[i] = d * taken * slope(code, c[i])
            d_h[i] = d - d * taken
            d_reset_h[i] = splat(0)
        add_product(d_reset_h, c, weights, CANDIDATE, len(rows))
        for i in range(size):
            d_h[i] += d_reset_h[i] * r[i]
            r[i], h[i] = d_reset_h[i] * h[i] * slope(gate_code, r[i]), r[i] * h[i]
        for gate in range(CANDIDATE):
            add_product(d_h, vectors(work, gate), weights, gate, len(rows))
        scatter(d_h, d_state, sequences, 0, width)
        scatter(h, reset_h, rows, 0, width)
        for gate in range(3):
            scatter(vectors(work, gate), d_gates, rows, gate * width, width)
    keep_alive(work)
