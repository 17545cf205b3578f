"""Layers that turn scores into sentences, and that score sentences: CTC and beam search."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.data_feeder import check_variable_and_dtype
from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.ops import apply

__all__ = [
    "beam_search",
    "beam_search_decode",
    "ctc_greedy_decoder",
    "edit_distance",
    "gather_tree",
    "warpctc",
]


def warpctc(
    input: Variable,
    label: Variable,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> Variable:
    """Each sequence's CTC loss, from scores before the softmax.

    With both lengths, input is `[steps, sequences, classes]` and label `[sequences, steps]`.
    `norm_by_times` divides the gradient, but not the loss, by the number of steps.
    """
    padded = input_length is not None and label_length is not None
    return apply(
        "warpctc",
        Logits=input,
        Label=label,
        LogitsLength=input_length if padded else None,
        LabelLength=label_length if padded else None,
        blank=blank,
        norm_by_times=norm_by_times,
    )


def ctc_greedy_decoder(
    input: Variable,
    blank: int,
    input_length: Variable | None = None,
    padding_value: int = 0,
    name: str | None = None,
) -> Any:
    """Each step's best class, without repeats and blanks.

    With `input_length`, input is `[sequences, steps, classes]`, and the lengths are returned too.
    """
    layer = LayerHelper("ctc_greedy_decoder", **locals())
    _, best = apply("top_k", X=input, k=1)
    if input_length is None:
        return layer.apply("ctc_align", Input=best, blank=blank)[0]
    best = LayerHelper("squeeze").apply("squeeze2", X=best, axes=[2])
    return layer.apply(
        "ctc_align", Input=best, InputLength=input_length, blank=blank, padding_value=padding_value
    )


def edit_distance(
    input: Variable,
    label: Variable,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> tuple[Variable, Variable]:
    """Each sequence's Levenshtein distance from its label, and the number of sequences.

    `normalized` divides by the label's length. With both lengths, the batch is padded.
    """
    layer = LayerHelper("edit_distance")
    if input_length is None or label_length is None:
        input_length = label_length = None
    if ignored_tokens is not None and len(ignored_tokens):
        if input_length is not None:
            input = layer.apply("sequence_unpad", X=input, Length=input_length)
            label = layer.apply("sequence_unpad", X=label, Length=label_length)
            input_length = label_length = None
        input = layer.apply("sequence_erase", X=input, tokens=ignored_tokens)
        label = layer.apply("sequence_erase", X=label, tokens=ignored_tokens)
    return layer.apply(
        "edit_distance",
        Hyps=input,
        Refs=label,
        HypsLength=input_length,
        RefsLength=label_length,
        normalized=normalized,
    )


def beam_search(
    pre_ids: Variable,
    pre_scores: Variable,
    ids: Variable | None,
    scores: Variable,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> tuple[Variable, ...]:
    """One step of beam search: the ids and scores of each source's best candidates.

    `scores` has a row for each prefix, and `pre_ids`' LoD. It holds whole prefixes' log
    probabilities if `is_accumulated`, and else this step's probabilities. Without `ids`, a
    candidate's id is its column. `return_parent_idx` adds the row that each candidate came from.
    """
    chosen_scores, chosen_ids, parents = apply(
        "beam_search",
        name,
        pre_ids=pre_ids,
        pre_scores=pre_scores,
        ids=ids,
        scores=scores,
        level=level,
        beam_size=beam_size,
        end_id=end_id,
        is_accumulated=is_accumulated,
    )
    return (chosen_ids, chosen_scores, parents)[: 3 if return_parent_idx else 2]


def beam_search_decode(
    ids: Variable, scores: Variable, beam_size: int, end_id: int, name: str | None = None
) -> tuple[Variable, Variable]:
    """Whole sentences and their running scores, from arrays of what `beam_search` selected.

    Their LoD groups words into sentences, and sentences, best first, by source.
    """
    return apply(
        "beam_search_decode", name, Ids=ids, Scores=scores, beam_size=beam_size, end_id=end_id
    )


def gather_tree(ids: Variable, parents: Variable) -> Variable:
    """Whole sentences, `[steps, sources, beams]`, from each step's ids and parent beams."""
    for name, given in ("ids", ids), ("parents", parents):
        check_variable_and_dtype(given, name, ["int32", "int64"], "gather_tree")
    return apply("gather_tree", Ids=ids, Parents=parents)
