"""A CRF's cost, its gradient and its best path, with a block for each sequence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.faults import Check
from refluid.backends.cuda.kernels.recurrences import MOST_THREADS
from refluid.backends.cuda.kernels.table import kernel_for, require_floats
from refluid.backends.cuda.launch import Module
from refluid.backends.cuda.offsets import offsets
from refluid.compiler.unsupported import require
from refluid.ops import sequences
from refluid.values import Array, Spec

_CRF = Module("crf")
_OUT_OF_RANGE = "must be from 0 to {highest}, but one is {value}"
_MOST_PARTS = 1 << 27  # numbers, in all the sequences' gradients of the transitions


class _Batch:
    """Launches the kernels, with their BATCH_PARAMETERS."""

    def __init__(self, op: Any, emission: Spec, label: Spec | None, length: Spec | None) -> None:
        require_floats(emission)
        self.tags = emission.shape[-1]
        require(self.tags <= MOST_THREADS, "it has more tags than a block has threads")
        if length:
            self._level, (self.count, self._capacity) = None, emission.shape[:2]
            require(np.prod(length.shape) == self.count, "it has too few lengths, or too many")
        else:
            is_decoding = op.type == "crf_decoding"
            grouped = label if label and label.lod and not is_decoding else emission
            self._level = sequences(grouped, "Emission" if is_decoding else "Label")
            self.count, self._capacity = self._level.count, 0
        self.lanes = -(-self.tags // 32) * 32
        ids, lengths = (spec.dtype if spec else np.dtype(np.int64) for spec in (label, length))
        constants = {"LANES": self.lanes, "Id": ids, "Length": lengths}
        self.function = lambda name: _CRF.function(name, emission.dtype, **constants)
        self._checks = [Check(op, f"a {word} {_OUT_OF_RANGE}") for word in ("length", "tag")]

    def launch(self, name: str, length: Any, label: Any, *arrays: Any) -> None:
        bad_length, bad_tag = self._checks
        fault = None
        if length is not None:  # the padding's labels may be anything, so the device checks
            fault = bad_length.arguments()[0]
        elif name == "forward":
            fault = bad_tag.of(label, self.tags)[0]
        batch = self.tags, self._level and offsets(self._level), length, self._capacity
        given = *batch, fault, bad_length.number, bad_tag.number, label, *arrays
        self.function(name)(self.count, *given, threads=self.lanes)


@kernel_for("linear_chain_crf")
def crf(op: Any, emission: Spec, label: Spec, length: Spec | None) -> Callable[..., Any]:
    batch = _Batch(op, emission, label, length)

    def run(emission: Array, transition: Array, label: Array, length: Array | None) -> Any:
        shapes = 1, transition.shape, emission.shape, emission.shape, (batch.count, 1)
        top, odds, alpha, evidence, costs = made = [empty(s, emission.dtype) for s in shapes]
        batch.function("odds")(1, transition.size, transition, top, odds, threads=batch.lanes)
        batch.launch("forward", length, label, emission, transition, *made)
        return alpha, evidence, odds, costs

    return run


@kernel_for("linear_chain_crf_backward")
def crf_backward(op: Any, emission: Spec, label: Spec, length: Spec | None) -> Callable[..., Any]:
    batch = _Batch(op, emission, label, length)
    require(batch.count * batch.tags**2 <= _MOST_PARTS, "it has too many sequences and tags")

    def run(
        label: Array,
        length: Array | None,
        alpha: Array,
        emission_exps: Array,
        transition_exps: Array,
        d_log_likelihood: Array,
    ) -> tuple[Array, Array]:
        d_emission = empty(alpha.shape, alpha.dtype)
        parts = empty((batch.count, *transition_exps.shape), alpha.dtype)
        known = alpha, emission_exps, transition_exps, d_log_likelihood
        batch.launch("backward", length, label, *known, d_emission, parts)
        return d_emission, parts.sum(0)

    return run


@kernel_for("crf_decoding")
def viterbi(
    op: Any, emission: Spec, label: Spec | None, length: Spec | None, viterbi_path: Spec
) -> Callable[..., Any]:
    batch = _Batch(op, emission, label, length)

    def run(emission: Array, transition: Array, label: Array | None, length: Array | None) -> Array:
        sources, path = empty(emission.shape, np.int16), empty(viterbi_path.shape, np.int64)
        batch.launch("viterbi", length, label, emission, transition, sources, path)
        return path

    return run
