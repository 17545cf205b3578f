"""Recurrences that a pass has fused with their input's projection, and perhaps its embedding."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from refluid.backends.cpu import gemm, rnn
from refluid.backends.cpu.kernels.recurrences import Run, family, sequence_offsets
from refluid.backends.cpu.kernels.table import kernel_for
from refluid.backends.cpu.passes.precision import pack, precision_of
from refluid.backends.derived import derived_jointly
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.math.mul import as_matrix
from refluid.ops.recurrent.gru import GruCell
from refluid.ops.recurrent.projected import Projected
from refluid.ops.recurrent.trainable import Trainable
from refluid.values import Array, Spec, Tensor
from refluid.values.paging import page_out


def _offsets(x: Spec, ids: Spec | None, weight: Spec) -> Array:
    require(size(x.shape), "an input is empty")
    return sequence_offsets(ids or x, weight)


def _cells(op: Any, weights: list[Array], biases: list[Array], transposed: bool) -> Any:
    packer = partial(pack, precision=precision_of(op))
    cells = family(op).prepare(weights, op.backwards, transposed, *op.settings(), packer)
    return cells._replace(biases=np.vstack(biases)) if biases else cells


def _layer(op: Projected, *parameters: list[Tensor]) -> "rnn.cells.Layer":
    """Packed once for all the operator's bindings, until a parameter changes."""
    return derived_jointly(op, [*chain(*parameters)], _pack_layer, op, parameters)


def _pack_layer(op: Projected, parameters: Any) -> "rnn.cells.Layer":
    table, projections, shifts, weights, biases = ([t.data for t in each] for each in parameters)
    shift = rnn.cells.given(np.concatenate(shifts, None)[None] if shifts else None)
    precision = "" if table else precision_of(op)  # projected embeddings are cached
    feed: Any = rnn.projection.Projected(pack(np.hstack(projections), precision), shift)
    if table:
        feed = rnn.projection.Embedded(table[0], feed)
    cells, states = _cells(op, weights, biases, False), 1 if isinstance(op, GruCell) else 2
    page_out(*chain(*parameters))
    return rnn.cells.Layer(feed, cells, family(op).forward, states)


@kernel_for("projected_gru", "projected_lstm")
def recurrent_layer(
    op: Projected,
    x: Spec,
    ids: Spec | None,
    projection_tensor: list[Tensor],
    shift_tensor: list[Tensor],
    weight_tensor: list[Tensor],
    bias_tensor: list[Tensor],
) -> Callable[..., Array]:
    require(not ids, "the input is ids")
    offsets = _offsets(x, None, weight_tensor[0].spec)
    layer = _layer(op, [], projection_tensor, shift_tensor, weight_tensor, bias_tensor)
    hidden = layer.hidden(offsets)
    return hidden if x.ndim == 2 else lambda x: hidden(as_matrix(x, 1))


@kernel_for("projected_gru", "projected_lstm")
def embedded_recurrent_layer(
    op: Projected,
    x_tensor: Tensor,
    ids: Spec | None,
    projection_tensor: list[Tensor],
    shift_tensor: list[Tensor],
    weight_tensor: list[Tensor],
    bias_tensor: list[Tensor],
) -> Callable[..., Array]:
    require(ids, "the input is not ids")
    offsets, table = _offsets(x_tensor.spec, ids, weight_tensor[0].spec), x_tensor.data
    layer = _layer(op, [x_tensor], projection_tensor, shift_tensor, weight_tensor, bias_tensor)
    hidden = layer.hidden(offsets)

    def run(ids: Array) -> Array:
        ids = ids.ravel().astype(np.int64, copy=False)
        try:
            return hidden(ids)
        except IndexError:
            op.embedded(table, ids)  # raises, and says which id it is
            raise

    return run


@kernel_for("trainable_gru", "trainable_lstm")
def trained_recurrent_layer(
    op: Trainable,
    x: Spec,
    projection_tensor: list[Tensor],
    shift_tensor: list[Tensor],
    weight_tensor: list[Tensor],
    bias_tensor: list[Tensor],
) -> Run:
    offsets = _offsets(x, None, weight_tensor[0].spec)
    layer = _layer(op, [], projection_tensor, shift_tensor, weight_tensor, bias_tensor)
    return lambda x: layer.everything(offsets, as_matrix(x, 1))


@kernel_for("trainable_gru_backward", "trainable_lstm_backward")
def trained_recurrent_layer_backward(
    op: Trainable, x: Spec, shift: list[Spec], weight: list[Spec]
) -> Run:
    offsets, matmul = _offsets(x, None, weight[0]), gemm.matmul

    def run(
        x: Array,
        projection: list[Array],
        weight: list[Array],
        bias: list[Array],
        out: Array,
        gates: Array,
        cell: Array,
        d_out: Array,
    ) -> tuple[Any, ...]:
        cells = _cells(op, weight, bias, True)
        if isinstance(op, GruCell):
            gradients: Any = rnn.gru.backward(cells, offsets, gates, out, None, d_out)
        else:
            pairs = (out, cell), (None, None), (d_out, None)
            gradients = rnn.lstm.backward(cells, offsets, gates, *pairs)
        d_gates, *_, d_weight, d_bias = gradients
        d_projection, d_x = [], None
        if "d_projection" in op.wanted:
            both = matmul.matmul(as_matrix(x, 1).T, d_gates)
            d_projection = [*map(np.ascontiguousarray, np.hsplit(both, len(weight)))]
        if "d_x" in op.wanted:
            d_x = matmul.matmul(d_gates, matmul.pack(np.hstack(projection).T)).reshape(x.shape)
        d_shift = [d[: size(s.shape)].reshape(s.shape).copy() for d, s in zip(d_bias, shift)]
        return d_x, d_projection, d_shift, d_weight, [*d_bias[:, None]]

    return run
