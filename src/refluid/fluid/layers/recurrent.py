"""GRUs and LSTMs: over the sequences of a LoD, or one step at a time."""

import warnings
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.dense import fc
from refluid.ops import apply, fits

__all__ = ["dynamic_gru", "dynamic_lstm", "dynamic_lstmp", "gru_unit", "lstm_unit"]

_LSTM_OPTIONS = ["use_peepholes", "is_reverse"]
_LSTM_OPTIONS += ["gate_activation", "cell_activation", "candidate_activation"]


def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Variable:
    """The states of a GRU of width `size` along each sequence. `input` is 3 * size wide."""
    layer = LayerHelper("gru", **locals())
    return layer.apply(
        "gru",
        Input=input,
        H0=h_0,
        **_gru_parameters(layer, size),
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        activation=candidate_activation,
        origin_mode=origin_mode,
    )


def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, Variable, Variable]:
    """One step of a GRU of width size / 3: (the next state, the state after reset, the gates).

    As in Fluid, whose checkpoints depend on it, the activations are always tanh and sigmoid.
    """
    layer = LayerHelper("gru_unit", **locals())
    if (activation, gate_activation) != ("tanh", "sigmoid"):
        warnings.warn("gru_unit always uses tanh and sigmoid, as it does in Fluid", stacklevel=2)
    parameters = _gru_parameters(layer, size // 3)
    outputs = layer.apply_all(
        "gru_unit", Input=input, HiddenPrev=hidden, **parameters, origin_mode=origin_mode
    )
    return outputs["Hidden"], outputs["ResetHiddenPrev"], outputs["Gate"]


def _gru_parameters(layer: LayerHelper, width: int) -> dict[str, Any]:
    dtype = layer.input_dtype()
    return {
        "Weight": layer.create_parameter(layer.param_attr, [width, 3 * width], dtype),
        "Bias": layer.create_parameter(layer.bias_attr, [1, 3 * width], dtype, is_bias=True),
    }


def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """The hidden states and the cells of an LSTM of width size / 4 along each sequence."""
    layer, width = LayerHelper("lstm", **locals()), size // 4
    weight = layer.create_parameter(layer.param_attr, [width, 4 * width], dtype)
    return layer.apply("lstm", Weight=weight, **_lstm_arguments(layer, width))


def dynamic_lstmp(
    input: Variable,
    size: int,
    proj_size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Variable, Variable]:
    """As `dynamic_lstm`, but each hidden state is projected to `proj_size` before it is used."""
    layer, width = LayerHelper("lstmp", **locals()), size // 4
    if min(cell_clip or 0, proj_clip or 0) < 0:
        raise AssertionError(f"a clip cannot be negative, but they are {cell_clip} and {proj_clip}")
    return layer.apply(
        "lstmp",
        Weight=layer.create_parameter(layer.param_attr, [proj_size, 4 * width], dtype),
        ProjWeight=layer.create_parameter(layer.param_attr, [width, proj_size], dtype),
        **_lstm_arguments(layer, width),
        proj_activation=proj_activation,
        cell_clip=cell_clip,
        proj_clip=proj_clip,
    )


def _lstm_arguments(layer: LayerHelper, width: int) -> dict[str, Any]:
    given = layer.kwargs
    if given["bias_attr"] is False:
        raise AssertionError(f"{layer.layer_type} needs its bias, so bias_attr cannot be False")
    shape = [1, (7 if given["use_peepholes"] else 4) * width]
    bias = layer.create_parameter(layer.bias_attr, shape, given["dtype"], is_bias=True)
    inputs = {"Input": given["input"], "H0": given["h_0"], "C0": given["c_0"], "Bias": bias}
    return inputs | {option: given[option] for option in _LSTM_OPTIONS}


def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """One step of an LSTM, with its own fully connected layer: (the hidden state, the cell)."""
    layer = LayerHelper("lstm_unit", **locals())
    x, h, c = shapes = [layer.input(each).shape for each in ("x_t", "hidden_t_prev", "cell_t_prev")]
    if {*map(len, shapes)} != {2} or not (fits(x[0], h[0]) and fits(x[0], c[0]) and h[1] == c[1]):
        raise ValueError(
            f"lstm_unit needs shapes [n, any], [n, width] and [n, width], not {shapes}"
        )
    joined = apply("concat", X=[x_t, hidden_t_prev], axis=1)
    gates = fc(joined, 4 * c[1], param_attr=param_attr, bias_attr=bias_attr)
    cell, hidden = layer.apply("lstm_unit", X=gates, C_prev=cell_t_prev, forget_bias=forget_bias)
    return hidden, cell
