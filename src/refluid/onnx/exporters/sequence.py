"""The operators on sequences."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from refluid.ir import need
from refluid.onnx.graph import Term, arange, concat, full, largest, ox, vector
from refluid.onnx.lod import Sequences, gather, levels, sequences
from refluid.onnx.table import Regrouped, export_each, exports
from refluid.ops import size


def _per_row(numbers: Term, like: Term) -> Term:
    return numbers.unsqueeze(*range(1, like.ndim))


def _with_innermost(rows: Term, x: Term, level: Sequences) -> Regrouped:
    return Regrouped(rows, [*levels(x)[:-1], level])


export_each(
    {
        "sequence_enumerate": lambda op, x: gather(
            x.reshape(-1), sequences(x).neighbours(range(op.win_size)), op.pad_value
        ),
        "sequence_expand_as": lambda op, x, y: sequences(y).spread(x),
        "sequence_reverse": lambda op, x: x.take(sequences(x).mirrored),
    }
)


@exports("lod_reset")
def _lod_reset(op: Any, x: Term, y: Term | None) -> Regrouped:
    if y and y.spec.lod:
        return Regrouped(x, levels(y))
    need(not y or y.dtype.kind in "iu", "Y must have a LoD, or hold integer offsets")
    offsets = vector(y.reshape(-1) if y else op.target_lod)
    return Regrouped(x, [*(levels(x) if op.append else []), Sequences.between(offsets)])


@exports("sequence_expand")
def _expand(op: Any, x: Term, y: Term) -> Regrouped:
    op.counts(y.spec)
    counts = levels(y)[op.ref_level]
    # A Y of no sequences leaves X as it is.
    own = sequences(x).count if x.spec.lod else x.size(0)
    copies = vector([counts.owners, arange(own.where(counts.count.equals(0)))])
    if not x.spec.lod:
        return Regrouped(x.take(copies), [])
    level, rows = sequences(x).select(copies)
    return Regrouped(x.take(rows), [level])


@exports("sequence_pool")
def _pool(op: Any, x: Term) -> Term:
    level = sequences(x)
    filled = level.lengths > 0
    if op.pooltype in ("FIRST", "LAST"):
        chosen = level.starts if op.pooltype == "FIRST" else level.ends - 1
        return gather(x, chosen.where(filled, -1), op.pad_value)
    out = level.reduce("Max", x, -np.inf) if op.pooltype == "MAX" else level.reduce("Sum", x)
    if op.pooltype in ("AVERAGE", "SQRT"):
        counts = _per_row(x.like(level.lengths.at_least(1)), x)
        out = out / (ox.Sqrt(counts) if op.pooltype == "SQRT" else counts)
    return out.where(_per_row(filled, x), op.pad_value)


@exports("sequence_softmax")
def _softmax(op: Any, x: Term) -> Term:
    level = sequences(x)
    e = ox.Exp(x - level.spread(level.reduce("Max", x, -np.inf)))
    return e / level.spread(level.reduce("Sum", e))


@exports("sequence_reshape")
def _reshape(op: Any, x: Term) -> Regrouped:
    level = Sequences(sequences(x).lengths * x.size(1) / op.new_dim)
    return _with_innermost(x.reshape(-1, op.new_dim), x, level)


@exports("sequence_pad")
def _pad(op: Any, x: Term, pad_value: Term) -> tuple[Term, Term]:
    level = sequences(x)
    length = level.longest if op.padded_length == -1 else vector([op.padded_length])
    fill = pad_value.reshape() if size(pad_value.shape) == 1 else pad_value
    return gather(x, level.grid_of(length), fill), level.lengths


@exports("sequence_unpad")
def _unpad(op: Any, x: Term, length: Term) -> Regrouped:
    level = Sequences(vector(length).reshape(-1))
    return Regrouped(level.unpad(x if x.ndim > 2 else x.unsqueeze(2)), [level])


@exports("sequence_mask", computed=["maxlen"])
def _mask(op: Any, x: Term) -> Term:
    longest, asked = Sequences(vector(x).reshape(-1)).longest, vector([op.maxlen])
    steps = arange(asked.where(asked >= 0, longest))
    x = x if x.dtype.kind == "f" else vector(x)
    return (x.unsqueeze(-1) > steps).cast(op.out_dtype)


@exports("sequence_concat")
def _concat(op: Any, x: list[Term]) -> Regrouped:
    need(len({len(part.spec.lod) for part in x}) == 1, "its inputs must have as many LoD levels")
    sequences(x[0])
    outermost, count = [levels(part)[0].lengths for part in x], levels(x[0])[0].count
    items = (arange(count).unsqueeze(1) + count * np.arange(len(x))).reshape(-1)
    lod = []
    for alike in zip(*map(levels, x)):
        level, items = Sequences(concat([each.lengths for each in alike])).select(items)
        lod.append(level)
    return Regrouped(concat(x).take(items), [Sequences(reduce(operator.add, outermost)), *lod[1:]])


@exports("sequence_slice")
def _slice(op: Any, x: Term, offset: Term, length: Term) -> Regrouped:
    kept = Sequences(vector(length).reshape(-1))
    rows = kept.spread(sequences(x).starts + offset.reshape(-1)) + kept.positions
    return _with_innermost(x.take(rows), x, kept)


@exports("sequence_scatter")
def _scatter(op: Any, x: Term, ids: Term, updates: Term) -> Term:
    places = sequences(ids).owners * ox.Flatten(x).size(1) + ids.reshape(-1)
    out = ox.ScatterElements(x.reshape(-1), places, updates.reshape(-1), reduction="add")
    return out.reshape(x.sizes())


def _kept(ids: Term, keep: Term) -> Term:
    return ids.take(ox.NonZero(keep).reshape(-1))


@exports("sequence_erase")
def _erase(op: Any, x: Term) -> Regrouped:
    ids = x.reshape(-1)
    keep = reduce(operator.and_, (~ids.equals(t) for t in op.tokens), full(ids.sizes(), 1, bool))
    return _with_innermost(_kept(ids, keep).unsqueeze(1), x, sequences(x).filtered(keep))


@exports("ctc_align")
def _ctc_align(op: Any, input: Term, input_length: Term | None) -> Any:
    level = Sequences(vector(input_length).reshape(-1)) if input_length else sequences(input)
    ids = (level.unpad(input) if input_length else input).reshape(-1)
    keep = ~ids.equals(op.blank)
    if op.merge_repeated:
        keep &= ~ids.equals(gather(ids, level.neighbours([-1]).reshape(-1), op.blank))
    ids, kept = _kept(ids, keep), level.filtered(keep)
    if input_length:
        padded = gather(ids, kept.grid_of(input.size(1)), op.padding_value)
        return padded.reshape(input.sizes()), input.like(kept.lengths).unsqueeze(1)
    nothing = full(kept.total.equals(0), -1, ids.dtype)  # Fluid's result when no id is left
    return _with_innermost(concat([ids, nothing]).unsqueeze(1), input, kept)


@exports("sequence_conv")
def _conv(op: Any, x: Term, filter: Term, padding_data: Term | None) -> Term:
    level = sequences(x)
    table, index = x, level.neighbours(op.context_offsets)
    if padding_data and op.paddingTrainable:
        places = level.positions.unsqueeze(1) + list(op.context_offsets)
        beyond = places.where(places < 0, places - level.spread(level.lengths).unsqueeze(1))
        table = concat([x, padding_data])
        index = index.where(index >= 0, beyond + level.total + max(-op.contextStart, 0))
    return ox.Flatten(gather(table, index)) @ filter


def _as_sequences(x: Term) -> tuple[Term, Sequences]:
    """Rows with a LoD, or a batch of equally long sequences."""
    if x.ndim == 2:
        return x, sequences(x)
    return ox.Flatten(x, axis=2), Sequences(full(x.size(0), x.size(1), np.int64))


@exports("row_conv")
def _row_conv(op: Any, x: Term, filter: Term) -> Term:
    rows, level = _as_sequences(x)
    ahead = gather(rows, level.neighbours(range(filter.shape[0])))
    return (ahead * filter).reduce("Sum", 1).reshape(x.sizes())


@exports("add_position_encoding")
def _position_encoding(op: Any, x: Term) -> Term:
    need(x.shape[-1] > 0, "its input must have a fixed width")
    half, (_, level) = x.shape[-1] // 2, _as_sequences(x)
    periods = 10000.0 ** (np.linspace(0, 1, half) if half > 1 else np.ones(half))
    angles = x.like(level.positions).unsqueeze(1) / periods
    return x * op.alpha + concat([ox.Sin(angles), ox.Cos(angles)], 1).reshape(x.sizes()) * op.beta


@exports("sequence_topk_avg_pooling")
def _topk_average(op: Any, x: Term, row: Term, column: Term) -> Term:
    lines, most = sequences(row), max(op.topks)
    start, height, width = (
        lines.spread(each).unsqueeze(1, 2)
        for each in (sequences(x).starts, lines.lengths, sequences(column).lengths)
    )
    line = height * np.arange(op.channel_num)[:, None] + lines.positions.unsqueeze(1, 2)
    columns = arange(sequences(column).longest.at_least(most))
    index = (start + line * width + columns).where(columns < width, -1)
    best, _ = largest(gather(x.reshape(-1), index, -np.inf), most)
    return ox.Flatten(best.where(best > -np.inf) @ op.shares(x.dtype))
