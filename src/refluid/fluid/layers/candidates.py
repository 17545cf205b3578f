"""Losses over a few sampled classes, for models with very many."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.fluid.framework import Variable
from refluid.fluid.initializer import NumpyArrayInitializer
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.creation import frozen
from refluid.ops.random.samplers import alias_table

__all__ = ["nce", "sampled_softmax_with_cross_entropy"]

SAMPLERS = ("uniform", "log_uniform", "custom_dist")


def noise_tables(layer: Any, custom_dist: Sequence[float] | None, classes: int) -> dict[str, Any]:
    """The inputs with which `nce` samples from a distribution, as parameters of a layer."""
    assert custom_dist is not None and len(custom_dist) == classes, (
        f"nce: the sampler 'custom_dist' needs custom_dist, a list of {classes} probabilities"
    )
    probabilities = np.array(custom_dist, np.float64)
    tables = probabilities.astype(np.float32), *alias_table(probabilities)
    return {
        slot: frozen(
            layer.create_parameter(
                attr=None,
                shape=table.shape,
                dtype=table.dtype,
                default_initializer=NumpyArrayInitializer(table),
            )
        )
        for slot, table in zip(
            ("CustomDistProbs", "CustomDistAlias", "CustomDistAliasProbs"), tables
        )
    }


def nce(
    input: Variable,
    label: Variable,
    num_total_classes: int,
    sample_weight: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Variable:
    """Each row's noise-contrastive loss against sampled classes: ten, unless told otherwise."""
    if sampler not in SAMPLERS:
        raise ValueError(f"nce: sampler is {sampler!r}, not one of {SAMPLERS}")
    layer, classes = LayerHelper("nce", name=name), num_total_classes
    weight = layer.create_parameter(param_attr, [classes, input.shape[1]], input.dtype)
    bias = layer.create_parameter(bias_attr, [classes, 1], input.dtype, is_bias=True)
    count = 10 if num_neg_samples is None else int(num_neg_samples)
    cost = layer.apply(
        "nce",
        Input=input,
        Label=label,
        Weight=weight,
        Bias=bias,
        SampleWeight=sample_weight,
        **noise_tables(layer, custom_dist, classes) if sampler == "custom_dist" else {},
        num_total_classes=classes,
        num_neg_samples=count,
        sampler=SAMPLERS.index(sampler),
        seed=seed,
        is_sparse=is_sparse,
    )
    return cost / (count + 1)


def sampled_softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Variable | None = None,
    customized_probabilities: Variable | None = None,
    seed: int = 0,
) -> Variable:
    """Each row's cross entropy over its labels and classes sampled by Zipf's law, per label."""
    layer = LayerHelper("sample_logits")
    sampled, places = layer.apply(
        "sample_logits",
        Logits=logits,
        Labels=label,
        CustomizedSamples=customized_samples,
        CustomizedProbabilities=customized_probabilities,
        use_customized_samples=use_customized_samples,
        remove_accidental_hits=remove_accidental_hits,
        num_samples=num_samples,
        seed=seed,
    )
    if num_true == 1:
        target = layer.apply("one_hot", X=places, depth=num_samples + 1)
    else:
        each = layer.apply("one_hot_v2", X=places, depth=num_samples + num_true)
        target = layer.apply("reduce_sum", X=each, dim=[1])
    target = target if target.dtype == sampled.dtype else target.astype(sampled.dtype)
    outputs = layer.apply_all(
        "softmax_with_cross_entropy", Logits=sampled, Label=frozen(target), soft_label=True
    )
    return outputs["Loss"] / num_true
