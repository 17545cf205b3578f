"""Decoders, which choose each step's input from the last step's output, and the loop for them."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refluid.fluid import layers
from refluid.fluid.framework import Variable, default_main_program, in_dygraph_mode
from refluid.fluid.layers.cells import RNNCell, only_where, swap_batch_and_time
from refluid.fluid.layers.control_flow.blocks import before
from refluid.fluid.layers.utils import flatten, map_structure, pack_sequence_as
from refluid.ir import VarType

__all__ = ["BeamSearchDecoder", "Decoder", "dynamic_decode"]


class Decoder:
    """What `dynamic_decode` drives. Inputs, states and outputs may be nests."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Variable]:
        """The first inputs, the first states, and which sequences have finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize")

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, the next states, the next inputs, and which sequences have finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """The final outputs and states, from every step's outputs. It need not be defined."""
        raise NotImplementedError(f"{type(self).__name__} does not define finalize")


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Step a decoder until every sequence has finished, or through step number `max_step_num`.

    Returns the outputs as `[batch, steps, ...]`, the final states and, if asked, the lengths.
    With `impute_finished`, a finished sequence keeps its states.
    """
    first_inputs, first_states, first_finished = decoder.initialize(inits)
    last = None if max_step_num is None else layers.fill_constant([1], "int64", max_step_num)
    collected = _Collector()

    def goes_on(time: Variable, finished: Variable, *_: Any) -> Variable:
        unfinished = layers.logical_not(layers.reduce_all(finished))
        return unfinished if last is None else layers.logical_and(unfinished, time <= last)

    def advance(
        time: Variable, finished: Variable, lengths: Variable, inputs: Any, states: Any
    ) -> list[Any]:
        outputs, after, following, ended = decoder.step(time, inputs, states, **kwargs)
        collected.add(time, outputs)
        going, finished = layers.logical_not(finished), layers.logical_or(ended, finished)
        if impute_finished:
            after = map_structure(partial(only_where, going), after, states)
        if is_test:  # Fluid then keeps the loop's flags and the decoder's own in one variable
            after = map_structure(
                lambda state, first: finished if first is first_finished else state,
                after,
                first_states,
            )
        lengths = lengths + layers.cast(going, "int64")
        carried = pack_sequence_as([inputs, states], flatten([following, after]))
        return [time + 1, finished, lengths, *carried]

    # A loop overwrites its variables, so it gets copies.
    first = map_structure(layers.assign, [first_finished, first_inputs, first_states])
    lengths = layers.zeros_like(layers.cast(first_finished, "int64"))
    start = [layers.zeros([1], "int64"), first[0], lengths, *first[1:]]
    _, _, lengths, _, states = layers.while_loop(goes_on, advance, start, is_test)
    outputs = collected.stacked()
    with suppress(NotImplementedError):
        outputs, states = decoder.finalize(outputs, states, lengths)
    if not output_time_major:
        outputs = map_structure(swap_batch_and_time, outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)


class _Collector:
    """Gathers a nest from every step of a loop. Its structure is known only inside the loop."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []

    def add(self, time: Variable, nest: Any) -> None:
        if not self.arrays:
            body = default_main_program().current_block()
            with nullcontext() if in_dygraph_mode() else before(body):
                self.nest, self.arrays = nest, [layers.create_array(x.dtype) for x in flatten(nest)]
        for x, array in zip(flatten(nest), self.arrays):
            layers.array_write(x, time, array)

    def stacked(self) -> Any:
        if not self.arrays:
            raise ValueError("every sequence had finished before the first step")
        joined = [layers.tensor_array_to_tensor(a, 0, use_stack=True)[0] for a in self.arrays]
        return pack_sequence_as(self.nest, joined)


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest prefixes for each source. Decodes to `[batch, steps, beams]`.

    `embedding_fn` turns ids into the cell's inputs, and `output_fn` its outputs into logits. The
    cell sees `batch * beam_size` rows: tile what else it reads with `tile_beam_merge_with_batch`.
    """

    kinf = 1e9  # minus this is a score that cannot win

    class OutputWrapper(NamedTuple):
        """What a step gives for each beam."""

        scores: Any
        predicted_ids: Any
        parent_ids: Any

    class StateWrapper(NamedTuple):
        """What each beam carries from step to step."""

        cell_states: Any
        log_probs: Any
        finished: Any
        lengths: Any

    def __init__(
        self,
        cell: RNNCell,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[..., Any] | None = None,
        output_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.cell, self.beam_size = cell, beam_size
        self.start_token, self.end_token = start_token, end_token
        self.embedding_fn, self.output_fn = embedding_fn, output_fn

    @staticmethod
    def tile_beam_merge_with_batch(x: Variable, beam_size: int) -> Variable:
        """Each row of x, `beam_size` times over."""
        # With the two axes last, the reshape can copy the other sizes, which may be unknown.
        others = range(len(x.shape) - 1)
        tiled = layers.transpose(_for_each_beam(x, beam_size), [*(i + 2 for i in others), 0, 1])
        merged = layers.reshape(tiled, [0] * len(others) + [-1])
        return layers.transpose(merged, [len(others), *others])

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        """Every beam starts at `start_token`. Only the first is live, so that they will differ."""
        state = flatten(initial_cell_states)[0]
        self.batch_size = layers.shape(state)[0]
        self.start_token_tensor = layers.fill_constant([1], "int64", self.start_token)
        self.end_token_tensor = layers.fill_constant([1], "int64", self.end_token)

        filled = partial(layers.fill_constant_batch_size_like, state, [-1, self.beam_size])
        dtype = "float64" if state.dtype == VarType.FP64 else "float32"
        handicaps = np.where(np.arange(self.beam_size), -self.kinf, 0).astype(np.float32)
        log_probs = filled(dtype, 0) + layers.cast(layers.assign(handicaps), dtype)
        cell_states = map_structure(self._expand_to_beam_size, initial_cell_states)
        states = self.StateWrapper(cell_states, log_probs, filled("bool", 0), filled("int64", 0))
        return self._embedded(filled("int64", self.start_token)), states, states.finished

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Extend every beam by every word, and keep the best."""
        merged = map_structure(self._merge_batch_beams, [inputs, states.cell_states])
        logits, cell_states = map_structure(self._split_batch_beams, self.cell(*merged, **kwargs))
        if self.output_fn is not None:
            logits = self.output_fn(logits)
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """Trace each final beam back through its parents."""
        return layers.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    # Subclasses written for Fluid call and override the methods below.

    def _beam_search_step(
        self, time: Variable, logits: Variable, next_cell_states: Any, beam_state: Any
    ) -> tuple[Any, Any]:
        self.vocab_size = logits.shape[-1]
        self.vocab_size_tensor = layers.fill_constant([1], "int64", self.vocab_size)
        costs = self._mask_probs(layers.log(layers.softmax(logits)), beam_state.finished)
        totals = layers.elementwise_add(costs, beam_state.log_probs, axis=0)
        totals = layers.reshape(totals, [-1, self.beam_size * self.vocab_size])
        scores, places = layers.topk(totals, self.beam_size)
        parents = layers.elementwise_floordiv(places, self.vocab_size_tensor)
        words = layers.elementwise_mod(places, self.vocab_size_tensor)
        parents.stop_gradient = words.stop_gradient = True

        cell_states, finished, lengths = map_structure(
            lambda x: self._gather(x, parents, self.batch_size),
            [next_cell_states, beam_state.finished, beam_state.lengths],
        )
        lengths = lengths + layers.cast(layers.logical_not(finished), lengths.dtype)
        finished = layers.logical_or(finished, layers.equal(words, self.end_token_tensor))
        return (
            self.OutputWrapper(scores, words, parents),
            self.StateWrapper(cell_states, scores, finished, lengths),
        )

    def _mask_probs(self, probs: Variable, finished: Variable) -> Variable:
        """A finished beam can go on only with the end token, which costs it nothing."""
        others = np.full(self.vocab_size, -self.kinf, np.float32)
        others[self.end_token] = 0
        only_end = layers.zeros_like(probs) + layers.cast(layers.assign(others), probs.dtype)
        return only_where(finished, only_end, probs)

    def _gather(self, x: Variable, indices: Variable, batch_size: Variable) -> Variable:
        """`x[b, indices[b, k]]` at `[b, k]`."""
        sources = layers.range(0, layers.cast(batch_size, indices.dtype), 1, indices.dtype)
        places = layers.stack([_for_each_beam(sources, self.beam_size), indices], axis=2)
        return layers.gather_nd(x, places)

    def _expand_to_beam_size(self, x: Variable) -> Variable:
        return _for_each_beam(x, self.beam_size)

    def _merge_batch_beams(self, x: Variable) -> Variable:
        return layers.reshape(x, [-1, *x.shape[2:]])

    def _split_batch_beams(self, x: Variable) -> Variable:
        return layers.reshape(x, [-1, self.beam_size, *x.shape[1:]])

    def _embedded(self, ids: Variable) -> Any:
        return ids if self.embedding_fn is None else self.embedding_fn(ids)


def _for_each_beam(x: Variable, beam_size: int) -> Variable:
    """`[batch, ...]` as `[batch, beam_size, ...]`."""
    return layers.expand(layers.unsqueeze(x, [1]), [1, beam_size] + [1] * (len(x.shape) - 1))
