"""The linear-chain conditional random field.

Transition has a row of scores for starting in each tag, a row for ending in each, and then a
square of scores for going from one to another. A path's score adds those to its Emission scores.
With Length, the batch is padded: Emission is [sequences, steps, tags].
"""

from typing import Any

import numpy as np

from refluid.ops import Op, floats, ints, need, optional, same_dtype, scratch
from refluid.ops.recurrent.common import count_of, need_shape, steps
from refluid.ops.tagging.tokens import Tokens, need_tags
from refluid.values import Array, Level, Spec, Tensor

START, END = 0, 1
_SAFE_SCORE = 4  # up to this, TransitionExps is what its name says


def _check(emission: Spec, transition: Spec, label: Spec | None, length: Spec | None) -> None:
    same_dtype(emission, transition)
    tags = transition.shape[-1]
    need(tags != 0, "there must be at least one tag")
    need_shape("Transition", transition, tags + 2 if tags > 0 else -1, tags)
    need_shape("Emission", emission, *([-1, -1] if length else [-1]), tags)
    need_tags("Label", label, *emission.shape[:-1])


def _moves(level: Level, path: Array, tags: int) -> tuple[Array, Array]:
    """The entries of the flattened Transition that a path takes, and the sequence of each."""
    present = np.flatnonzero(level.lengths)
    sources = np.roll(path, 1) + 2
    sources[level.starts[present]] = START
    entries = sources * tags + path, END * tags + path[level.ends[present] - 1]
    return np.concatenate(entries), np.concatenate([level.owners, present])


class linear_chain_crf(Op):
    """For each sequence, minus the logarithm of the probability of the path in Label."""

    inputs = {"Emission": floats, "Transition": floats, "Label": ints, "Length": optional(ints)}
    outputs = {
        "Alpha": scratch,
        "EmissionExps": scratch,
        "TransitionExps": scratch,
        "LogLikelihood": floats,
    }

    def infer(self, emission: Spec, transition: Spec, label: Spec, length: Spec | None) -> Any:
        _check(emission, transition, label, length)
        count = emission.shape[0] if length else count_of(label if label.lod else emission)
        return emission, emission, transition, emission.replace((count, 1), lod=())

    def propagate(
        self, evidence: Array, opening: Array, moves: Array, level: Level, reverse: bool
    ) -> tuple[Array, Array]:
        """Pass a belief about the tags along each sequence. Returns (priors, beliefs)."""
        priors, beliefs = np.empty_like(evidence), np.empty_like(evidence)
        prior = np.tile(opening, (level.count, 1))
        for _, rows in steps(level, reverse):
            priors[rows] = prior = prior[: len(rows)]
            belief = prior * evidence[rows]
            beliefs[rows] = belief = belief / belief.sum(1, keepdims=True)
            prior = belief @ moves
        return priors, beliefs

    def tokens(self, emission: Spec, label: Spec, length: Array | None) -> Tokens:
        return Tokens.of(label if label.lod else emission, "Label", length)

    def run(
        self,
        emission_tensor: Tensor,
        transition: Array,
        label_tensor: Tensor,
        length: Array | None,
    ) -> tuple[Array, ...]:
        tokens, tags = (
            self.tokens(emission_tensor.spec, label_tensor.spec, length),
            len(transition) - 2,
        )
        level, path = tokens.level, tokens.tags(label_tensor.data, tags - 1)
        # Every path takes one emission a token and as many moves as another, so shifts cancel.
        scores, top = tokens.rows(emission_tensor.data), transition.max()
        transition = transition - top if abs(top) > _SAFE_SCORE else transition
        scores = scores - scores.max(1, keepdims=True)
        evidence, odds = np.exp(scores), np.exp(transition)
        priors, alpha = self.propagate(evidence, odds[START], odds[2:], level, False)

        cost = np.log(np.einsum("ij,ij->i", priors, evidence)) - scores[np.arange(len(path)), path]
        closing = np.log(alpha[level.ends[level.lengths > 0] - 1] @ odds[END])
        entries, owners = _moves(level, path, tags)
        terms = np.concatenate([cost, closing]) - transition.ravel()[entries]
        costs = np.bincount(owners, terms, level.count).astype(scores.dtype)
        return tokens.batch(alpha), tokens.batch(evidence, 1), odds, costs[:, None]

    def backward(
        self,
        emission_spec: Spec,
        label_tensor: Tensor,
        length: Array | None,
        alpha: Array,
        emission_exps: Array,
        transition_exps: Array,
        d_log_likelihood: Array,
    ) -> tuple[Array, Array]:
        """How often the model expects each score to be used, less how often the label uses it."""
        tokens, odds = self.tokens(emission_spec, label_tensor.spec, length), transition_exps
        level, tags, d = tokens.level, odds.shape[1], d_log_likelihood.reshape(-1)
        alpha, path = tokens.rows(alpha), tokens.tags(label_tensor.data, tags - 1)
        beta, later = self.propagate(tokens.rows(emission_exps), odds[END], odds[2:].T, level, True)
        weighted = alpha * (d[level.owners] / np.einsum("ij,ij->i", alpha, beta))[:, None]
        d_emission = weighted * beta

        present = level.lengths > 0
        firsts, lasts = level.starts[present], level.ends[present] - 1
        weighted[lasts] = 0  # no move leads from one sequence into the next
        moves = odds[2:] * (weighted[:-1].T @ later[1:])
        d_transition = np.vstack([d_emission[firsts].sum(0), d_emission[lasts].sum(0), moves])
        entries, owners = _moves(level, path, tags)
        d_transition -= np.bincount(entries, d[owners], odds.size).reshape(odds.shape)
        d_emission[np.arange(len(path)), path] -= d[level.owners]
        return tokens.batch(d_emission), d_transition


class crf_decoding(Op):
    """The best path; of tags that tie, the lowest. With Label, 1 where they agree."""

    inputs = {
        "Emission": floats,
        "Transition": floats,
        "Label": optional(ints),
        "Length": optional(ints),
    }
    outputs = {"ViterbiPath": ints}
    differentiable = False

    def infer(
        self, emission: Spec, transition: Spec, label: Spec | None, length: Spec | None
    ) -> Spec:
        _check(emission, transition, label, length)
        return emission.replace(emission.shape[:2] if length else (emission.shape[0], 1), np.int64)

    def run(
        self,
        emission: Array,
        emission_spec: Spec,
        transition: Array,
        label: Array | None,
        length: Array | None,
    ) -> Array:
        tokens = Tokens.of(emission_spec, "Emission", length)
        return self.result(_viterbi(tokens.rows(emission), transition, tokens.level), tokens, label)

    def result(self, path: Array, tokens: Tokens, label: Array | None) -> Array:
        """The output, given a tag for each token."""
        if label is not None:
            path = (path == tokens.rows(label).reshape(-1)).astype(np.int64)
        return path[:, None] if tokens.mask is None else tokens.batch(path)


def _viterbi(emission: Array, transition: Array, level: Level) -> Array:
    walk, moves = steps(level), transition[2:]
    best = np.empty_like(emission)  # the score of the best path that reaches each tag of each token
    for step, (_, rows) in enumerate(walk):
        arriving = (best[rows - 1, :, None] + moves).max(1) if step else transition[START]
        best[rows] = arriving + emission[rows]
    path, onward = (
        np.empty(len(emission), np.int64, like=emission),
        np.tile(transition[END], (level.count, 1)),
    )
    for going, rows in reversed(walk):
        path[rows] = (best[rows] + onward[going]).argmax(1)
        onward[going] = moves.T[path[rows]]
    return path
