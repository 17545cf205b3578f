"""The decoder that follows one hypothesis, and the helpers that tell it what to read next."""

from collections.abc import Callable
from typing import Any, NamedTuple

from refluid.fluid import layers
from refluid.fluid.framework import Variable
from refluid.fluid.layers.cells import RNNCell, swap_batch_and_time
from refluid.fluid.layers.decoders import Decoder
from refluid.fluid.layers.utils import map_structure

__all__ = [
    "BasicDecoder",
    "DecodeHelper",
    "GreedyEmbeddingHelper",
    "SampleEmbeddingHelper",
    "TrainingHelper",
]


class DecodeHelper:
    """How a BasicDecoder picks words, and what it then feeds its cell."""

    def initialize(self) -> tuple[Any, Variable]:
        """The first inputs, and which sequences have finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize")

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        """One id for each sequence."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample")

    def next_inputs(
        self, time: Variable, outputs: Variable, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        """Which sequences have finished, the next inputs, and the next states."""
        raise NotImplementedError(f"{type(self).__name__} does not define next_inputs")


class TrainingHelper(DecodeHelper):
    """Teacher forcing: the inputs are given, as `[batch, steps, ...]` unless `time_major`."""

    def __init__(self, inputs: Any, sequence_length: Variable, time_major: bool = False) -> None:
        self.inputs, self.sequence_length, self.time_major = inputs, sequence_length, time_major
        by_time = inputs if time_major else map_structure(swap_batch_and_time, inputs)
        # The last step also asks for a next input.
        self._steps = map_structure(
            lambda x: layers.pad(x, [0, 1] + [0, 0] * (len(x.shape) - 1)), by_time
        )

    def _at(self, time: Variable) -> tuple[Any, Variable]:
        inputs = map_structure(lambda x: layers.squeeze(layers.gather(x, time), [0]), self._steps)
        return inputs, layers.less_equal(layers.cast(self.sequence_length, time.dtype), time)

    def initialize(self) -> tuple[Any, Variable]:
        """The inputs of step 0, and which sequences are empty."""
        return self._at(layers.zeros([1], "int64"))

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        """The best ids, which do not affect what is read next."""
        return layers.argmax(outputs, axis=-1)

    def next_inputs(
        self, time: Variable, outputs: Variable, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        """The inputs of the step after `time`. A sequence finishes at its length."""
        inputs, finished = self._at(time + 1)
        return finished, inputs, states


class GreedyEmbeddingHelper(DecodeHelper):
    """Reads `start_tokens`, one for each sequence, and then its own best word until `end_token`."""

    def __init__(
        self, embedding_fn: Callable[..., Any], start_tokens: Variable, end_token: int
    ) -> None:
        self.embedding_fn, self.start_tokens = embedding_fn, start_tokens
        self.end_token = layers.fill_constant([1], "int64", end_token)

    def initialize(self) -> tuple[Any, Variable]:
        """The embedded start tokens. No sequence has finished."""
        finished = layers.fill_constant_batch_size_like(self.start_tokens, [-1], "bool", 0)
        return self.embedding_fn(self.start_tokens), finished

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        """The best ids."""
        return layers.argmax(outputs, axis=-1)

    def next_inputs(
        self, time: Variable, outputs: Variable, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        """The embedded ids. A sequence finishes on the end token."""
        return layers.equal(sample_ids, self.end_token), self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Draws each word from the softmax of the outputs. A higher temperature evens the odds."""

    def __init__(
        self,
        embedding_fn: Callable[..., Any],
        start_tokens: Variable,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        if softmax_temperature is not None and not softmax_temperature > 0:
            raise ValueError(f"softmax_temperature is {softmax_temperature}, but must be positive")
        self.softmax_temperature, self.seed = softmax_temperature, seed

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        """One draw for each sequence."""
        odds = layers.softmax(outputs / (self.softmax_temperature or 1.0))
        odds.stop_gradient = True
        return layers.cast(layers.sampling_id(odds, seed=self.seed or 0), "int64")


class BasicDecoder(Decoder):
    """Runs a cell, then `output_fn` if there is one, then lets a helper pick the next input."""

    class OutputWrapper(NamedTuple):
        """What a step gives for each sequence."""

        cell_outputs: Any
        sample_ids: Any

    def __init__(
        self, cell: RNNCell, helper: DecodeHelper, output_fn: Callable[..., Any] | None = None
    ) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        """The helper's first inputs, these states, and which sequences have finished."""
        inputs, finished = self.helper.initialize()
        return inputs, initial_cell_states, finished

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """One step of the cell, and the helper's choice."""
        outputs, states = self.cell(inputs, states, **kwargs)
        if self.output_fn is not None:
            outputs = self.output_fn(outputs)
        ids = self.helper.sample(time=time, outputs=outputs, states=states)
        ids.stop_gradient = True
        finished, inputs, states = self.helper.next_inputs(
            time=time, outputs=outputs, states=states, sample_ids=ids
        )
        return self.OutputWrapper(outputs, ids), states, inputs, finished
