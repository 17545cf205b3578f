"""One step of a GRU or an LSTM as a Layer, and stacks of them over a padded batch."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refluid.fluid import layers, unique_name
from refluid.fluid.data_feeder import check_dtype
from refluid.fluid.dygraph.layer_object_helper import LayerObjectHelper
from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.framework import Variable
from refluid.fluid.layers.cells import only_where, swap_batch_and_time, unroll
from refluid.fluid.layers.utils import flatten
from refluid.fluid.param_attr import ParamAttr

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm"]

Activation = Callable[..., Any] | None


def _suffixed(attr: Any, suffix: str) -> Any:
    """The same ParamAttr for another parameter. Only one with a name needs to differ."""
    attr = copy.copy(ParamAttr._to_attr(attr))
    if attr and attr.name:
        attr.name += suffix
    return attr


class _Unit(Layer):
    """Makes its parameters on the first call, when the width of the input is known."""

    def __init__(
        self, name_scope: str, hidden_size: int, param_attr: Any, bias_attr: Any, dtype: Any
    ) -> None:
        check_dtype(dtype, "dtype", ["float16", "float32", "float64"], type(self).__name__)
        super().__init__(name_scope, dtype)
        self._full_name = unique_name.generate(f"{name_scope}/{type(self).__name__}")
        self._helper = LayerObjectHelper(self._full_name)
        self._hidden_size, self._param_attr, self._bias_attr = hidden_size, param_attr, bias_attr

    def _new_weight(self, input: Variable, gates: int, suffix: str = "") -> Any:
        if input.shape[-1] <= 0:
            raise ValueError(f"the width of {input.name!r} must be known, to make the weights")
        shape = [input.shape[-1] + self._hidden_size, gates * self._hidden_size]
        return self.create_parameter(shape, _suffixed(self._param_attr, suffix), self._dtype)

    def _new_bias(self, gates: int, suffix: str = "") -> Any:
        attr = _suffixed(self._bias_attr, suffix)
        return self.create_parameter([gates * self._hidden_size], attr, self._dtype, is_bias=True)


def _affine(input: Variable, hidden: Variable, weight: Variable, bias: Variable | None) -> Variable:
    product = layers.mul(layers.concat([input, hidden], 1), weight)
    return product if bias is None else layers.elementwise_add(product, bias)


class BasicGRUUnit(_Unit):
    """One step of a GRU. The gates default to sigmoid, and the candidate to tanh."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype)
        self._gate_activation = gate_activation or layers.sigmoid
        self._activation = activation or layers.tanh

    def _build_once(self, input: Variable, pre_hidden: Variable) -> None:
        self._gate_weight = self._new_weight(input, 2, "_gate")
        self._candidate_weight = self._new_weight(input, 1, "_candidate")
        self._gate_bias = self._new_bias(2, "_gate")
        self._candidate_bias = self._new_bias(1, "_candidate")

    def forward(self, input: Variable, pre_hidden: Variable) -> Variable:
        """The new hidden state."""
        gates = _affine(input, pre_hidden, self._gate_weight, self._gate_bias)
        reset, update = layers.split(self._gate_activation(gates), 2, 1)
        candidate = _affine(input, reset * pre_hidden, self._candidate_weight, self._candidate_bias)
        return update * pre_hidden + (1 - update) * self._activation(candidate)


class BasicLSTMUnit(_Unit):
    """One step of an LSTM. As in Fluid, it uses sigmoid and tanh whatever it is given."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype)
        self._forget_bias = forget_bias

    def _build_once(self, input: Variable, pre_hidden: Variable, pre_cell: Variable) -> None:
        self._weight, self._bias = self._new_weight(input, 4), self._new_bias(4)

    def forward(
        self, input: Variable, pre_hidden: Variable, pre_cell: Variable
    ) -> tuple[Variable, Variable]:
        """The new hidden state and the new cell."""
        gates = _affine(input, pre_hidden, self._weight, self._bias)
        admit, candidate, forget, emit = layers.split(gates, 4, 1)
        kept = pre_cell * layers.sigmoid(forget + self._forget_bias)
        cell = kept + layers.sigmoid(admit) * layers.tanh(candidate)
        return layers.tanh(cell) * layers.sigmoid(emit), cell


def basic_gru(
    input: Variable,
    init_hidden: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    dtype: Any = "float32",
    name: str = "basic_gru",
) -> tuple[Variable, ...]:
    """A stack of GRUs for each direction: the top outputs side by side, and the last states.

    States are `[num_layers * directions, batch, hidden_size]`; None starts them at zero.
    """
    unit = partial(
        BasicGRUUnit, gate_activation=gate_activation, activation=activation, dtype=dtype
    )
    stacks = [
        _stack(unit, name, hidden_size, num_layers, param_attr, bias_attr, backward)
        for backward in range(2 if bidirectional else 1)
    ]
    dropout = _dropout(dropout_prob, "downgrade_in_infer")
    return _run(stacks, input, [init_hidden], sequence_length, dropout, batch_first)


def basic_lstm(
    input: Variable,
    init_hidden: Variable | None,
    init_cell: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    forget_bias: float = 1.0,
    dtype: Any = "float32",
    name: str = "basic_lstm",
) -> tuple[Variable, ...]:
    """As `basic_gru`, with LSTMs: the outputs, the last hidden states and the last cells."""
    unit = partial(BasicLSTMUnit, forget_bias=forget_bias, dtype=dtype)
    stacks = [
        _stack(unit, name, hidden_size, num_layers, param_attr, bias_attr, backward)
        for backward in range(2 if bidirectional else 1)
    ]
    # Fluid makes the backward biases from param_attr unless bias_attr has a name, and its
    # checkpoints are named accordingly.
    if bidirectional and not getattr(ParamAttr._to_attr(bias_attr), "name", None):
        for each in stacks[1]:
            each._bias_attr = param_attr
    dropout = _dropout(dropout_prob, "upscale_in_train")
    return _run(stacks, input, [init_hidden, init_cell], sequence_length, dropout, batch_first)


def _stack(
    unit: Callable[..., _Unit],
    name: str,
    hidden_size: int,
    depth: int,
    param_attr: Any,
    bias_attr: Any,
    backward: int,
) -> list[_Unit]:
    scope, side = (f"{name}_reverse", "bw") if backward else (name, "fw")
    return [
        unit(
            f"{scope}_layers_{i}",
            hidden_size,
            _suffixed(param_attr, f"_{side}_w_{i}"),
            _suffixed(bias_attr, f"_{side}_b_{i}"),
        )
        for i in range(depth)
    ]


def _dropout(probability: float | None, implementation: str) -> Callable[[Variable], Variable]:
    if not probability:
        return lambda same: same
    return partial(layers.dropout, dropout_prob=probability, dropout_implementation=implementation)


def _run(
    stacks: Sequence[Sequence[_Unit]],
    input: Variable,
    firsts: Sequence[Variable | None],
    lengths: Variable | None,
    dropout: Callable[[Variable], Variable],
    batch_first: bool,
) -> tuple[Variable, ...]:
    """Run the first stack forward in time, and a second one backward."""
    x = swap_batch_and_time(input) if batch_first else input
    depth, size = len(stacks[0]), stacks[0][0]._hidden_size

    def first_state(given: Variable | None, layer: int, backward: int) -> Variable:
        if given is None:
            return layers.fill_constant_batch_size_like(x, [-1, size], x.dtype, 0, input_dim_idx=1)
        return layers.reshape(given, [depth * len(stacks), -1, size])[
            layer * len(stacks) + backward
        ]

    def step(stack: Sequence[_Unit], x: Variable, states: Any, going: Any) -> tuple[Any, Any]:
        after = []
        for unit, before in zip(stack, states):
            new = flatten(unit(x, *before))
            after.append([only_where(going, *pair) for pair in zip(new, before)])
            x = dropout(after[-1][0])
        return x, after

    outputs, lasts = [], []
    for backward, stack in enumerate(stacks):
        states = [[first_state(given, i, backward) for given in firsts] for i in range(depth)]
        output, last = unroll(partial(step, stack), x, states, lengths, bool(backward))
        outputs.append(output)
        lasts.append(last)
    out = layers.concat(outputs, 2) if len(outputs) > 1 else outputs[0]
    by_unit = [states for layer in zip(*lasts) for states in layer]
    finals = [layers.stack(list(kind)) for kind in zip(*by_unit)]
    return swap_batch_and_time(out) if batch_first else out, *finals
