"""GRUs over whole sequences, forward and backward.

The gates are update, reset and candidate, in that order. A weight's memory holds a
[width, 2 * width] matrix for the first two, and then a [width, width] one for the third.
"""

from collections.abc import Callable, Sequence

import numpy as np

from refluid.backends.cpu.activations import CODES, derivative, gate_activated
from refluid.backends.cpu.gemm.matmul import Packed, matmul, pack
from refluid.backends.cpu.int8.tile import quantize
from refluid.backends.cpu.jit import Cube, Indices, Matrix, OutMatrix, kernel
from refluid.backends.cpu.matrices import need_shape, need_shape_if_given, scratch_buffer
from refluid.backends.cpu.rnn.cells import Cells, Settings, given, need_cells
from refluid.backends.cpu.rnn.schedule import (
    BLOCK,
    add_product,
    add_quantized_product,
    band,
    blocks,
    fold,
    gather,
    levels_for,
    longest_first,
    put,
    scatter,
    take,
    unfold,
    visit,
)
from refluid.backends.cpu.simd import LANES, keep_alive, splat, vectors

UPDATE, RESET, CANDIDATE = range(3)


def prepare(
    weights: Sequence[Matrix],
    backwards: Sequence[bool],
    transposed: bool,
    origin_mode: bool,
    gate: str,
    activation: str,
    pack: Callable[[Matrix], Packed] = pack,
) -> Cells:
    """GRUs without biases, ready for `forward` or, if `transposed`, for `backward`.

    In `origin_mode` the update gate weighs the old state, not the candidate.
    """
    width, squares = len(weights[0]), []
    for both, candidate in map(_halves, weights):
        squares += [both[:, :width], both[:, width:], candidate]
    settings = int(origin_mode), CODES[gate], CODES[activation]
    return Cells.of(settings, squares, backwards, transposed, pack)


def _halves(weight: Matrix) -> tuple[Matrix, Matrix]:
    width, flat = len(weight), weight.reshape(-1)
    both, candidate = flat[: 2 * width**2], flat[2 * width**2 :]
    return both.reshape(width, 2 * width), candidate.reshape(width, width)


@kernel
def forward(
    settings: Settings,
    weights: Cube,
    directions: Indices,
    biases: Matrix,
    offsets: Indices,
    inputs: Matrix,
    gates: OutMatrix,
    hidden: OutMatrix,
    h0: Matrix,
) -> None:
    """Fills `hidden`, and `gates`, which may be `inputs`, if it is given."""
    (width, origin_mode, gate_code, code), cells = settings, len(directions)
    need_cells(weights, width, 3 * cells)
    need_shape_if_given(biases, cells, 3 * width)
    need_shape(inputs, len(hidden), cells * 3 * width)
    need_shape_if_given(gates, len(hidden), cells * 3 * width)
    need_shape(hidden, len(hidden), cells * width)
    need_shape_if_given(h0, len(offsets) - 1, cells * width)
    order, tokens = longest_first(offsets, len(hidden)), np.empty(BLOCK, np.int64)
    work, bias = blocks(4, len(order), width), scratch_buffer(3, width)
    levels, states, resets = (
        levels_for(weights, len(order), width),
        work[0, :, :width],
        work[2, :, :width],
    )
    h, u, r, c = vectors(work, 0), vectors(work, 1), vectors(work, 2), vectors(work, 3)
    span = work.shape[2] // LANES  # vectors in a row
    for cell, direction in enumerate(directions):
        update, reset, candidate = 3 * cell + UPDATE, 3 * cell + RESET, 3 * cell + CANDIDATE
        unfold(bias, biases, cell, width)
        for first in range(0, len(order), BLOCK):
            block = order[first : first + BLOCK]
            gather(h, band(h0, cell, width), block)
            for step in range(offsets[block[0] + 1] - offsets[block[0]]):
                rows = visit(offsets, block, step, direction, tokens)
                depth = width if step or len(h0) else 0  # a zero state adds nothing
                for_u, for_r = vectors(bias, UPDATE), vectors(bias, RESET)
                if len(levels):
                    quantize(states, rows, False, 0, levels)
                    add_quantized_product(u, for_u, levels, weights, update, rows, depth)
                    add_quantized_product(r, for_r, levels, weights, reset, rows, depth)
                else:
                    add_product(u, for_u, h, weights, update, rows, depth)
                    add_product(r, for_r, h, weights, reset, rows, depth)
                for row in range(rows):
                    for p in range(span):
                        i, at = row * span + p, (tokens[row], direction, p * LANES, width)
                        gate = gate_activated(gate_code, r[i] + take(inputs, reset, at))
                        r[i] = gate * h[i]
                        put(gates, reset, at, gate)
                for_c = vectors(bias, CANDIDATE)
                if len(levels):
                    quantize(resets, rows, False, 0, levels)
                    add_quantized_product(c, for_c, levels, weights, candidate, rows, depth)
                else:
                    add_product(c, for_c, r, weights, candidate, rows, depth)
                for row in range(rows):
                    for p in range(span):
                        i, at = row * span + p, (tokens[row], direction, p * LANES, width)
                        gate = gate_activated(gate_code, u[i] + take(inputs, update, at))
                        new = gate_activated(code, c[i] + take(inputs, candidate, at))
                        start, end = (new, h[i]) if origin_mode else (h[i], new)
                        h[i] = state = start + gate * (end - start)
                        put(gates, update, at, gate)
                        put(gates, candidate, at, new)
                        put(hidden, cell, at, state)
    keep_alive(work)
    keep_alive(bias)


def backward(
    cells: Cells,
    offsets: Indices,
    gates: Matrix,
    hidden: Matrix,
    h0: Matrix | None,
    d_hidden: Matrix,
    of_weights: bool = True,
) -> tuple[OutMatrix, OutMatrix, list[OutMatrix], OutMatrix]:
    """The gradients of the gates' input, of `h0` if it is given, of each weight, and of biases."""
    count, width = len(cells.directions), cells.settings[0]
    d_gates, old, reset_old = (np.empty(m.shape, np.float32) for m in (gates, hidden, hidden))
    d_h0 = np.empty((0 if h0 is None else len(h0), count * width), np.float32)
    by_token = [*map(given, (gates, hidden, d_hidden)), d_gates, old, reset_old]
    d_biases = cells.run(_backward, offsets, by_token, [given(h0), d_h0])
    d_weights = [np.empty((width, 3 * width), np.float32) for _ in range(count * of_weights)]
    for cell, (d_both, d_candidate) in enumerate(map(_halves, d_weights)):
        own, d = slice(cell * width, (cell + 1) * width), d_gates[:, 3 * cell * width :]
        matmul(old[:, own].T, d[:, : 2 * width], out=d_both)
        matmul(reset_old[:, own].T, d[:, 2 * width : 3 * width], out=d_candidate)
    return d_gates, d_h0, d_weights, d_biases


@kernel
def _backward(
    settings: Settings,
    weights: Cube,
    directions: Indices,
    biases: Matrix,
    offsets: Indices,
    gates: Matrix,
    hidden: Matrix,
    d_hidden: Matrix,
    d_gates: OutMatrix,
    old: OutMatrix,
    reset_old: OutMatrix,
    h0: Matrix,
    d_h0: OutMatrix,
) -> OutMatrix:
    """Returns the biases' gradients. `old` receives the state that each step began with."""
    (width, origin_mode, gate_code, code), cells = settings, len(directions)
    need_cells(weights, width, 3 * cells)
    need_shape(gates, len(hidden), cells * 3 * width)
    need_shape(hidden, len(hidden), cells * width)
    need_shape(d_hidden, len(hidden), cells * width)
    need_shape_if_given(h0, len(offsets) - 1, cells * width)
    order, tokens = longest_first(offsets, len(hidden)), np.empty(BLOCK, np.int64)
    work, sums = blocks(5, len(order), width), scratch_buffer(3, width)
    h, d_h, d_u, d_r = vectors(work, 0), vectors(work, 1), vectors(work, 2), vectors(work, 3)
    d_c, d_biases = vectors(work, 4), np.empty((cells, 3 * width), np.float32)
    span = work.shape[2] // LANES  # vectors in a row
    for cell, direction in enumerate(directions):
        update, reset, candidate = 3 * cell + UPDATE, 3 * cell + RESET, 3 * cell + CANDIDATE
        unfold(sums, gates[:0], 0, width)
        for first in range(0, len(order), BLOCK):
            block = order[first : first + BLOCK]
            gather(d_h, band(gates[:0], 0, width), block)
            for step in range(offsets[block[0] + 1] - offsets[block[0]] - 1, -1, -1):
                rows = visit(offsets, block, step, direction, tokens)
                depth = width if step or len(h0) else 0
                if not step:
                    gather(h, band(h0, cell, width), block)
                for row in range(rows):
                    for p in range(span):
                        i, at = row * span + p, (tokens[row], -direction, p * LANES, width)
                        before = tokens[row] - direction, -direction, p * LANES, width
                        h[i] = state = take(hidden, cell, before) if step else h[i]
                        u, c = take(gates, update, at), take(gates, candidate, at)
                        d = d_h[i] + take(d_hidden, cell, at)
                        taken = d - d * u if origin_mode else d * u  # by the candidate
                        change = state - c if origin_mode else c - state
                        d_u[i] = d_update = d * change * derivative(gate_code, u)
                        d_c[i] = d_candidate = taken * derivative(code, c)
                        d_h[i], d_r[i] = d - taken, splat(0)
                        vectors(sums, UPDATE)[p] += d_update
                        vectors(sums, CANDIDATE)[p] += d_candidate
                        put(d_gates, update, at, d_update)
                        put(d_gates, candidate, at, d_candidate)
                        put(old, cell, at, state)
                add_product(d_r, d_r, d_c, weights, candidate, rows, width)
                for row in range(rows):
                    for p in range(span):
                        i, at = row * span + p, (tokens[row], -direction, p * LANES, width)
                        r, d = take(gates, reset, at), d_r[i]  # d is the gradient of r * h
                        d_h[i] += d * r
                        d_r[i] = d_reset = d * h[i] * derivative(gate_code, r)
                        vectors(sums, RESET)[p] += d_reset
                        put(d_gates, reset, at, d_reset)
                        put(reset_old, cell, at, r * h[i])
                add_product(d_h, d_h, d_u, weights, update, rows, depth)
                add_product(d_h, d_h, d_r, weights, reset, rows, depth)
            scatter(d_h, band(d_h0, cell, width), block)
        fold(sums, d_biases, cell, width)
    keep_alive(work)
    return d_biases
