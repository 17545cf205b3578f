"""Recurrences and decoding over padded batches, which Paddle 2 has in place of LoD."""

from collections.abc import Mapping, Sized

import numpy as np

from refluid.ops import Op, fits, floats, ints, many, need, optional, scratch
from refluid.ops.math.special import logistic
from refluid.values import Array, Spec

State = list[Array]


def _lstm(x: Array, h: Array, state: State) -> State:
    admit, keep, candidate, emit = np.hsplit(x + h, 4)
    cell = logistic(keep) * state[1] + logistic(admit) * np.tanh(candidate)
    return [logistic(emit) * np.tanh(cell), cell]


def _gru(x: Array, h: Array, state: State) -> State:
    gates = 2 * state[0].shape[1]
    reset, keep = np.hsplit(logistic(x[:, :gates] + h[:, :gates]), 2)
    candidate = np.tanh(x[:, gates:] + reset * h[:, gates:])
    return [keep * (state[0] - candidate) + candidate]


# Each maps the projections of the input and of the hidden state, and the state, to the next state.
_CELLS = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda x, h, state: [np.tanh(x + h)],
    "RNN_RELU": lambda x, h, state: [np.maximum(x + h, 0)],
}


def _alive(lengths: Array, steps: int) -> Array:
    """Which sequences have each step, as [step, sequence, 1]."""
    need(((lengths >= 0) & (lengths <= steps)).all(), f"each length must be from 0 to {steps}")
    return np.arange(steps)[:, None, None] < lengths.reshape(-1, 1)


class rnn(Op):
    """Stacked recurrences over [step, sequence, feature], for inference.

    WeightList has each layer's and direction's matrices for input and state, then their biases.
    """

    inputs = {
        "Input": floats,
        "PreState": many(floats),
        "WeightList": many(floats),
        "SequenceLength": optional(ints),
    }
    outputs = {"Out": floats, "State": many(floats), "DropoutState": scratch, "Reserve": scratch}
    differentiable = False
    mode: str
    hidden_size: int
    num_layers: int = 1
    is_bidirec: bool = False

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs["PreState"]) if slot == "State" else 1

    def infer(
        self, input: Spec, pre_state: list[Spec], weight_list: list[Spec]
    ) -> tuple[Spec, list[Spec]]:
        need(self.mode in _CELLS, f"mode must be one of {list(_CELLS)}, not {self.mode!r}")
        need(input.ndim == 3, f"Input must have rank 3, but has rank {input.ndim}")
        directions = 1 + self.is_bidirec
        shape = directions * self.num_layers, input.shape[1], self.hidden_size
        need(len(weight_list) == 4 * shape[0], f"WeightList must have {4 * shape[0]} tensors")
        count = 1 + (self.mode == "LSTM")
        fitting = [s for s in pre_state if s.ndim == 3 and all(map(fits, s.shape, shape))]
        need(len(fitting) == len(pre_state) == count, f"PreState must be {count} of {list(shape)}")
        return input.replace([*input.shape[:2], directions * self.hidden_size]), pre_state

    def run(
        self, input: Array, pre_state: State, weight_list: State, sequence_length: Array | None
    ) -> tuple[Array, State]:
        (steps, batch, _), directions = input.shape, 1 + self.is_bidirec
        alive = _alive(np.full(batch, steps) if sequence_length is None else sequence_length, steps)
        biases, finals = weight_list[len(weight_list) // 2 :], []
        for layer in range(self.num_layers):
            out = np.zeros_like(input, shape=(steps, batch, directions, self.hidden_size))
            for backwards in range(directions):
                n = layer * directions + backwards
                projected = np.tensordot(input, weight_list[2 * n], (2, 1)) + biases[2 * n]
                state = [each[n] for each in pre_state]
                for t in reversed(range(steps)) if backwards else range(steps):
                    h = state[0] @ weight_list[2 * n + 1].T + biases[2 * n + 1]
                    moved = _CELLS[self.mode](projected[t], h, state)
                    state = [np.where(alive[t], new, old) for new, old in zip(moved, state)]
                    out[t, :, backwards] = np.where(alive[t], moved[0], 0)
                finals.append(state)
            input = out.reshape(steps, batch, directions * self.hidden_size)
        return input, [np.stack(each) for each in zip(*finals)]


class viterbi_decode(Op):
    """The best tags for [sequence, step, tag] scores, as far as the longest sequence goes.

    With `include_bos_eos_tag`, Transition's last row scores the first tag, and the row before it
    the last.
    """

    inputs = {"Input": floats, "Transition": floats, "Length": ints}
    outputs = {"Scores": floats, "Path": ints}
    differentiable = False
    include_bos_eos_tag: bool = True

    def infer(self, input: Spec, transition: Spec) -> tuple[Spec, Spec]:
        need(input.ndim == 3, f"Input must have rank 3, but has rank {input.ndim}")
        batch, _, tags = input.shape
        is_square = transition.ndim == 2 and all(fits(n, tags) for n in transition.shape)
        need(is_square, f"Transition must be {[tags, tags]}")
        return Spec((batch,), input.dtype), Spec((batch, -1), np.dtype("int64"))

    def run(self, input: Array, transition: Array, length: Array) -> tuple[Array, Array]:
        alive = _alive(length, input.shape[1])[: length.max(initial=0)]
        first, last = transition[:-3:-1] if self.include_bos_eos_tag else (0, 0)
        best, origins = input[:, 0] + first, []
        for t in range(1, len(alive)):
            scores = best[:, :, None] + transition
            best = np.where(alive[t], scores.max(1) + input[:, t], best)
            origins.append(np.where(alive[t], scores.argmax(1), np.arange(len(transition))))
        best = best + last
        tags = [best.argmax(1)]
        for origin in reversed(origins):
            tags.append(origin[np.arange(len(origin)), tags[-1]])
        return best.max(1), np.stack(tags[::-1], 1)[:, : len(alive)] * alive[..., 0].T
