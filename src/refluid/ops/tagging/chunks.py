"""Precision and recall over the chunks, such as words or names, that tags mark out."""

import numpy as np

from refluid.ops import Op, ints, need, optional, tensors
from refluid.ops.tagging.tokens import Tokens, need_tags
from refluid.values import Array, Level, Spec

# A tag is type * len(roles) + role: Begin, Inside, End or Single. The tag after those is outside.
ROLES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


class chunk_eval(Op):
    """Count the chunks in Inference and in Label, and those of one extent and type in both."""

    inputs = {"Inference": ints, "Label": ints, "SeqLength": optional(ints)}
    outputs = dict.fromkeys(["Precision", "Recall", "F1-Score"], tensors) | dict.fromkeys(
        ["NumInferChunks", "NumLabelChunks", "NumCorrectChunks"], ints
    )
    differentiable = False
    num_chunk_types: int
    chunk_scheme: str = "IOB"
    excluded_chunk_types: list[int] = []

    def infer(self, inference: Spec, label: Spec, seq_length: Spec | None) -> tuple[Spec, ...]:
        need(self.chunk_scheme in ROLES, f"chunk_scheme must be one of {', '.join(ROLES)}")
        rank = 2 if seq_length else 1
        need_tags("Label", label, *[-1] * rank)
        need_tags("Inference", inference, *label.shape[:rank])
        if not seq_length and inference.lod and label.lod and label.known and inference.known:
            need(inference.lod[-1] == label.lod[-1], "Inference and Label must have the same LoD")
        ratio, count = (Spec((1,), np.dtype(dtype)) for dtype in ("float32", "int64"))
        return ratio, ratio, ratio, count, count, count

    def run(
        self, inference: Array, label: Array, label_spec: Spec, seq_length: Array | None
    ) -> tuple[Array, ...]:
        tokens = Tokens.of(label_spec, "Label", seq_length)
        outside = self.num_chunk_types * len(ROLES[self.chunk_scheme])
        found, true = (
            self.chunks(tokens.tags(x, outside), tokens.level) for x in (inference, label)
        )
        correct = (found[0] > 0) & (found == true).all(0)
        counts = [int(np.count_nonzero(marks)) for marks in (found[0], true[0], correct)]
        precision, recall = counts[2] / max(counts[0], 1), counts[2] / max(counts[1], 1)
        f1 = 2 * precision * recall / (precision + recall) if counts[2] else 0
        ratios = (np.array([ratio], np.float32) for ratio in (precision, recall, f1))
        return *ratios, *(np.array([count], np.int64) for count in counts)

    def chunks(self, tags: Array, level: Level) -> Array:
        """Two rows: at a token that begins a chunk, its length and its type; elsewhere zeros."""
        roles = ROLES[self.chunk_scheme]
        types, role = np.divmod(tags, len(roles))
        opens, closes = (
            np.array([r in marks for r in roles], like=role)[role] for marks in ("BS", "ES")
        )
        begins = opens | (level.positions == 0)
        begins[1:] |= closes[:-1] | (types[1:] != types[:-1])
        starts = np.flatnonzero(begins)
        marks = np.zeros((2, len(tags)), np.int64, like=tags)
        marks[0, starts], marks[1, starts] = np.diff(starts, append=len(tags)), types[starts]
        return marks * ~np.isin(types, [self.num_chunk_types, *self.excluded_chunk_types])
