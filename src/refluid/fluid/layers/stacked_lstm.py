"""A stack of LSTMs with all its weights in one vector, as cuDNN keeps them."""

from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.cells import swap_batch_and_time

__all__ = ["lstm"]


def lstm(
    input: Variable,
    init_h: Variable,
    init_c: Variable,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Any = None,
    seed: int = -1,
) -> tuple[Variable, Variable, Variable]:
    """The top layer's outputs for `[steps, batch, width]`, and the last hidden states and cells.

    States are `[num_layers * directions, batch, hidden_size]`. For each layer and direction, the
    weight holds an input matrix and a recurrent one; after all those come two biases for each.
    Every part has the gates in the order input, forget, candidate, output. Any length will do.
    """
    layer = LayerHelper("cudnn_lstm", name=name, input=input)
    if len(layer.input().shape) != 3 or min(hidden_size, num_layers) < 1:
        raise ValueError("lstm takes [steps, batch, width], and a positive size and depth")
    (steps, batch, width), directions = input.shape, 2 if is_bidirec else 1
    widths = [width] * directions + [directions * hidden_size] * directions * (num_layers - 1)
    columns = [n for width in widths for n in (width, hidden_size)] + [1, 1] * len(widths)
    sizes = [4 * hidden_size * n for n in columns]
    weight = layer.create_parameter(None, [sum(sizes)], input.dtype, False, default_initializer)
    parts = [_by_gate(part, n) for part, n in zip(layers.split(weight, sizes, 0), columns)]
    matrices, biases = parts[: 2 * len(widths)], parts[2 * len(widths) :]

    # The batch becomes sequences of one length, for the same operator that `dynamic_lstm` uses.
    lengths = layers.fill_constant_batch_size_like(input, [-1], "int32", 1, input_dim_idx=1)
    rows = layers.sequence_unpad(swap_batch_and_time(input), lengths * layers.shape(input)[0])
    last_hidden, last_cell = [], []
    for depth in range(num_layers):
        if depth and dropout_prob:
            fixed = None if seed < 0 else seed
            rows = layers.dropout(rows, dropout_prob, is_test, fixed, None, "upscale_in_train")
        outputs = []
        for backward in range(directions):
            i = depth * directions + backward
            hidden, cell = layer.apply(
                "lstm",
                Input=layers.mul(rows, matrices[2 * i]),
                H0=init_h[i],
                C0=init_c[i],
                Weight=matrices[2 * i + 1],
                Bias=biases[2 * i] + biases[2 * i + 1],
                use_peepholes=False,
                is_reverse=backward,
            )
            outputs.append(hidden)
            last_hidden.append(layers.sequence_pool(hidden, "first" if backward else "last"))
            last_cell.append(layers.sequence_pool(cell, "first" if backward else "last"))
        rows = layers.concat(outputs, 1) if is_bidirec else outputs[0]

    out = swap_batch_and_time(layers.sequence_pad(rows, layers.zeros([1], input.dtype))[0])
    out = layers.reshape(out, [max(steps, 0), max(batch, 0), directions * hidden_size])
    return out, layers.stack(last_hidden), layers.stack(last_cell)


def _by_gate(part: Variable, width: int) -> Variable:
    """A part of the weight as `[width, 4 * hidden_size]`, with the candidate's gate first."""
    i, f, g, o = layers.split(layers.reshape(part, [-1, width]), 4, 0)
    return layers.transpose(layers.concat([g, i, f, o], 0), [1, 0])
