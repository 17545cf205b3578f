"""A stack of LSTMs with all its weights in one vector, as cuDNN keeps them."""

from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.ops.fused.recurrences import cudnn_lstm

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

    States are `[num_layers * directions, batch, hidden_size]`. Any length will do.
    """
    layer = LayerHelper("cudnn_lstm", name=name, input=input)
    if len(layer.input().shape) != 3 or min(hidden_size, num_layers) < 1:
        raise ValueError("lstm takes [steps, batch, width], and a positive size and depth")
    steps, batch, width = input.shape
    if seed < 0:
        seed = layer.main_program.random_seed or seed
    stack = cudnn_lstm(
        {"input_size": width, "hidden_size": hidden_size, "num_layers": num_layers}
        | {"is_bidirec": is_bidirec, "dropout_prob": dropout_prob, "is_test": is_test, "seed": seed}
    )
    shape = [4 * hidden_size * sum(stack.part_widths)]
    weight = layer.create_parameter(None, shape, input.dtype, False, default_initializer)
    # The program gets the operator's parts, so that Fluid can run it without a GPU.
    out, last_hidden, last_cell = stack.compose(input, init_h, init_c, weight)
    out = layers.reshape(out, [max(steps, 0), max(batch, 0), stack.directions * hidden_size])
    return out, last_hidden, last_cell
