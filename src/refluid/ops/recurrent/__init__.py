"""GRUs and LSTMs: one step at a time, or over the whole sequences of a LoD."""

from refluid.ops.recurrent import gru, lstm, projected, trainable

__all__ = ["gru", "lstm", "projected", "trainable"]
