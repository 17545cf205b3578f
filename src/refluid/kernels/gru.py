"""A GRU over whole sequences, forward and backward.

Its gates are update, reset and candidate, in that order. Its weight's memory holds a
[width, 2 * width] matrix for the first two, and then a [width, width] one for the third.
"""

from typing import NamedTuple

import numpy as np

from refluid.kernels import walk
from refluid.kernels.activations import CODES, activate, slope
from refluid.kernels.jit import Cube, Indices, Matrix, OutCube, OutMatrix, kernel
from refluid.kernels.matmul import matmul, rows_of
from refluid.kernels.simd import LANES, splat, vectors
from refluid.kernels.walk import Part, add_product, gather, scatter, shaped, starting

UPDATE, RESET, CANDIDATE = range(3)


class Settings(NamedTuple):
    """What tells one GRU from another, besides its weights."""

    reverse: bool = False
    origin_mode: bool = False  # whether the update gate weighs the old state, not the candidate
    gate_activation: str = "sigmoid"
    activation: str = "tanh"

    def codes(self) -> tuple[bool, int, int]:
        """The settings that the compiled steps read."""
        return bool(self.origin_mode), CODES[self.gate_activation], CODES[self.activation]


def pack(weight: Matrix, transposed: bool = False) -> Cube:
    """The weight as `Gru` reads it or, transposed, as `backward` does."""
    both, candidate = _halves(weight)
    matrices = [*np.split(both, 2, axis=1), candidate]
    return walk.pack_gates([matrix.T for matrix in matrices] if transposed else matrices)


def _halves(weight: Matrix) -> tuple[Matrix, Matrix]:
    width, flat = len(weight), weight.reshape(-1)
    return flat[: 2 * width**2].reshape(width, 2 * width), flat[2 * width**2 :].reshape(
        width, width
    )


class Gru(NamedTuple):
    """The `Cell` of a `Layer`. It fills `hidden`, and leaves the gates activated if `keep`."""

    weights: Cube
    settings: Settings
    hidden: OutMatrix
    h0: Matrix | None = None
    keep: bool = False

    def advance(self, part: Part, gates: OutMatrix) -> None:
        """Take a part through all its steps."""
        hidden, width = self.hidden[part.rows], self.weights.shape[1]
        h0 = None if self.h0 is None else self.h0[part.sequences]
        state = starting(h0, len(part.offsets) - 1, width)
        rows = part.rows.stop - part.rows.start
        shaped((rows, width), hidden)
        shaped((rows, 3 * width), gates)
        _forward(
            *part.walk(self.settings.reverse),
            *self.settings.codes(),
            *(self.weights, gates, state, hidden, h0 is None, self.keep, walk.blocks(5, width)),
        )


@kernel
def _forward(
    tokens: Indices,
    owners: Indices,
    bounds: Indices,
    origin_mode: bool,
    gate_code: int,
    code: int,
    weights: Cube,
    gates: OutMatrix,
    state: OutMatrix,
    hidden: OutMatrix,
    from_zero: bool,
    keep: bool,
    work: OutCube,
) -> None:
    width = hidden.shape[1]
    u, r, c = vectors(work, UPDATE), vectors(work, RESET), vectors(work, CANDIDATE)
    h, reset_h = vectors(work, 3), vectors(work, 4)
    for b in range(len(bounds) - 1):
        rows, sequences = tokens[bounds[b] : bounds[b + 1]], owners[bounds[b] : bounds[b + 1]]
        size = len(rows) * (work.shape[2] // LANES)
        from_zero = from_zero and (b == 0 or sequences[0] > owners[bounds[b] - 1])
        live = 0 if from_zero else len(rows)  # a zero state adds nothing
        gather(h, state, sequences, 0, width)
        for gate in range(3):
            gather(vectors(work, gate), gates, rows, gate * width, width)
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
        for gate in range(3 if keep else 0):
            scatter(vectors(work, gate), gates, rows, gate * width, width)


def backward(
    weights: Cube,
    settings: Settings,
    offsets: Indices,
    gates: Matrix,
    previous: Matrix,
    d_hidden: Matrix,
) -> tuple[OutMatrix, OutMatrix, OutMatrix]:
    """The gradients of the gates' input, the first state and the weight.

    `weights` are packed transposed. `previous` is the state that each token's step began with.
    """
    rows, width = len(gates), weights.shape[1]
    gates, previous, d_hidden = map(rows_of, (gates, previous, d_hidden))
    shaped((rows, width), previous, d_hidden)
    shaped((rows, 3 * width), gates)
    d_gates, reset_h = (np.empty(like.shape, np.float32) for like in (gates, previous))
    d_state = starting(None, len(offsets) - 1, width)

    def retreat(part: Part) -> None:
        _backward(
            *part.walk(settings.reverse),
            *settings.codes(),
            *(each[part.rows] for each in (gates, previous, d_hidden, d_gates, reset_h)),
            *(weights, d_state[part.sequences], walk.blocks(7, width)),
        )

    walk.run_parts(retreat, offsets, rows, weights.size)
    d_weight = np.empty((width, 3 * width), np.float32)
    d_both, d_candidate = _halves(d_weight)
    matmul(previous.T, d_gates[:, : 2 * width], out=d_both)
    matmul(reset_h.T, d_gates[:, 2 * width :], out=d_candidate)
    return d_gates, d_state, d_weight


@kernel
def _backward(
    tokens: Indices,
    owners: Indices,
    bounds: Indices,
    origin_mode: bool,
    gate_code: int,
    code: int,
    gates: Matrix,
    previous: Matrix,
    d_hidden: Matrix,
    d_gates: OutMatrix,
    reset_h: OutMatrix,
    weights: Cube,
    d_state: OutMatrix,
    work: OutCube,
) -> None:
    """Each gate's block is overwritten by the gradient of that gate's input."""
    width = previous.shape[1]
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
