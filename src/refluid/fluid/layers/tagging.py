"""Training, decoding and scoring a sequence tagger."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.ops import apply

__all__ = ["chunk_eval", "crf_decoding", "linear_chain_crf"]


def linear_chain_crf(
    input: Variable, label: Variable, param_attr: Any = None, length: Variable | None = None
) -> Variable:
    """Each sequence's negative log-likelihood under a CRF. With `length`, the batch is padded."""
    layer = LayerHelper("linear_chain_crf", **locals())
    tags = layer.input().shape[-1]
    transition = layer.create_parameter(layer.param_attr, [tags + 2, tags], input.dtype)
    return layer.apply(
        "linear_chain_crf", Emission=input, Transition=transition, Label=label, Length=length
    )


def crf_decoding(
    input: Variable, param_attr: Any, label: Variable | None = None, length: Variable | None = None
) -> Variable:
    """The best tags under the CRF that `param_attr` names; with `label`, 1 where they agree."""
    layer = LayerHelper("crf_decoding", **locals())
    transition = layer.get_parameter(layer.param_attr.name)
    return layer.apply(
        "crf_decoding", Emission=input, Transition=transition, Label=label, Length=length
    )


def chunk_eval(
    input: Variable,
    label: Variable,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Variable | None = None,
) -> tuple[Variable, ...]:
    """Precision, recall and F1 over chunks, then how many were found, were there, and matched.

    The scheme is IOB, IOE, IOBES or plain. With `seq_length`, the batch is padded.
    """
    return apply(
        "chunk_eval",
        Inference=input,
        Label=label,
        SeqLength=seq_length,
        num_chunk_types=num_chunk_types,
        chunk_scheme=chunk_scheme,
        excluded_chunk_types=excluded_chunk_types,
    )
