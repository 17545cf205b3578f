"""An LSTM over whole sequences, forward and backward.

Its gates are candidate, input, forget and output, in that order. Peepholes are a [3, width]
matrix for the last three.
"""

from typing import Any, NamedTuple

import numpy as np

from refluid.kernels.activations import CODES, activate, slope
from refluid.kernels.jit import Cube, Indices, Matrix, OutMatrix, helper, kernel
from refluid.kernels.matmul import need_shape, need_shape_if_given
from refluid.kernels.simd import LANES, Vectors, keep_alive, load, splat, vectors
from refluid.kernels.walk import (
    add_product,
    blocks,
    gather,
    given,
    pack_gates,
    run_parts,
    scatter,
    shift,
    starting,
    walk,
)

CANDIDATE, INPUT, FORGET, OUTPUT = range(4)


class Lstm(NamedTuple):
    """The cell of a `walk.Layer`. Its fields are the first arguments of its kernels."""

    weights: Cube
    reverse: bool
    gate_code: int
    cell_code: int
    candidate_code: int
    peepholes: Matrix = given(None)

    @property
    def forward(self) -> Any:
        return _forward


def prepare(
    weight: Matrix, transposed: bool, reverse: bool, gate: str, cell: str, candidate: str
) -> Lstm:
    """An LSTM without peepholes, ready to run or, if `transposed`, ready for `backward`."""
    weights = pack_gates(np.split(weight, 4, axis=1), transposed)
    return Lstm(weights, reverse, CODES[gate], CODES[cell], CODES[candidate])


@helper
def _peep(out: Vectors, x: Vectors, peepholes: Matrix, gate: int, rows: int) -> None:
    """out += x * (that gate's peepholes), if there are any."""
    i = 0
    for _ in range(rows if len(peepholes) else 0):
        for column in range(0, peepholes.shape[1], LANES):
            out[i] += x[i] * load(peepholes, gate - INPUT, column)
            i += 1


@kernel
def _forward(
    weights: Cube,
    reverse: bool,
    gate_code: int,
    cell_code: int,
    candidate_code: int,
    peepholes: Matrix,
    offsets: Indices,
    inputs: Matrix,
    bias: Matrix,
    gates: OutMatrix,
    hidden: OutMatrix,
    cells: OutMatrix,
    h0: Matrix,
    c0: Matrix,
) -> None:
    """Fills `hidden` and `cells`. It keeps the activated `gates` unless that has no rows."""
    width, count = weights.shape[1], len(offsets) - 1
    need_shape(inputs, len(hidden), 4 * width)
    need_shape_if_given(bias, 1, 4 * width)
    need_shape_if_given(gates, len(hidden), 4 * width)
    need_shape(hidden, len(hidden), width)
    need_shape(cells, len(hidden), width)
    need_shape_if_given(peepholes, 3, width)
    tokens, owners, bounds = walk(offsets, len(hidden), reverse)
    h_state, c_state, work = (
        starting(h0, count, width),
        starting(c0, count, width),
        blocks(6, width),
    )
    new, admit = vectors(work, CANDIDATE), vectors(work, INPUT)
    retain, emit = vectors(work, FORGET), vectors(work, OUTPUT)
    h, c = vectors(work, 4), vectors(work, 5)
    for b in range(len(bounds) - 1):
        rows, sequences = tokens[bounds[b] : bounds[b + 1]], owners[bounds[b] : bounds[b + 1]]
        size = len(rows) * (work.shape[2] // LANES)
        gather(h, h_state, sequences, 0, width)
        gather(c, c_state, sequences, 0, width)
        for turn in range(4):
            gate = 3 - turn if b % 2 else turn  # the weights used last are still in the cache
            gather(vectors(work, gate), inputs, rows, gate * width, width)
            shift(vectors(work, gate), bias, len(rows), gate * width, width)
            add_product(vectors(work, gate), h, weights, gate, len(rows))
        activate(candidate_code, new, size)
        for gate in range(INPUT, OUTPUT):
            _peep(vectors(work, gate), c, peepholes, gate, len(rows))
            activate(gate_code, vectors(work, gate), size)
        for i in range(size):
            h[i] = c[i] = new[i] * admit[i] + c[i] * retain[i]
        _peep(emit, c, peepholes, OUTPUT, len(rows))
        activate(gate_code, emit, size)
        activate(cell_code, h, size)
        for i in range(size):
            h[i] *= emit[i]
        scatter(h, h_state, sequences, 0, width)
        scatter(c, c_state, sequences, 0, width)
        scatter(h, hidden, rows, 0, width)
        scatter(c, cells, rows, 0, width)
        for gate in range(4 if len(gates) else 0):
            scatter(vectors(work, gate), gates, rows, gate * width, width)
    keep_alive(work)


def backward(
    cell: Lstm,
    offsets: Indices,
    gates: Matrix,
    old_cells: Matrix,
    cells: Matrix,
    d_hidden: Matrix,
    d_cells: Matrix | None,
) -> tuple[OutMatrix, OutMatrix, OutMatrix]:
    """The gradients of the gates' input, the first hidden state and the first cell.

    `old_cells` are the cells that each token's step began with.
    """
    d_gates = np.empty(gates.shape, np.float32)
    by_token = [*map(given, (gates, old_cells, cells, d_hidden, d_cells)), d_gates]
    d_h0, d_c0 = (np.zeros((len(offsets) - 1, cell.weights.shape[1]), np.float32) for _ in "hc")

    def retreat(rows: slice, sequences: slice, offsets: Indices) -> None:
        own = (matrix[rows] for matrix in by_token)
        _backward(*cell, offsets, *own, d_h0[sequences], d_c0[sequences])

    run_parts(retreat, offsets, len(gates), cell.weights.size)
    return d_gates, d_h0, d_c0


@kernel
def _backward(
    weights: Cube,
    reverse: bool,
    gate_code: int,
    cell_code: int,
    candidate_code: int,
    peepholes: Matrix,
    offsets: Indices,
    gates: Matrix,
    old_cells: Matrix,
    cells: Matrix,
    d_hidden: Matrix,
    d_cells: Matrix,
    d_gates: OutMatrix,
    d_h_state: OutMatrix,
    d_c_state: OutMatrix,
) -> None:
    """Each gate's block is overwritten by the gradient of that gate's input."""
    width = weights.shape[1]
    need_shape(gates, len(gates), 4 * width)
    for states in (old_cells, cells, d_hidden):
        need_shape(states, len(gates), width)
    need_shape_if_given(d_cells, len(gates), width)
    need_shape_if_given(peepholes, 3, width)
    tokens, owners, bounds = walk(offsets, len(gates), reverse)
    work = blocks(9, width)
    new, admit = vectors(work, CANDIDATE), vectors(work, INPUT)
    retain, emit = vectors(work, FORGET), vectors(work, OUTPUT)
    d_h, d_c, d_out = vectors(work, 4), vectors(work, 5), vectors(work, 6)
    old_c, squashed = vectors(work, 7), vectors(work, 8)
    for b in range(len(bounds) - 2, -1, -1):
        rows, sequences = tokens[bounds[b] : bounds[b + 1]], owners[bounds[b] : bounds[b + 1]]
        size = len(rows) * (work.shape[2] // LANES)
        gather(d_h, d_h_state, sequences, 0, width)
        gather(d_c, d_c_state, sequences, 0, width)
        if len(d_cells):
            gather(d_out, d_cells, rows, 0, width)
            for i in range(size):
                d_c[i] += d_out[i]
        gather(d_out, d_hidden, rows, 0, width)
        gather(old_c, old_cells, rows, 0, width)
        gather(squashed, cells, rows, 0, width)
        activate(cell_code, squashed, size)
        for gate in range(4):
            gather(vectors(work, gate), gates, rows, gate * width, width)
        for i in range(size):
            d = d_h[i] + d_out[i]
            d_c[i] += d * emit[i] * slope(cell_code, squashed[i])
            emit[i] = d * squashed[i] * slope(gate_code, emit[i])
            d_h[i] = splat(0)
        _peep(d_c, emit, peepholes, OUTPUT, len(rows))
        for i in range(size):
            d, g, a, f = d_c[i], new[i], admit[i], retain[i]
            new[i] = d * a * slope(candidate_code, g)
            admit[i] = d * g * slope(gate_code, a)
            retain[i] = d * old_c[i] * slope(gate_code, f)
            d_c[i] = d * f
        for gate in range(INPUT, OUTPUT):
            _peep(d_c, vectors(work, gate), peepholes, gate, len(rows))
        for turn in range(4):
            gate = 3 - turn if b % 2 else turn
            add_product(d_h, vectors(work, gate), weights, gate, len(rows))
            scatter(vectors(work, gate), d_gates, rows, gate * width, width)
        scatter(d_h, d_h_state, sequences, 0, width)
        scatter(d_c, d_c_state, sequences, 0, width)
    keep_alive(work)
