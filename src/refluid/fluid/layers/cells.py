"""Cells, which describe one step of a recurrence, and `rnn`, which runs one over a padded batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import Variable, in_dygraph_mode
from refluid.fluid.layers.utils import (
    assert_same_structure,
    copy_mutable_vars,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
)
from refluid.ir import VarType

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "rnn"]


class RNNCell:
    """Subclasses define `call`, and `state_shape` if their first states are to be made for them."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """One step: the outputs and the new states. Each of the four may be a nest."""
        raise NotImplementedError(f"{type(self).__name__} does not define call")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = "float32",
        init_value: float = 0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Constant states, as many as `batch_ref` has along `batch_dim_idx`."""
        shapes = _with_batch_axis(self.state_shape if shape is None else shape)
        try:
            dtypes = flatten(self.state_dtype if dtype is None else dtype)
        except NotImplementedError:
            dtypes = ["float32"]
        dtypes *= len(flatten(shapes)) if len(dtypes) == 1 else 1

        def filled(shape: _Shape, dtype: Any) -> Variable:
            return layers.fill_constant_batch_size_like(
                flatten(batch_ref)[0], shape.sizes, dtype, init_value, batch_dim_idx
            )

        return map_structure(filled, shapes, dtypes)

    @property
    def state_shape(self) -> Any:
        """Each state's shape, with or without -1 in front for the batch."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_shape")

    @property
    def state_dtype(self) -> Any:
        """Each state's dtype, or one for all."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_dtype")


class _Shape:
    """A list of sizes as the leaf of a nest."""

    def __init__(self, sizes: Any) -> None:
        self.sizes = list(sizes) if sizes[0] == -1 else [-1, *sizes]


def _with_batch_axis(shapes: Any) -> Any:
    if isinstance(shapes, dict):
        return {key: _with_batch_axis(shape) for key, shape in shapes.items()}
    if not is_sequence(shapes):
        raise TypeError(f"a state's shape is a list of sizes, not {shapes!r}")
    if not any(map(is_sequence, shapes)):
        return _Shape(shapes)
    branches = [_with_batch_axis(shape) for shape in shapes]
    return type(shapes)(*branches) if hasattr(shapes, "_fields") else type(shapes)(branches)


class GRUCell(RNNCell):
    """A gated recurrent unit. Its state is also its output."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Callable[..., Any] | None = None,
        activation: Callable[..., Any] | None = None,
        dtype: Any = "float32",
        name: str = "GRUCell",
    ) -> None:
        from refluid.fluid.contrib.layers.rnn_impl import BasicGRUUnit  # which imports this module

        self.hidden_size = hidden_size
        self.gru_unit = BasicGRUUnit(
            name, hidden_size, param_attr, bias_attr, gate_activation, activation, dtype
        )

    def call(self, inputs: Variable, states: Variable) -> tuple[Any, Any]:  # type: ignore[override]
        """The new state, twice."""
        hidden = self.gru_unit(inputs, states)
        return hidden, hidden

    @property
    def state_shape(self) -> Any:
        """`[hidden_size]`."""
        return [self.hidden_size]


class LSTMCell(RNNCell):
    """Long short-term memory. Its states are `[hidden, cell]`, and its output is the first."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Callable[..., Any] | None = None,
        activation: Callable[..., Any] | None = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
        name: str = "LSTMCell",
    ) -> None:
        from refluid.fluid.contrib.layers.rnn_impl import BasicLSTMUnit  # which imports this module

        self.hidden_size = hidden_size
        self.lstm_unit = BasicLSTMUnit(
            name,
            hidden_size,
            param_attr,
            bias_attr,
            gate_activation,
            activation,
            forget_bias,
            dtype,
        )

    def call(self, inputs: Variable, states: Any) -> tuple[Any, Any]:  # type: ignore[override]
        """The new hidden state, and both new states."""
        hidden, cell = self.lstm_unit(inputs, *states)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> Any:
        """`[hidden_size]` for each of the two states."""
        return [[self.hidden_size], [self.hidden_size]]


def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Variable | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """A cell's outputs at every step of `[batch, steps, ...]`, and its final states.

    Past its `sequence_length`, a sequence keeps its states. `time_major` swaps the first two axes
    of the inputs and outputs. Further arguments go to the cell.
    """
    given = inputs if initial_states is None else [inputs, initial_states]
    if not all(isinstance(x, Variable) for x in flatten(given)):
        raise TypeError("the inputs and the initial states of rnn must be Variables")
    if initial_states is None:
        initial_states = cell.get_initial_states(inputs, batch_dim_idx=int(time_major))
    for state in flatten(initial_states):
        state.stop_gradient = False
    if not time_major:
        inputs = map_structure(swap_batch_and_time, inputs)

    def step(inputs: Any, states: Any, going: Variable | None) -> tuple[Any, Any]:
        outputs, after = cell.call(inputs, copy_mutable_vars(states), **kwargs)
        assert_same_structure(states, after, check_types=False)
        return outputs, map_structure(partial(only_where, going), after, states)

    outputs, states = unroll(step, inputs, initial_states, sequence_length, is_reverse)
    return outputs if time_major else map_structure(swap_batch_and_time, outputs), states


def swap_batch_and_time(x: Variable) -> Variable:
    """Transpose the first two axes."""
    return layers.transpose(x, [1, 0, *range(2, len(x.shape))])


def only_where(chosen: Variable | None, new: Variable, old: Variable) -> Variable:
    """`new` in the rows that are chosen, and `old` in the others. None chooses all."""
    if chosen is None:
        return new
    dtype = VarType.INT32 if new.dtype == VarType.BOOL else new.dtype
    weight = _as(dtype, chosen)
    mixed = layers.elementwise_mul(_as(dtype, new), weight, axis=0)
    return _as(new.dtype, mixed + layers.elementwise_mul(_as(dtype, old), 1 - weight, axis=0))


def _as(dtype: Any, x: Variable) -> Variable:
    return x if x.dtype == dtype else layers.cast(x, dtype)


def unroll(
    step: Callable[[Any, Any, Variable | None], tuple[Any, Any]],
    inputs: Any,
    states: Any,
    lengths: Variable | None,
    reverse: bool,
) -> tuple[Any, Any]:
    """Run `step(inputs, states, going)` over the first axis: its stacked outputs and last states.

    `going` is 1 for each sequence that has this step, or None if there are no lengths.
    """
    scanned = flatten(inputs)
    count = len(scanned)
    if lengths is not None:
        mask = layers.sequence_mask(lengths, layers.shape(scanned[0])[0], flatten(states)[0].dtype)
        scanned.append(layers.transpose(mask, [1, 0]))

    def advance(slices: list[Variable], states: Any) -> tuple[Any, Any]:
        going = None if lengths is None else slices[count]
        return step(pack_sequence_as(inputs, slices[:count]), states, going)

    def in_order(nest: Any) -> Any:
        return map_structure(partial(layers.reverse, axis=[0]), nest) if reverse else nest

    scan = _scan_now if in_dygraph_mode() else _scan_in_program
    outputs, states = scan(advance, in_order(scanned), states)
    return in_order(outputs), states


def _scan_now(advance: Callable[..., Any], scanned: list[Variable], states: Any) -> tuple[Any, Any]:
    collected = []
    for slices in zip(*map(layers.unstack, scanned)):
        outputs, states = advance(list(slices), states)
        collected.append(outputs)
    if not collected:
        raise ValueError("the inputs have no steps, so the outputs' shapes are not known")
    return map_structure(lambda *steps: layers.stack(list(steps)), *collected), states


def _scan_in_program(
    advance: Callable[..., Any], scanned: list[Variable], states: Any
) -> tuple[Any, Any]:
    loop = layers.StaticRNN()
    with loop.step():
        slices = [loop.step_input(x) for x in scanned]
        memories = map_structure(loop.memory, states)
        results = advance(slices, memories)
        map_structure(loop.update_memory, memories, results[1])
        loop.output(*flatten(results))
    outputs, histories = pack_sequence_as(results, flatten(loop()))
    return outputs, map_structure(lambda history: history[-1], histories)
