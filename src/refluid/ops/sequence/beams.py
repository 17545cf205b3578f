"""Beam search: one step of it, and reading the sentences back from all the steps.

A step's candidates have two LoD levels: sources hold prefixes, and prefixes hold candidates.
The candidates of one step are the prefixes of the next.
"""

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.ops import (
    Op,
    arrays,
    floats,
    ints,
    need,
    optional,
    shapes_fit,
    size,
    tensors,
)
from refluid.ops.tagging.tokens import need_within
from refluid.values import UNKNOWN, Array, Level, Spec, Tensor, TensorArray, dense
from refluid.values.lod import Indices


class beam_search(Op):
    """The `beam_size` best ways to go on from each source's prefixes, which `level` groups.

    A prefix that has ended stays as it is. A source whose best prefixes have all ended gets none.
    """

    inputs = {"pre_ids": ints, "pre_scores": floats, "ids": optional(ints), "scores": floats}
    outputs = {"selected_scores": tensors, "selected_ids": tensors, "parent_idx": tensors}
    differentiable = False
    level: int
    beam_size: int
    end_id: int
    is_accumulated: bool = True

    def infer(self, pre_scores: Spec) -> tuple[Spec, Spec, Spec]:
        need(self.beam_size > 0, f"beam_size is {self.beam_size}, but must be positive")
        selected = Spec((-1, 1), pre_scores.dtype, (UNKNOWN, UNKNOWN))
        return selected, selected.replace(dtype="int64"), selected.replace([-1], "int32", ())

    def sources_of(self, scores: Spec) -> Level:
        """The level that groups the rows by source."""
        need(
            0 <= self.level < len(scores.lod),
            f"level is {self.level}, but scores has {len(scores.lod)} LoD levels; "
            "give it those of pre_ids with lod_reset",
        )
        offsets = scores.lod[self.level].offsets
        for inner in scores.lod[self.level + 1 :]:
            offsets = inner.offsets[offsets]
        return Level(offsets)

    def run(
        self, pre_ids: Array, pre_scores: Array, ids: Array | None, scores: Array, scores_spec: Spec
    ) -> tuple[Tensor, Tensor, Array]:
        sources, count = self.sources_of(scores_spec), len(scores)
        need(
            pre_ids.size == pre_scores.size == count,
            f"pre_ids and pre_scores must have one number for each of the {count} rows of scores",
        )
        need(ids is None or ids.size == scores.size, "ids and scores must have the same shape")
        scores, before = scores.reshape(count, size(scores.shape[1:])), pre_scores.reshape(-1, 1)
        if not self.is_accumulated:
            with np.errstate(divide="ignore"):
                scores = before + np.log(scores)
        ended = pre_ids.ravel() == self.end_id
        scores = np.where(ended[:, None], before, scores).astype(before.dtype, copy=False)

        parents, columns = self.best(scores, ended, sources)
        words = columns if ids is None else ids.reshape(scores.shape)[parents, columns]
        words = np.where(ended[parents], self.end_id, words).astype(np.int64)
        lod = sources, Level.from_lengths(np.bincount(parents, minlength=count))
        chosen = scores[parents, columns]
        return dense(chosen[:, None], lod), dense(words[:, None], lod), parents.astype(np.int32)

    def best(self, scores: Array, ended: Array, sources: Level) -> tuple[Indices, Indices]:
        """The rows and columns of the chosen candidates, by row and then best first."""
        in_the_running = np.ones(scores.shape, bool, like=scores)
        if scores.shape[1] > self.beam_size:
            in_the_running = ~(scores < np.partition(scores, -self.beam_size)[:, [-self.beam_size]])
        in_the_running[ended, 1:] = False
        rows, columns = np.nonzero(in_the_running)
        owners = np.asarray(sources.owners, like=rows)[rows]
        ranked = np.lexsort((-rows, -scores[rows, columns], owners))
        ranked = ranked[Level.from_lengths(np.bincount(owners)).positions < self.beam_size]
        going_on = owners[ranked[~ended[rows[ranked]]]]
        ranked = ranked[np.isin(owners[ranked], going_on)]
        ranked = ranked[np.argsort(rows[ranked], kind="stable")]
        return rows[ranked], columns[ranked]


class beam_search_decode(Op):
    """Follow each source's last candidates back to the first step.

    Sources hold sentences, best first, and sentences hold words, ending with at most one `end_id`.
    """

    inputs = {"Ids": arrays, "Scores": arrays}
    outputs = {"SentenceIds": tensors, "SentenceScores": tensors}
    differentiable = False
    beam_size: int
    end_id: int

    def infer(self, scores: Spec) -> tuple[Spec, Spec]:
        out = scores.replace([-1], lod=(UNKNOWN, UNKNOWN))
        return out.replace(dtype="int64"), out

    def run(self, ids: TensorArray, scores: TensorArray) -> tuple[Tensor, Tensor]:
        steps = _checked_steps(ids, scores)
        # One element for each sentence: its source, its final score, and its row in this step.
        source, final, row = np.zeros(0, int), np.zeros(0), np.zeros(0, int)
        pieces = []
        for words, points, sources, prefixes in reversed(steps):
            owners = sources.owners[prefixes.owners]
            last = np.flatnonzero(~np.isin(owners, source))
            known, row = len(row), np.append(row, last)
            source, final = np.append(source, owners[last]), np.append(final, points[last])
            sentences = np.flatnonzero((words[row] != self.end_id) | (np.arange(len(row)) >= known))
            pieces.append((sentences, words[row[sentences]], points[row[sentences]]))
            row = prefixes.owners[row]

        sentences, words, points = map(np.concatenate, zip(*reversed(pieces)))
        ranks = np.argsort(np.lexsort((-final, source)))[sentences]
        order = np.argsort(ranks, kind="stable")
        lod = (
            Level.from_lengths(np.bincount(source, minlength=steps[0][2].count)),
            Level.from_lengths(np.bincount(ranks)),
        )
        return dense(words[order].astype(np.int64), lod), dense(points[order], lod)


def _checked_steps(
    ids: TensorArray, scores: TensorArray
) -> list[tuple[Array, Array, Level, Level]]:
    """The words, scores and two LoD levels of every step."""
    need(ids.length, "Ids is empty; write the start ids to it before the loop")
    need(ids.length == scores.length, f"Ids has {ids.length} steps but Scores {scores.length}")
    steps: list[tuple[Array, Array, Level, Level]] = []
    for i, (words, points) in enumerate(zip(ids.tolist(), scores.tolist())):
        if words is None or points is None:
            raise EnforceNotMet(f"step {i} was never written")
        need(len(words.spec.lod) == 2, f"step {i} of Ids must have two LoD levels")
        sources, prefixes = words.spec.lod[0], words.spec.lod[1]
        need(
            words.data.size == points.data.size == prefixes.total,
            f"step {i} must have one id and one score for each of its {prefixes.total} candidates",
        )
        need(
            not steps or (sources.count, prefixes.count) == (steps[-1][2].count, len(steps[-1][0])),
            f"the prefixes of step {i} are not the candidates of step {i - 1}",
        )
        steps.append((words.data.ravel(), points.data.ravel(), sources, prefixes))
    return steps


class gather_tree(Op):
    """Whole sentences from each step's `[sources, beams]` ids and the beams that they extend."""

    inputs = {"Ids": ints, "Parents": ints}

    def infer(self, ids: Spec, parents: Spec) -> Spec:
        need(ids.ndim == 3, "Ids must be [steps, sources, beams]")
        need(shapes_fit(ids.shape, parents.shape), "Ids and Parents must have the same shape")
        return ids.replace(lod=())

    def run(self, ids: Array, parents: Array) -> Array:
        need_within("a parent", parents[1:], ids.shape[2] - 1)
        out = np.empty_like(ids)
        sources, beams = np.arange(ids.shape[1])[:, None], np.arange(ids.shape[2])
        for step in reversed(range(len(ids))):
            out[step], beams = ids[step, sources, beams], parents[step, sources, beams]
        return out
