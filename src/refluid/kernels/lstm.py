"""An LSTM over whole sequences, forward and backward.

Its gates are candidate, input, forget and output, in that order. Peepholes are a [3, width]
matrix for the last three.
"""

from typing import NamedTuple

import numpy as np

from refluid.kernels import walk
from refluid.kernels.activations import CODES, activate, slope
from refluid.kernels.jit import Cube, Indices, Matrix, OutCube, OutMatrix, helper, kernel
from refluid.kernels.matmul import rows_of
from refluid.kernels.simd import LANES, Vectors, load, splat, vectors
from refluid.kernels.walk import Part, add_product, gather, scatter, shaped, starting

CANDIDATE, INPUT, FORGET, OUTPUT = range(4)


class Settings(NamedTuple):
    """What tells one LSTM from another, besides its weights."""

    reverse: bool = False
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"

    def codes(self) -> list[int]:
        """The settings that the compiled steps read."""
        return [CODES[name] for name in self[1:]]


def pack(weight: Matrix, transposed: bool = False) -> Cube:
    """The weight as `Lstm` reads it or, transposed, as `backward` does."""
    shaped((len(weight), 4 * len(weight)), rows_of(weight))
    matrices = np.split(weight, 4, axis=1)
    return walk.pack_gates([matrix.T for matrix in matrices] if transposed else matrices)


def _or_no_rows(matrix: Matrix | None, rows: int, width: int) -> Matrix:
    """Compiled code takes a matrix that is not given as an empty one."""
    if matrix is None:
        return np.empty((0, width), np.float32)
    shaped((rows, width), matrix := rows_of(matrix))
    return matrix


class Lstm(NamedTuple):
    """The `Cell` of a `Layer`. It fills `hidden` and `cells`; if `keep`, gates stay activated."""

    weights: Cube
    peepholes: Matrix | None
    settings: Settings
    hidden: OutMatrix
    cells: OutMatrix
    h0: Matrix | None = None
    c0: Matrix | None = None
    keep: bool = False

    def advance(self, part: Part, gates: OutMatrix) -> None:
        """Take a part through all its steps."""
        hidden, cells, width = self.hidden[part.rows], self.cells[part.rows], self.weights.shape[1]
        firsts = (None if first is None else first[part.sequences] for first in (self.h0, self.c0))
        rows = part.rows.stop - part.rows.start
        shaped((rows, width), hidden, cells)
        shaped((rows, 4 * width), gates)
        _forward(
            *part.walk(self.settings.reverse),
            *self.settings.codes(),
            *(starting(first, len(part.offsets) - 1, width) for first in firsts),
            *(self.weights, _or_no_rows(self.peepholes, 3, width), gates, hidden, cells),
            *(self.keep, walk.blocks(6, width)),
        )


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
    tokens: Indices,
    owners: Indices,
    bounds: Indices,
    gate_code: int,
    cell_code: int,
    candidate_code: int,
    h_state: OutMatrix,
    c_state: OutMatrix,
    weights: Cube,
    peepholes: Matrix,
    gates: OutMatrix,
    hidden: OutMatrix,
    cells: OutMatrix,
    keep: bool,
    work: OutCube,
) -> None:
    width = hidden.shape[1]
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
            gather(vectors(work, gate), gates, rows, gate * width, width)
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
        for gate in range(4 if keep else 0):
            scatter(vectors(work, gate), gates, rows, gate * width, width)


def backward(
    weights: Cube,
    peepholes: Matrix | None,
    settings: Settings,
    offsets: Indices,
    gates: Matrix,
    old_cells: Matrix,
    cells: Matrix,
    d_hidden: Matrix,
    d_cells: Matrix | None,
) -> tuple[OutMatrix, OutMatrix, OutMatrix]:
    """The gradients of the gates' input, the first hidden state and the first cell.

    `weights` are packed transposed. `old_cells` are the cells that each token's step began with.
    """
    rows, width = len(gates), weights.shape[1]
    gates, old_cells, cells, d_hidden = map(rows_of, (gates, old_cells, cells, d_hidden))
    shaped((rows, width), old_cells, cells, d_hidden)
    shaped((rows, 4 * width), gates)
    peepholes, d_cells = _or_no_rows(peepholes, 3, width), _or_no_rows(d_cells, rows, width)
    d_gates = np.empty(gates.shape, np.float32)
    d_h0, d_c0 = (starting(None, len(offsets) - 1, width) for _ in range(2))

    def retreat(part: Part) -> None:
        _backward(
            *part.walk(settings.reverse),
            *settings.codes(),
            *(each[part.rows] for each in (gates, old_cells, cells, d_hidden, d_cells, d_gates)),
            *(weights, peepholes, d_h0[part.sequences], d_c0[part.sequences]),
            walk.blocks(9, width),
        )

    walk.run_parts(retreat, offsets, rows, weights.size)
    return d_gates, d_h0, d_c0


@kernel
def _backward(
    tokens: Indices,
    owners: Indices,
    bounds: Indices,
    gate_code: int,
    cell_code: int,
    candidate_code: int,
    gates: Matrix,
    old_cells: Matrix,
    cells: Matrix,
    d_hidden: Matrix,
    d_cells: Matrix,
    d_gates: OutMatrix,
    weights: Cube,
    peepholes: Matrix,
    d_h_state: OutMatrix,
    d_c_state: OutMatrix,
    work: OutCube,
) -> None:
    """Each gate's block is overwritten by the gradient of that gate's input."""
    width = cells.shape[1]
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
