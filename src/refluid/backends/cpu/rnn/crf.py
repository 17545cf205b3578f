"""The two loops of a linear-chain CRF: the best path, and the sum over all paths."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.matmul import Packed, pack
from refluid.backends.cpu.gemm.tile import strip, window
from refluid.backends.cpu.jit import (
    Cube,
    Indices,
    Matrix,
    OutIndices,
    OutMatrix,
    Row,
    inlined,
    kernel,
)
from refluid.backends.cpu.matrices import need_shape, rows_of, scratch_buffer
from refluid.backends.cpu.rnn.schedule import need_offsets, run_parts
from refluid.backends.cpu.simd import (
    LANES,
    keep_alive,
    load,
    splat,
    store,
    total,
    vectors,
    where_greater,
)


def viterbi(transition: Matrix, steps: Packed, offsets: Indices) -> Callable[[Matrix], OutIndices]:
    """The function from emissions to a column of the best tags. Of those that tie, the lowest wins.

    `transition` has a row of start scores, a row of end scores, and then the scores of going from
    each tag to each; `steps` is `pack(transition[2:])`.
    """
    transition, panels, work = rows_of(transition), steps.panels, 4 * transition.size

    def decode(emission: Matrix) -> OutIndices:
        emission, path = rows_of(emission), np.empty(len(emission), np.int64)
        if len(path) * work < pool.GRAIN:
            _viterbi(emission, transition, panels, offsets, path)
        else:
            run_parts(partial(part, emission, path), offsets, len(path), work)
        return path[:, None]

    def part(emission: Matrix, path: OutIndices, rows: slice, _: slice, own: Indices) -> None:
        _viterbi(emission[rows], transition, panels, own, path[rows])

    return decode


@inlined
def _best(scores: OutMatrix, token: int, onward: Row) -> int:
    winner, most = 0, scores[token, 0] + onward[0]
    for tag in range(1, len(onward)):
        score = scores[token, tag] + onward[tag]
        if score > most:
            winner, most = tag, score
    return winner


@kernel
def _viterbi(
    emission: Matrix,
    transition: Matrix,
    panels: Cube,
    offsets: Indices,
    path: OutIndices,
) -> None:
    """Only the best scores are kept. Who won is worked out again, along the best path alone."""
    tags = emission.shape[1]
    need_offsets(offsets, len(emission))
    need_shape(transition, tags + 2, tags)
    if not tags or panels.shape[:2] != ((tags + LANES - 1) // LANES, tags):
        raise ValueError("the shapes do not fit")
    scores = scratch_buffer(len(emission), tags)
    for sequence in range(len(offsets) - 1):
        first, end = offsets[sequence], offsets[sequence + 1]
        for token in range(first, end):
            for p in range(len(panels)):
                if token == first:
                    best = load(transition, 0, p * LANES)
                else:
                    steps, best = panels[p], splat(-np.inf)
                    for tag in range(tags):
                        score = load(steps, tag, 0) + scores[token - 1, tag]
                        best = where_greater(score, best, score, best)
                vectors(scores, token)[p] = best + load(emission, token, p * LANES)
        for token in range(end - 1, first - 1, -1):
            onward = transition[1] if token == end - 1 else transition[2:, path[token + 1]]
            path[token] = _best(scores, token, onward)


def propagate(
    evidence: Matrix, opening: Row, steps: Matrix, offsets: Indices, reverse: bool
) -> tuple[OutMatrix, OutMatrix]:
    """Pass a belief about the tags along each sequence. Returns (priors, beliefs).

    A token's prior is `opening` at a sequence's start, and else the last belief times `steps`.
    Its belief is prior * evidence, scaled to sum to one.
    """
    evidence, opening = rows_of(evidence), rows_of(opening[None])
    tags = evidence.shape[1]
    if (opening.shape, steps.shape) != ((1, tags), (tags, tags)):
        raise ValueError("the shapes do not fit")
    panels = pack(steps).panels
    priors, beliefs = (np.empty(evidence.shape, np.float32) for _ in range(2))

    def spread(rows: slice, sequences: slice, offsets: Indices) -> None:
        own = (each[rows] for each in (evidence, priors, beliefs))
        _propagate(*own, opening, panels, offsets, reverse)

    run_parts(spread, offsets, len(evidence), 4 * tags * tags)
    return priors, beliefs


@kernel
def _propagate(
    evidence: Matrix,
    priors: OutMatrix,
    beliefs: OutMatrix,
    opening: Matrix,
    panels: Cube,
    offsets: Indices,
    reverse: bool,
) -> None:
    need_offsets(offsets, len(evidence))
    work = scratch_buffer(1, evidence.shape[1])
    prior, sums, steps = vectors(work, 0), window(work, 0, 0), window(panels, 0, 0)
    for sequence in range(len(offsets) - 1):
        first, end = offsets[sequence], offsets[sequence + 1]
        for p in range(len(panels)):
            prior[p] = load(opening, 0, p * LANES)
        for step in range(end - first):
            token, mass = end - 1 - step if reverse else first + step, splat(0)
            for p in range(len(panels)):
                store(priors, token, p * LANES, prior[p])
                prior[p] *= load(evidence, token, p * LANES)
                mass += prior[p]
            for p in range(len(panels)):
                store(beliefs, token, p * LANES, prior[p] / total(mass))
                prior[p] = splat(0)
            strip(
                1, panels.shape[1], len(panels), window(beliefs, token, 0), steps, sums, sums, steps
            )
    keep_alive(work)
