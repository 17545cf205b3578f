"""Recurrences that include what comes before them."""

from typing import Any

from refluid.ops import Value, apply, apply_all, floats, ints, need, optional, scratch
from refluid.ops.composite import Composite

_STATES = {"H0": optional(floats), "C0": optional(floats)}


class fusion_gru(Composite):
    """`gru` on X times WeightX."""

    inputs = {"X": floats, "WeightX": floats, "WeightH": floats}
    inputs |= {"H0": optional(floats), "Bias": optional(floats)}
    outputs = {"Hidden": floats}
    outputs |= dict.fromkeys(["XX", "ReorderedH0", "BatchedInput", "BatchedOut"], scratch)
    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    is_reverse: bool = False
    origin_mode: bool = False

    def compose(self, x: Value, weight_x: Value, weight_h: Value, h0: Any, bias: Any) -> Value:
        gates = apply("mul", X=x, Y=weight_x)
        return apply("gru", Input=gates, H0=h0, Weight=weight_h, Bias=bias, **self.attrs)


class FusedLstm(Composite):
    outputs = {"Hidden": floats, "Cell": floats} | dict.fromkeys(
        ["XX", "BatchedInput", "BatchedHidden", "BatchedCell", "ReorderedH0", "ReorderedC0"],
        scratch,
    )
    use_peepholes: bool = True
    is_reverse: bool = False
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"


class fusion_lstm(FusedLstm):
    """`lstm` on X times WeightX."""

    inputs = {"X": floats, "WeightX": floats, "WeightH": floats, "Bias": floats, **_STATES}
    outputs = FusedLstm.outputs | {"CheckedCell": scratch}

    def compose(
        self, x: Value, weight_x: Value, weight_h: Value, bias: Value, h0: Any, c0: Any
    ) -> Any:
        gates = apply("mul", X=x, Y=weight_x)
        return apply("lstm", Input=gates, H0=h0, C0=c0, Weight=weight_h, Bias=bias, **self.attrs)


class fused_embedding_fc_lstm(FusedLstm):
    """`lstm` on rows of Embeddings. Those hold the gates' biases, so Bias gives only peepholes."""

    inputs = {"Ids": ints, "Embeddings": floats, "WeightH": floats, "Bias": floats, **_STATES}

    def compose(
        self, ids: Value, embeddings: Value, weight_h: Value, bias: Value, h0: Any, c0: Any
    ) -> Any:
        gates = apply("lookup_table", W=embeddings, Ids=ids)
        parts = apply("split", X=bias, num=7 if self.use_peepholes else 4, axis=1)
        zeros = apply("fill_any_like", X=parts[0], value=0.0)
        bias = apply("concat", X=[zeros] * 4 + parts[4:], axis=1)
        return apply("lstm", Input=gates, H0=h0, C0=c0, Weight=weight_h, Bias=bias, **self.attrs)


class cudnn_lstm(Composite):
    """Layers of LSTMs over Input [steps, batch, width], with dropout between them.

    States are [num_layers * directions, batch, hidden_size]. For each layer and direction, W holds
    an input matrix and a recurrent one; after all those come two biases for each. Every part has a
    row for each unit of the gates input, forget, candidate and output, in that order.
    """

    inputs = {"Input": floats, "InitH": floats, "InitC": floats, "W": floats}
    outputs = {"Out": floats, "last_h": floats, "last_c": floats}
    input_size: int = 10
    hidden_size: int = 100
    num_layers: int = 1
    is_bidirec: bool = False
    dropout_prob: float = 0.0
    is_test: bool = False
    seed: int = -1

    @property
    def directions(self) -> int:
        return 2 if self.is_bidirec else 1

    @property
    def part_widths(self) -> list[int]:
        """Of each part of W, which has 4 * hidden_size rows."""
        later = [self.directions * self.hidden_size] * (self.num_layers - 1)
        widths = [width for width in (self.input_size, *later) for _ in range(self.directions)]
        return [n for width in widths for n in (width, self.hidden_size)] + [1, 1] * len(widths)

    def compose(self, input: Value, init_h: Value, init_c: Value, w: Value) -> Any:
        need(min(self.hidden_size, self.num_layers) > 0, "the size and depth must be positive")
        sizes = [4 * self.hidden_size * width for width in self.part_widths]
        parts = [*map(_by_gate, apply("split", X=w, sections=sizes, axis=0), self.part_widths)]
        matrices, biases = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        rows = _as_sequences(input)
        last: tuple[list[Value], list[Value]] = [], []
        for depth in range(self.num_layers):
            rows, outputs = self.dropped(rows, depth), []
            for reverse in range(self.directions):
                i = depth * self.directions + reverse
                states = apply(
                    "lstm",
                    Input=apply("mul", X=rows, Y=matrices[2 * i]),
                    H0=_entry(init_h, i),
                    C0=_entry(init_c, i),
                    Weight=matrices[2 * i + 1],
                    Bias=biases[2 * i] + biases[2 * i + 1],
                    use_peepholes=False,
                    is_reverse=reverse,
                )
                outputs.append(states[0])
                end = "FIRST" if reverse else "LAST"
                for ends, state in zip(last, states):
                    ends.append(apply("sequence_pool", X=state, pooltype=end))
            rows = apply("concat", X=outputs, axis=1) if self.is_bidirec else outputs[0]
        zero = apply("fill_any_like", X=_entry(w, 0), value=0.0)
        out = _swap_batch_and_time(apply_all("sequence_pad", X=rows, PadValue=zero)["Out"])
        return out, *(apply("stack", X=ends, axis=0) for ends in last)

    def dropped(self, rows: Value, depth: int) -> Value:
        if not (depth and self.dropout_prob):
            return rows
        return apply(
            "dropout",
            X=rows,
            dropout_prob=self.dropout_prob,
            is_test=self.is_test,
            fix_seed=self.seed >= 0,
            seed=max(self.seed, 0) + depth - 1,  # each layer has a mask of its own
            dropout_implementation="upscale_in_train",
        )


def _entry(x: Value, index: int) -> Value:
    return apply("slice", Input=x, axes=[0], starts=[index], ends=[index + 1], decrease_axis=[0])


def _swap_batch_and_time(x: Value) -> Value:
    return apply("transpose2", X=x, axis=[1, 0, 2])


def _as_sequences(x: Value) -> Value:
    """[steps, batch, width] as sequences of one length."""
    ones = apply(
        "fill_constant_batch_size_like",
        Input=x,
        shape=[-1],
        dtype="int32",
        value=1,
        input_dim_idx=1,
    )
    lengths = ones * _entry(apply("shape", Input=x), 0)
    return apply("sequence_unpad", X=_swap_batch_and_time(x), Length=lengths)


def _by_gate(part: Value, width: int) -> Value:
    """A part of cuDNN's weight as [width, 4 * hidden_size], with the candidate's gate first."""
    i, f, g, o = apply("split", X=apply("reshape2", X=part, shape=[-1, width]), num=4, axis=0)
    return apply("transpose2", X=apply("concat", X=[g, i, f, o], axis=0), axis=[1, 0])
