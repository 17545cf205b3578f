"""Recurrent operators and CRF decoding.

GRU and LSTM become ONNX's own where those can express them, and else a loop over the steps.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refluid.onnx.exporters.math import activated
from refluid.onnx.graph import Term, concat, full, ox, scan, vector
from refluid.onnx.lod import Sequences, gather, sequences
from refluid.onnx.table import exports

_NATIVE_ACTIVATIONS = {"sigmoid", "tanh", "relu"}


def _is_native(x: Term, activations: Sequence[str]) -> bool:
    return x.dtype == np.float32 and _NATIVE_ACTIVATIONS.issuperset(activations)


def _as_projection(x: Term, width: int) -> tuple[Term, Term, Term]:
    """Rows, a matrix and a shift that give x: those of the `fc` that made it, if one did.

    ONNX's operators have the projection built in, and Fluid's come after it.
    """
    product, no_shift = x, x.like(np.zeros((1, width)))
    shift = no_shift
    match x.formula:
        case "Add", first, Term(constant=np.ndarray(), shape=shape) as bias if shape == (width,):
            product, shift = first, bias.reshape(1, width)
    match product.formula:
        case "MatMul", Term(ndim=2) as source, Term(constant=np.ndarray(), ndim=2) as matrix:
            if matrix.shape[1] == width:
                return source, matrix, shift
    return x, x.like(np.eye(width)), no_shift


def _native(
    op: Any,
    x: Term,
    blocks: Sequence[int],
    signs: Sequence[int],
    weight: Term,
    bias: Term | None,
    firsts: Sequence[Term | None],
    peepholes: Term | None = None,
    *,
    activations: Sequence[str],
) -> Term:
    """ONNX's blocks of gates are Fluid's `blocks`, times `signs`."""
    # ONNX Runtime crashes on a batch of no sequences, so that gets an empty one.
    missing, width = vector(sequences(x).count.equals(0)), weight.shape[0]
    level = Sequences(ox.Pad(sequences(x).lengths, [0, missing]))
    order = np.arange(len(blocks) * width).reshape(-1, width)[list(blocks)].ravel()
    rows, matrix, shift = _as_projection(x, len(order))

    def gates(columns: Term) -> Term:
        return columns.take(order, 1) * np.repeat(signs, width)

    states = getattr(ox, op.type.upper())(
        gather(rows, level.time_major),
        *[gates(each).transpose(1, 0).unsqueeze(0) for each in (matrix, weight)],
        concat([gates(shift), gates(bias or shift * 0)], 1),
        level.lengths.cast(np.int32),
        *[first and ox.Pad(first, [0, 0, missing, 0]).unsqueeze(0) for first in firsts],
        *([peepholes] if peepholes else []),
        hidden_size=width,
        direction="reverse" if op.is_reverse else "forward",
        activations=[name.capitalize() for name in activations],
    )
    return level.unpad(states.squeeze(1), time_major=True)


def _looped(
    op: Any, x: Term, level: Sequences, firsts: Sequence[Term], cell: Callable[..., list[Term]]
) -> list[Term]:
    """The states after every row, given `cell(row, *states)`."""

    def step(states: list[Term], entries: list[Term]) -> tuple[list[Term], list[Term]]:
        following = cell(*entries, *states)
        return following, following

    def in_order(rows: Term) -> Term:
        return rows.take(level.mirrored) if op.is_reverse else rows

    _, stacked = scan(step, firsts, [gather(in_order(x), level.time_major)])
    return [in_order(level.unpad(states, time_major=True)) for states in stacked]


def _gru_weight(weight: Term) -> Term:
    """In memory are an [H, 2H] block and then an [H, H] block: put them side by side."""
    width = weight.shape[0]
    places = np.arange(3 * width**2)
    blocks = places[: 2 * width**2].reshape(width, -1), places[2 * width**2 :].reshape(width, -1)
    return weight.reshape(-1).take(np.hstack(blocks)).known_as(weight.spec)


def _gru_step(op: Any, x: Term, h: Term, weight: Term) -> dict[str, Term]:
    (gate, squash), n = op.activation_names(), weight.shape[0]
    both = activated(gate, x.cut(0, 2 * n, 1) + h @ weight.cut(0, 2 * n, 1))
    u, reset_h = both.cut(0, n, 1), both.cut(n, axis=1) * h
    c = activated(squash, x.cut(2 * n, axis=1) + reset_h @ weight.cut(2 * n, axis=1))
    following = c + u * (h - c) if op.origin_mode else h + u * (c - h)
    return {"Gate": concat([both, c], 1), "ResetHiddenPrev": reset_h, "Hidden": following}


@exports("gru_unit")
def _gru_unit(op: Any, input: Term, hidden_prev: Term, weight: Term, bias: Term | None) -> Any:
    return _gru_step(op, input + bias if bias else input, hidden_prev, _gru_weight(weight))


@exports("gru")
def _gru(op: Any, input: Term, h0: Term | None, weight: Term, bias: Term | None) -> Term:
    names, weight, level = op.activation_names(), _gru_weight(weight), sequences(input)
    if _is_native(input, names) and (op.origin_mode or op.gate_activation == "sigmoid"):
        # ONNX has only the original mode. The other has 1 - u for u, and that is sigmoid(-a).
        signs = [1 if op.origin_mode else -1, 1, 1]
        return _native(op, input, [0, 1, 2], signs, weight, bias, [h0], activations=names)
    firsts = [h0 or full([level.count, weight.size(0)], 0, input.dtype)]
    x = input + bias if bias else input
    return _looped(op, x, level, firsts, lambda x, h: [_gru_step(op, x, h, weight)["Hidden"]])[0]


def _looped_lstm(
    op: Any, x: Term, firsts: Sequence[Term | None], weight: Term, bias: Term, proj: Term | None
) -> tuple[Term, ...]:
    level, width = sequences(x), weight.shape[1] // 4
    peepholes = bias.cut(4 * width, axis=1).split(3, 1) if op.use_peepholes else []

    def gate(total: Term, c: Term, which: int) -> Term:
        return activated(op.gate_activation, total + c * peepholes[which] if peepholes else total)

    def clipped(state: Term, limit: float) -> Term:
        return state.clip(-limit, limit) if limit > 0 else state

    def cell(row: Term, h: Term, c: Term) -> list[Term]:
        g, i, f, o = (row + h @ weight).split(4, 1)
        c = activated(op.candidate_activation, g) * gate(i, c, 0) + c * gate(f, c, 1)
        c = clipped(c, op.cell_clip)
        h = gate(o, c, 2) * activated(op.cell_activation, c)
        if proj:  # Fluid squashes a projection as it does the cell, whatever it is told
            squash = "" if op.proj_activation in ("", "identity") else op.cell_activation
            h = clipped(activated(squash, h @ proj), op.proj_clip)
        return [h, c]

    widths = weight.shape[0], width
    states = [first or full([level.count, n], 0, x.dtype) for first, n in zip(firsts, widths)]
    return tuple(_looped(op, x + bias.cut(0, 4 * width, 1), level, states, cell))


@exports("lstm")
def _lstm(op: Any, input: Term, h0: Term | None, c0: Term | None, weight: Term, bias: Term) -> Any:
    names = op.gate_activation, op.candidate_activation, op.cell_activation
    if "cell" in op.wanted or not _is_native(input, names):  # ONNX gives only the last cell
        return _looped_lstm(op, input, [h0, c0], weight, bias, None)
    blocks = [1, 3, 2, 0]  # from (c, i, f, o) to (i, o, f, c)
    peepholes = bias.reshape(7, -1).take([4, 6, 5]).reshape(1, -1) if op.use_peepholes else None
    return _native(op, input, blocks, [1] * 4, weight, bias, [h0, c0], peepholes, activations=names)


exports("lstmp")(
    lambda op, input, h0, c0, weight, bias, proj_weight: _looped_lstm(
        op, input, [h0, c0], weight, bias, proj_weight
    )
)


@exports("lstm_unit")
def _lstm_unit(op: Any, x: Term, c_prev: Term) -> tuple[Term, Term]:
    i, f, o, g = x.split(4, 1)
    c = ox.Sigmoid(f + op.forget_bias) * c_prev + ox.Sigmoid(i) * ox.Tanh(g)
    return c, ox.Sigmoid(o) * ox.Tanh(c)


@exports("crf_decoding")
def _crf_decoding(
    op: Any, emission: Term, transition: Term, label: Term | None, length: Term | None
) -> Term:
    if length:
        level = Sequences(vector(length).reshape(-1))
        rows = level.unpad(emission)
    else:
        level, rows = sequences(emission), emission
    path = level.unpad(_viterbi(rows, transition, level), time_major=True)
    if label:
        path = vector(path.equals((level.unpad(label) if length else label).reshape(-1)))
    return gather(path, level.grid_of(emission.size(1))) if length else path.unsqueeze(1)


def _viterbi(emission: Term, transition: Term, level: Sequences) -> Term:
    """`[steps, sequences]`: the tags of the best paths."""
    start, end = (ox.Expand(transition.take([row]), [level.count, 1]) for row in (0, 1))
    moves = transition.cut(2)

    def forward(arriving: list[Term], entries: list[Term]) -> tuple[list[Term], list[Term]]:
        best = arriving[0] + entries[0]
        return [(best.unsqueeze(2) + moves).reduce("Max", 1)], [best]

    def backward(onward: list[Term], entries: list[Term]) -> tuple[list[Term], list[Term]]:
        best, is_token = entries
        tags = ox.ArgMax(best + onward[0], axis=1, keepdims=0)
        return [moves.transpose(1, 0).take(tags).where(is_token, onward[0])], [tags]

    _, (scores,) = scan(forward, [start], [gather(emission, level.time_major)])
    _, (path,) = scan(backward, [end], [scores, (level.time_major >= 0).unsqueeze(2)], reverse=True)
    return path
