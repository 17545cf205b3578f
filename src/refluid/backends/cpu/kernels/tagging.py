"""The CRF's loops over time."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cpu import gemm, rnn
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.backends.derived import derived
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops import size
from refluid.ops.tagging.crf import crf_decoding, linear_chain_crf
from refluid.ops.tagging.tokens import Tokens
from refluid.values import Array, Level, Spec, Tensor

SMALLEST = 1000  # scores


def _packed_moves(transition: Array) -> "gemm.matmul.Packed":
    return gemm.matmul.pack(transition[2:])


@kernel_for("crf_decoding")
def compiled_viterbi(
    op: crf_decoding,
    emission: Spec,
    transition_tensor: Tensor,
    label: Spec | None,
    length: Spec | None,
) -> Callable[..., Array]:
    require(size(emission.shape), "an input is empty")
    require(length or emission.lod, "the input has no LoD")
    # NumPy takes several calls for each step, and in a lone sequence every token is a step.
    is_lone = (emission.shape[0] if length else emission.lod[-1].count) == 1
    worthwhile(is_lone or size(emission.shape) + size(transition_tensor.spec.shape) >= SMALLEST)
    scores = transition_tensor.data, derived(transition_tensor, _packed_moves)
    if not (label or length):
        return rnn.crf.viterbi(*scores, emission.lod[-1].offsets)

    def run(emission: Array, emission_spec: Spec, label: Any, length: Any) -> Array:
        tokens = Tokens.of(emission_spec, "Emission", length)
        path = rnn.crf.viterbi(*scores, tokens.level.offsets)(tokens.rows(emission))
        return op.result(path[:, 0], tokens, label)

    return run


def _propagate(
    evidence: Array, opening: Array, moves: Array, level: Level, reverse: bool
) -> tuple[Array, Array]:
    return rnn.crf.propagate(evidence, opening, moves, level.offsets, reverse)


@kernel_for("linear_chain_crf", "linear_chain_crf_backward")
def compiled_forward_backward(op: linear_chain_crf, emission: Spec) -> Callable[..., Any]:
    require_work(size(emission.shape), SMALLEST)
    return op.replace(propagate=_propagate).run
