"""Connectionist temporal classification: its loss, its greedy decoding, and edit distance."""

from typing import Any

import numpy as np

from refluid.ops import Op, floats, ints, need, optional, scratch, sequences, size, tensors
from refluid.ops.sequence.rearranging import need_one_id_to_a_row
from refluid.ops.sequence.segments import filtered, mirrored, pad, spread
from refluid.ops.tagging.tokens import Tokens, need_within
from refluid.values import UNKNOWN, Array, Level, Spec, dense


def _need_batch_of_ids(slot: str, ids: Spec, length: Spec | None) -> None:
    if length is None:
        need_one_id_to_a_row(ids, slot)
    else:
        padded = ids.ndim >= 2 and size(ids.shape[2:]) in (1, -1)
        need(padded, f"with its lengths given, {slot} must be [sequences, steps]")


def _ids(slot: str, batch: Array, spec: Spec, length: Array | None) -> tuple[Array, Level]:
    """The ids of a batch that has a LoD or is padded, one sequence after another."""
    tokens = Tokens.of(spec, slot, length)
    return tokens.rows(batch).ravel()[: tokens.level.total], tokens.level


class warpctc(Op):
    """For each sequence, minus the log of the probability that its steps spell Label.

    With lengths, Logits is `[steps, sequences, classes]` and Label `[sequences, steps]`. A label
    too long to be spelt costs nothing. `norm_by_times` divides only the gradient, by the length.
    """

    inputs = {
        "Logits": floats,
        "Label": ints,
        "LogitsLength": optional(ints),
        "LabelLength": optional(ints),
    }
    outputs = {"Loss": tensors, "WarpCTCGrad": scratch}
    blank: int = 0
    norm_by_times: bool = False

    def infer(
        self, logits: Spec, label: Spec, logits_length: Spec | None, label_length: Spec | None
    ) -> tuple[Spec, Spec]:
        need(bool(logits_length) == bool(label_length), "give both lengths, or neither")
        _need_batch_of_ids("Label", label, label_length)
        rank = 3 if logits_length else 2
        need(logits.ndim >= rank, f"Logits must have a rank of {rank}")
        classes = size(logits.shape[rank - 1 :])
        valid = self.blank >= 0 and (classes < 0 or self.blank < classes)
        need(valid, f"blank is {self.blank}, but there are {classes} classes")
        return logits.replace([-1, 1], lod=()), logits

    def steps(self, logits: Spec, length: Array | None) -> tuple[Level, Any]:
        """The sequences, and the index that takes their rows out of Logits."""
        if length is None:
            return sequences(logits, "Logits"), slice(None)
        level = Tokens.of(logits.replace(logits.shape[1::-1]), "Logits", length).level
        return level, (level.positions, level.owners)

    def run(
        self,
        logits: Array,
        logits_spec: Spec,
        label: Array,
        label_spec: Spec,
        logits_length: Array | None,
        label_length: Array | None,
    ) -> tuple[Array, Array | None]:
        level, index = self.steps(logits_spec, logits_length)
        letters, words = _ids("Label", label, label_spec, label_length)
        need(words.count == level.count, f"{level.count} sequences have {words.count} labels")
        rows = logits[index]
        scores = rows.reshape(len(rows), size(rows.shape[1:]))
        need_within("a label", letters, scores.shape[1] - 1)
        scores = scores - scores.max(1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(1, keepdims=True))

        likelihood, gradient = self.spell(scores, level, letters, words)
        loss = (0 - likelihood[:, None]).astype(logits.dtype)
        if gradient is None:
            return loss, None
        d_logits = np.zeros_like(logits)
        d_logits[index] = gradient.reshape(rows.shape)
        return loss, d_logits

    def spell(
        self, scores: Array, level: Level, letters: Array, words: Level
    ) -> tuple[Array, Array | None]:
        """Each label's log-likelihood and, if it is wanted, the loss's gradient."""
        states, last = self.states(letters, words), 2 * words.lengths
        classes, ends = spread(states, level), spread(last, level)[:, None]
        places = np.arange(states.shape[1])
        emitted = np.where(places <= ends, np.take_along_axis(scores, classes, 1), -np.inf)
        forward = _arrivals(emitted, level, states) + emitted

        # A path ends on the last letter or on the blank after it.
        likelihood, filled = np.zeros(level.count, like=scores), level.lengths > 0
        final = np.where(places >= last[filled, None] - 1, forward[level.ends[filled] - 1], -np.inf)
        likelihood[filled] = np.logaddexp.reduce(final, 1)
        possible = likelihood != -np.inf
        likelihood[~possible] = 0
        if "warp_ctc_grad" not in self.wanted:
            return likelihood, None

        # The paths onward from a state are those up to it, with time and the label reversed.
        mirror = mirrored(level)[:, None], np.where(places <= ends, ends - places, places)
        onward = _arrivals(emitted[mirror], level, self.states(letters[mirrored(words)], words))
        visits = np.exp(forward + onward[mirror] - spread(likelihood, level)[:, None])
        gradient = np.exp(scores)
        np.subtract.at(gradient, (np.arange(len(scores))[:, None], classes), visits)
        gradient[~spread(possible, level)] = 0
        return likelihood, gradient

    def states(self, letters: Array, words: Level) -> Array:
        """Each label with blanks before, between and after its letters."""
        states = np.full((words.count, 2 * words.longest + 1), self.blank, like=letters)
        states[words.owners, 2 * words.positions + 1] = letters
        return states

    def backward(
        self, logits_spec: Spec, logits_length: Array | None, warp_ctc_grad: Array, d_loss: Array
    ) -> Array:
        level, _ = self.steps(logits_spec, logits_length)
        scale = d_loss.ravel()
        if self.norm_by_times:
            scale = scale / np.maximum(level.lengths, 1).astype(scale.dtype)
        if logits_length is None:
            return (warp_ctc_grad.T * spread(scale, level)).T
        return (warp_ctc_grad.T * scale[:, None]).T


def _arrivals(emitted: Array, level: Level, states: Array) -> Array:
    """For each step and state, the log-probability of the paths that lead there."""
    order = level.by_length
    starts, lengths, states = level.starts[order], level.lengths[order], states[order]
    skip = np.where(states[:, 2:] != states[:, :-2], 0, -np.inf)  # over a blank, to another letter
    arrivals = np.empty(emitted.shape, like=emitted)
    now = np.full(states.shape, -np.inf, like=emitted)
    now[:, :2] = 0
    for step in range(level.longest):
        live = np.count_nonzero(lengths > step)
        rows = starts[:live] + step
        arrivals[rows] = now[:live]
        before = now[:live] + emitted[rows]
        now = before.copy()
        now[:, 1:] = np.logaddexp(now[:, 1:], before[:, :-1])
        now[:, 2:] = np.logaddexp(now[:, 2:], before[:, :-2] + skip[:live])
    return arrivals


class ctc_align(Op):
    """Drop the blanks, and first the repeats if `merge_repeated`.

    If nothing at all is left of a batch with a LoD, Output is `[[-1]]`, a row in no sequence.
    """

    inputs = {"Input": ints, "InputLength": optional(ints)}
    outputs = {"Output": tensors, "OutputLength": optional(tensors)}
    blank: int = 0
    merge_repeated: bool = True
    padding_value: int = 0

    def infer(self, input: Spec, input_length: Spec | None) -> Any:
        _need_batch_of_ids("Input", input, input_length)
        if input_length:
            return input.replace(lod=()), input.replace([input.shape[0], 1], lod=())
        return input.replace([-1, 1], lod=(*input.lod[:-1], UNKNOWN))

    def output_count(self, slot: str, inputs: Any) -> int:
        return 1 if slot == "Output" else len(inputs.get("InputLength", ()))

    def run(self, input: Array, input_spec: Spec, input_length: Array | None) -> Any:
        ids, level = _ids("Input", input, input_spec, input_length)
        keep = ids != self.blank
        if self.merge_repeated:
            keep &= (ids != np.roll(ids, 1)) | (level.positions == 0)
        (kept,) = filtered((level,), keep)
        if input_length is not None:
            out = pad(ids[keep], kept, input.shape[1], self.padding_value)
            return out.reshape(input.shape), kept.lengths[:, None].astype(input.dtype)
        out = ids[keep, None] if kept.total else np.full_like(input, -1, shape=(1, 1))
        return dense(out, (*input_spec.lod[:-1], kept))


class edit_distance(Op):
    """How few insertions, deletions and substitutions turn each of Hyps into its Refs."""

    inputs = {
        "Hyps": ints,
        "Refs": ints,
        "HypsLength": optional(ints),
        "RefsLength": optional(ints),
    }
    outputs = {"Out": tensors, "SequenceNum": tensors}
    normalized: bool = False

    def infer(
        self, hyps: Spec, refs: Spec, hyps_length: Spec | None, refs_length: Spec | None
    ) -> tuple[Spec, Spec]:
        _need_batch_of_ids("Hyps", hyps, hyps_length)
        _need_batch_of_ids("Refs", refs, refs_length)
        return Spec((-1, 1), np.dtype("float32")), Spec((1,), np.dtype("int64"))

    def run(
        self,
        hyps: Array,
        hyps_spec: Spec,
        refs: Array,
        refs_spec: Spec,
        hyps_length: Array | None,
        refs_length: Array | None,
    ) -> tuple[Array, Array]:
        said, sayings = _ids("Hyps", hyps, hyps_spec, hyps_length)
        meant, meanings = _ids("Refs", refs, refs_spec, refs_length)
        count = meanings.count
        need(sayings.count == count, f"Hyps has {sayings.count} sequences but Refs has {count}")
        meant, columns = pad(meant, meanings), np.arange(meanings.longest + 1)
        table = np.tile(columns, (count, 1))  # from what is read so far to each prefix of Refs
        for step in range(sayings.longest):
            live = np.flatnonzero(sayings.lengths > step)
            above = table[live]
            row = above + 1
            differs = meant[live] != said[sayings.starts[live] + step, None]
            row[:, 1:] = np.minimum(row[:, 1:], above[:, :-1] + differs)
            table[live] = np.minimum.accumulate(row - columns, 1) + columns  # insertions
        distances = table[np.arange(count), meanings.lengths].astype(np.float32)
        if self.normalized:
            need(meanings.lengths.all(), "a reference is empty, so pass normalized=False")
            distances /= meanings.lengths
        return distances[:, None], np.array([count], np.int64)
