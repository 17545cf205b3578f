"""LSTMs over whole sequences, forward and backward.

The gates are candidate, input, forget and output, in that order. A cell's row of biases may go on
with the peepholes of the last three.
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

CANDIDATE, INPUT, FORGET, OUTPUT, INPUT_PEEP, FORGET_PEEP, OUTPUT_PEEP = range(7)


def prepare(
    weights: Sequence[Matrix],
    backwards: Sequence[bool],
    transposed: bool,
    gate: str,
    cell: str,
    candidate: str,
    pack: Callable[[Matrix], Packed] = pack,
) -> Cells:
    """LSTMs without biases, ready for `forward` or, if `transposed`, for `backward`."""
    squares = [square for weight in weights for square in np.split(weight, 4, axis=1)]
    codes = CODES[gate], CODES[cell], CODES[candidate]
    return Cells.of(codes, squares, backwards, transposed, pack)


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
    memory: OutMatrix,
    h0: Matrix,
    c0: Matrix,
) -> None:
    """Fills `hidden` and, if they are given, `memory` and `gates`, which may be `inputs`."""
    (width, gate_code, cell_code, candidate_code), cells = settings, len(directions)
    need_cells(weights, width, 4 * cells)
    need_shape_if_given(biases, cells, (7 if biases.shape[1] > 4 * width else 4) * width)
    need_shape(inputs, len(hidden), cells * 4 * width)
    need_shape_if_given(gates, len(hidden), cells * 4 * width)
    need_shape(hidden, len(hidden), cells * width)
    need_shape_if_given(memory, len(hidden), cells * width)
    need_shape_if_given(h0, len(offsets) - 1, cells * width)
    need_shape_if_given(c0, len(offsets) - 1, cells * width)
    order, tokens = longest_first(offsets, len(hidden)), np.empty(BLOCK, np.int64)
    work, bias = blocks(6, len(order), width), scratch_buffer(7, width)
    h, c = vectors(work, 4), vectors(work, 5)
    levels, states = levels_for(weights, len(order), width), work[4, :, :width]
    span = work.shape[2] // LANES  # vectors in a row
    for cell, direction in enumerate(directions):
        left = 4 * cell
        unfold(bias, biases, cell, width)
        for first in range(0, len(order), BLOCK):
            block = order[first : first + BLOCK]
            gather(h, band(h0, cell, width), block)
            gather(c, band(c0, cell, width), block)
            for step in range(offsets[block[0] + 1] - offsets[block[0]]):
                rows = visit(offsets, block, step, direction, tokens)
                depth = width if step or len(h0) else 0  # a zero state adds nothing
                if len(levels):
                    quantize(states, rows, False, 0, levels)
                for turn in range(4):
                    k = 3 - turn if step % 2 else turn  # the weights used last are still cached
                    sums, start = vectors(work, k), vectors(bias, k)
                    if len(levels):
                        add_quantized_product(sums, start, levels, weights, left + k, rows, depth)
                    else:
                        add_product(sums, start, h, weights, left + k, rows, depth)
                for row in range(rows):
                    for p in range(span):
                        i, at = row * span + p, (tokens[row], direction, p * LANES, width)
                        new = vectors(work, CANDIDATE)[i] + take(inputs, left + CANDIDATE, at)
                        admit = vectors(work, INPUT)[i] + take(inputs, left + INPUT, at)
                        retain = vectors(work, FORGET)[i] + take(inputs, left + FORGET, at)
                        emit = vectors(work, OUTPUT)[i] + take(inputs, left + OUTPUT, at)
                        new = gate_activated(candidate_code, new)
                        admit = gate_activated(
                            gate_code, admit + c[i] * vectors(bias, INPUT_PEEP)[p]
                        )
                        retain = gate_activated(
                            gate_code, retain + c[i] * vectors(bias, FORGET_PEEP)[p]
                        )
                        c[i] = new * admit + c[i] * retain
                        emit = gate_activated(
                            gate_code, emit + c[i] * vectors(bias, OUTPUT_PEEP)[p]
                        )
                        h[i] = emit * gate_activated(cell_code, c[i])
                        put(hidden, cell, at, h[i])
                        put(memory, cell, at, c[i])
                        put(gates, left + CANDIDATE, at, new)
                        put(gates, left + INPUT, at, admit)
                        put(gates, left + FORGET, at, retain)
                        put(gates, left + OUTPUT, at, emit)
    keep_alive(work)
    keep_alive(bias)


def backward(
    cells: Cells,
    offsets: Indices,
    gates: Matrix,
    states: tuple[Matrix, Matrix],
    firsts: tuple[Matrix | None, Matrix | None],
    d_states: tuple[Matrix, Matrix | None],
) -> tuple[OutMatrix, OutMatrix, OutMatrix, list[OutMatrix], OutMatrix]:
    """The gradients of the gates' input, the `firsts` that are given, each weight, and biases.

    Each pair is of hidden states and then of memories.
    """
    count = len(cells.directions)
    d_gates, old = (np.empty(like.shape, np.float32) for like in (gates, states[0]))
    d_h0, d_c0 = (np.empty(given(first).shape, np.float32) for first in firsts)
    by_token = [*map(given, (gates, *states, *d_states)), d_gates, old]
    d_biases = cells.run(_backward, offsets, by_token, [*map(given, firsts), d_h0, d_c0])
    shares = zip(np.hsplit(old, count), np.hsplit(d_gates, count))
    d_weights = [matmul(own.T, d) for own, d in shares]
    return d_gates, d_h0, d_c0, d_weights, d_biases


@kernel
def _backward(
    settings: Settings,
    weights: Cube,
    directions: Indices,
    biases: Matrix,
    offsets: Indices,
    gates: Matrix,
    hidden: Matrix,
    memory: Matrix,
    d_hidden: Matrix,
    d_memory: Matrix,
    d_gates: OutMatrix,
    old: OutMatrix,
    h0: Matrix,
    c0: Matrix,
    d_h0: OutMatrix,
    d_c0: OutMatrix,
) -> OutMatrix:
    """Returns the biases' gradients. `old` receives the hidden state that each step began with."""
    (width, gate_code, cell_code, candidate_code), cells = settings, len(directions)
    need_cells(weights, width, 4 * cells)
    need_shape(biases, cells, (7 if biases.shape[1] > 4 * width else 4) * width)
    need_shape(gates, len(hidden), cells * 4 * width)
    need_shape(hidden, len(hidden), cells * width)
    need_shape(memory, len(hidden), cells * width)
    need_shape(d_hidden, len(hidden), cells * width)
    need_shape_if_given(d_memory, len(hidden), cells * width)
    need_shape_if_given(h0, len(offsets) - 1, cells * width)
    need_shape_if_given(c0, len(offsets) - 1, cells * width)
    order, tokens = longest_first(offsets, len(hidden)), np.empty(BLOCK, np.int64)
    work, bias, sums = (
        blocks(8, len(order), width),
        scratch_buffer(7, width),
        scratch_buffer(7, width),
    )
    d_h, d_c, first_h, first_c = (
        vectors(work, 4),
        vectors(work, 5),
        vectors(work, 6),
        vectors(work, 7),
    )
    d_biases = np.empty(biases.shape, np.float32)
    span = work.shape[2] // LANES  # vectors in a row
    for cell, direction in enumerate(directions):
        left = 4 * cell
        unfold(bias, biases, cell, width)
        unfold(sums, biases[:0], 0, width)
        for first in range(0, len(order), BLOCK):
            block = order[first : first + BLOCK]
            gather(d_h, band(gates[:0], 0, width), block)
            gather(d_c, band(gates[:0], 0, width), block)
            gather(first_h, band(h0, cell, width), block)
            gather(first_c, band(c0, cell, width), block)
            for step in range(offsets[block[0] + 1] - offsets[block[0]] - 1, -1, -1):
                rows = visit(offsets, block, step, direction, tokens)
                for row in range(rows):
                    for p in range(span):
                        i, at = row * span + p, (tokens[row], -direction, p * LANES, width)
                        before = tokens[row] - direction, -direction, p * LANES, width
                        new = take(gates, left + CANDIDATE, at)
                        admit = take(gates, left + INPUT, at)
                        retain = take(gates, left + FORGET, at)
                        emit = take(gates, left + OUTPUT, at)
                        c = take(memory, cell, at)
                        old_c = take(memory, cell, before) if step else first_c[i]
                        old_h = take(hidden, cell, before) if step else first_h[i]
                        put(old, cell, at, old_h)
                        squashed = gate_activated(cell_code, c)
                        d = d_h[i] + take(d_hidden, cell, at)
                        d_emit = d * squashed * derivative(gate_code, emit)
                        d = d_c[i] + d * emit * derivative(cell_code, squashed)
                        d += d_emit * vectors(bias, OUTPUT_PEEP)[p]
                        if len(d_memory):
                            d += take(d_memory, cell, at)
                        d_admit = d * new * derivative(gate_code, admit)
                        d_retain = d * old_c * derivative(gate_code, retain)
                        vectors(work, CANDIDATE)[i] = d * admit * derivative(candidate_code, new)
                        vectors(work, INPUT)[i], vectors(work, FORGET)[i] = d_admit, d_retain
                        vectors(work, OUTPUT)[i] = d_emit
                        d = d * retain + d_admit * vectors(bias, INPUT_PEEP)[p]
                        d_h[i], d_c[i] = splat(0), d + d_retain * vectors(bias, FORGET_PEEP)[p]
                        for k in range(4):
                            vectors(sums, k)[p] += vectors(work, k)[i]
                            put(d_gates, left + k, at, vectors(work, k)[i])
                        vectors(sums, INPUT_PEEP)[p] += d_admit * old_c
                        vectors(sums, FORGET_PEEP)[p] += d_retain * old_c
                        vectors(sums, OUTPUT_PEEP)[p] += d_emit * c
                for turn in range(4 if step or len(h0) else 0):
                    k = 3 - turn if step % 2 else turn
                    add_product(d_h, d_h, vectors(work, k), weights, left + k, rows, width)
            scatter(d_h, band(d_h0, cell, width), block)
            scatter(d_c, band(d_c0, cell, width), block)
        fold(sums, d_biases, cell, width)
    keep_alive(work)
    keep_alive(bias)
    return d_biases
