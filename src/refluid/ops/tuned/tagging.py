"""The CRF's loops over time on their kernels."""

import sys
from functools import wraps
from typing import Any

from refluid import kernels
from refluid.ops import sequences, size, tuned_kernel
from refluid.ops.backward import backward_of
from refluid.ops.tagging.crf import crf_decoding, linear_chain_crf
from refluid.ops.tagging.tokens import Tokens
from refluid.ops.tuned.weights import derived
from refluid.ops.tuning import VARYING, Staged, stage_of
from refluid.values import Array, Level, Spec, Tensor

SMALLEST = 1000  # scores. Fewer are done on NumPy before Numba has loaded

backward_of(linear_chain_crf)


def _worth_it(self: Any, emission: Spec) -> bool:
    return size(emission.shape) >= SMALLEST


def _worth_decoding(self: Any, emission: Spec) -> bool:
    # Both ways give exactly the same path, so the choice may depend on what has run before.
    return "refluid.kernels.jit" in sys.modules or _worth_it(self, emission)


def _pack_moves(transition: Array) -> "kernels.matmul.Packed":
    return kernels.matmul.pack(transition[2:])


@tuned_kernel("crf_decoding", when=_worth_decoding)
def _decode(
    self: crf_decoding,
    emission: Array,
    emission_spec: Spec,
    transition_tensor: Tensor,
    label: Array | None,
    length: Array | None,
) -> Array:
    if label is None and length is None:
        return _decoder(transition_tensor, sequences(emission_spec, "Emission"))(emission)
    tokens = Tokens.of(emission_spec, "Emission", length)
    path = _decoder(transition_tensor, tokens.level)(tokens.rows(emission))
    return self.result(path[:, 0], tokens, label)


@stage_of(_decode)
def _staged(
    self: crf_decoding, emission: Array, spec: Spec, transition: Tensor, label: Any, length: Any
) -> Staged | None:
    is_plain = emission is VARYING and label is None and length is None
    return _decoder(transition, sequences(spec)) if is_plain else None


def _decoder(transition: Tensor, level: Level) -> Staged:
    return kernels.crf.viterbi(transition.data, derived(transition, _pack_moves), level.offsets)


def _propagate(
    evidence: Array, opening: Array, moves: Array, level: Level, reverse: bool
) -> tuple[Array, Array]:
    return kernels.crf.propagate(evidence, opening, moves, level.offsets, reverse)


def _with_tuned_loop(method: Any) -> Any:
    """The specification, of which only the loop is replaced."""

    @wraps(method)
    def kernel(self: linear_chain_crf, *arguments: Any) -> Any:
        return method(self.but(propagate=_propagate), *arguments)

    return kernel


tuned_kernel("linear_chain_crf", _worth_it)(_with_tuned_loop(linear_chain_crf.run))
tuned_kernel("linear_chain_crf_backward", _worth_it)(_with_tuned_loop(linear_chain_crf.backward))
