"""Training against a few sampled classes in place of all of them."""

import itertools

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.ops import (
    Op,
    constant,
    fits,
    floats,
    ints,
    need,
    optional,
    same_dtype,
    scratch,
    size,
    total,
)
from refluid.ops.random.samplers import AliasSampler, LogUniformSampler, UniformSampler
from refluid.ops.tensor.gather import in_range, summed_in_rows, summed_rows
from refluid.values import Array, SparseRows, Spec, Tensor

UNIFORM, LOG_UNIFORM, CUSTOM = range(3)
EXCLUDED = -1e20  # a logit that softmax gives no weight


class nce(Op):
    """Noise-contrastive estimation: a logistic loss that tells the labels from sampled classes.

    SampleLabels lists each row's labels and then its samples; SampleLogits, their sigmoids.
    """

    inputs = {
        "Input": floats,
        "Label": ints,
        "Weight": floats,
        "Bias": optional(floats),
        "SampleWeight": optional(constant(floats)),
        "CustomDistProbs": optional(constant(floats)),
        "CustomDistAlias": optional(ints),
        "CustomDistAliasProbs": optional(constant(floats)),
    }
    outputs = {"Cost": floats, "SampleLogits": scratch, "SampleLabels": scratch}
    random = True
    num_total_classes: int
    num_neg_samples: int = 10
    sampler: int = UNIFORM
    seed: int = 0
    is_sparse: bool = False
    custom_neg_classes: list[int] = []

    def infer(
        self, input: Spec, label: Spec, weight: Spec, bias: Spec | None, sample_weight: Spec | None
    ) -> tuple[Spec, Spec, Spec]:
        same_dtype(input, weight, bias, sample_weight)
        rows, classes = input.shape[0], self.num_total_classes
        need(input.ndim == 2 and label.ndim <= 2, "Input and Label must be matrices")
        need(fits(label.shape[0], rows), "Label must have a row for each row of Input")
        need(weight.ndim == 2 and weight.shape[0] == classes, f"Weight must have {classes} rows")
        need(fits(weight.shape[1], input.shape[1]), "Weight must be as wide as Input")
        need(not bias or size(bias.shape) == classes, f"Bias must hold {classes} values")
        need(not sample_weight or fits(size(sample_weight.shape), rows), "give one weight per row")
        need(self.sampler in range(3), f"sampler is {self.sampler}, not 0, 1 or 2")
        need(self.num_neg_samples > 0, f"num_neg_samples is {self.num_neg_samples}, not positive")
        samples = input.replace(
            [rows, total([size(label.shape[1:]), self.num_neg_samples])], lod=()
        )
        return samples.replace([rows, 1]), samples, samples.replace(dtype="int64")

    def noise(self, *tables: Array | None) -> UniformSampler | AliasSampler:
        classes = self.num_total_classes
        if self.sampler != CUSTOM:
            return (LogUniformSampler if self.sampler else UniformSampler)(classes, self.seed)
        given = [table.ravel() for table in tables if table is not None and table.size == classes]
        need(len(given) == 3, f"the three CustomDist inputs must hold {classes} values each")
        return AliasSampler(given[0], given[1], given[2], self.seed)

    def run(
        self,
        input: Array,
        label: Array,
        weight: Array,
        bias: Array | None,
        sample_weight: Array | None,
        custom_dist_probs: Array | None,
        custom_dist_alias: Array | None,
        custom_dist_alias_probs: Array | None,
    ) -> tuple[Array, Array, Array]:
        noise = self.noise(custom_dist_probs, custom_dist_alias, custom_dist_alias_probs)
        rows, count = len(input), self.num_neg_samples
        drawn = np.tile(self.custom_neg_classes, rows) if self.custom_neg_classes else None
        drawn = noise.sample(rows * count) if drawn is None else drawn
        labels = label.reshape(rows, size(label.shape[1:]))
        classes = in_range(np.hstack([labels, drawn.reshape(rows, count)]), len(weight), "Label")
        logits = (weight.take(classes, 0) @ input[:, :, None])[:, :, 0]
        if bias is not None:
            logits += bias.ravel()[classes]
        log_model = -np.logaddexp(0, -logits)
        log_odds = log_model - np.log(noise.probability(classes) * count).astype(input.dtype)
        log_odds[:, :-count] *= -1
        cost = np.logaddexp(0, log_odds).sum(1, keepdims=True)
        if sample_weight is not None:
            cost *= sample_weight.reshape(rows, 1)
        return cost, np.exp(log_model), classes

    def backward(
        self,
        input: Array,
        weight: Array,
        bias_spec: Spec | None,
        sample_weight: Array | None,
        custom_dist_probs: Array | None,
        custom_dist_alias: Array | None,
        custom_dist_alias_probs: Array | None,
        sample_logits: Array,
        sample_labels: Array,
        d_cost: Array,
    ) -> tuple[Array, Array | Tensor, Array | None]:
        noise = self.noise(custom_dist_probs, custom_dist_alias, custom_dist_alias_probs)
        model, count, rows = sample_logits, self.num_neg_samples, sample_labels.ravel()
        expected = (noise.probability(sample_labels) * count).astype(model.dtype)
        d_logits = model / (model + expected)
        d_logits[:, :-count] -= 1
        d_logits *= (1 - model) * d_cost
        if sample_weight is not None:
            d_logits *= sample_weight.reshape(-1, 1)
        d_input = (d_logits[:, None] @ weight.take(sample_labels, 0))[:, 0]
        terms = (d_logits[:, :, None] * input[:, None]).reshape(len(rows), input.shape[1])
        d_weight = SparseRows(rows, terms, len(weight))
        d_bias = summed_rows(rows, d_logits.ravel(), len(weight))
        return (
            d_input,
            d_weight.merged().tensor() if self.is_sparse else d_weight.to_dense(),
            d_bias.reshape(bias_spec.shape) if bias_spec else None,
        )


class sample_logits(Op):
    """The logits of each row's labels and of shared samples, less their log expected counts."""

    inputs = {
        "Logits": floats,
        "Labels": ints,
        "CustomizedSamples": optional(ints),
        "CustomizedProbabilities": optional(constant(floats)),
    }
    outputs = {
        "Samples": scratch,
        "Probabilities": scratch,
        "SampledLogits": floats,
        "SampledLabels": ints,
        "LogitsDim": scratch,
        "LabelsDim": scratch,
    }
    random = True
    use_customized_samples: bool = False
    remove_accidental_hits: bool = True
    num_samples: int
    seed: int = 0

    def infer(self, logits: Spec, labels: Spec) -> tuple[Spec, ...]:
        need(logits.ndim == labels.ndim == 2, "Logits and Labels must be matrices")
        (rows, classes), count = logits.shape, self.num_samples
        need(fits(labels.shape[0], rows), "Labels must have a row for each row of Logits")
        enough = self.use_customized_samples or classes < 0 or count <= classes
        need(count > 0 and enough, f"{count} distinct samples cannot come from {classes} classes")
        sampled = logits.replace([rows, total([labels.shape[1], count])], lod=())
        return (
            sampled.replace(dtype="int64"),
            sampled,
            sampled,
            labels.replace(dtype="int64", lod=()),
        )

    def draw(self, labels: Array, classes: int) -> tuple[Array, Array]:
        """Each row's labels and then distinct samples, with how often each was to be expected."""
        sampler, count = LogUniformSampler(classes + 1, self.seed), self.num_samples
        drawn = firsts = np.zeros(0, np.int64)
        while len(firsts) < count:
            drawn = np.concatenate([drawn, sampler.sample(len(drawn) + 2 * count)])
            firsts = np.sort(np.unique(drawn, return_index=True)[1])[:count]
        samples = np.hstack([labels, np.tile(drawn[firsts], (len(labels), 1))])
        once, tries = sampler.probability(samples), firsts[-1] + 1
        return samples, once * count if tries == count else -np.expm1(tries * np.log1p(-once))

    def run(
        self,
        logits: Array,
        labels: Array,
        customized_samples: Array | None,
        customized_probabilities: Array | None,
        samples_spec: Spec,
    ) -> tuple[Array, ...]:
        samples, chances = customized_samples, customized_probabilities
        if not self.use_customized_samples:
            samples, chances = self.draw(labels, logits.shape[1])
        if (
            samples is None
            or chances is None
            or not samples.shape == chances.shape == samples_spec.shape
        ):
            raise EnforceNotMet(f"both Customized inputs must be {list(samples_spec.shape)}")
        true_count, chances = labels.shape[1], chances.astype(logits.dtype)
        sampled = np.take_along_axis(logits, in_range(samples, logits.shape[1], "Labels"), 1)
        sampled -= np.log(chances).clip(EXCLUDED)
        if self.remove_accidental_hits:
            hits = (samples[:, true_count:, None] == samples[:, None, :true_count]).any(2)
            sampled[:, true_count:][hits] += EXCLUDED
        places = np.tile(np.arange(true_count), (len(labels), 1))
        return samples.astype(np.int64), chances, sampled, places

    def backward(self, logits_spec: Spec, samples: Array, d_sampled_logits: Array) -> Array:
        return summed_in_rows(logits_spec.shape, samples, d_sampled_logits)


class tdm_sampler(Op):
    """For each leaf in X and each layer of a tree: the leaf's ancestor, and distinct other nodes.

    Travel holds each leaf's ancestors, with 0 for none. Layer lists the nodes layer by layer.
    """

    inputs = {"X": ints, "Travel": ints, "Layer": ints}
    outputs = {"Out": ints, "Labels": ints, "Mask": ints}
    random = True
    output_positive: bool = True
    neg_samples_num_list: list[int] = []
    layer_offset_lod: list[int] = []
    seed: int = 0
    dtype: np.dtype = np.dtype("int32")

    def infer(self, travel: Spec) -> tuple[Spec, ...]:
        counts = self.neg_samples_num_list
        need(
            len(self.layer_offset_lod) - 1 == len(counts) == travel.shape[-1],
            "neg_samples_num_list, layer_offset_lod and Travel must agree on the number of layers",
        )
        return (Spec((-1, sum(counts) + self.output_positive * len(counts)), self.dtype),) * 3

    def others(self, nodes: Array, ancestors: list[int], count: int) -> Array:
        need(count < len(set(nodes)), f"a layer of {len(nodes)} nodes cannot give {count} others")
        sampler, rows = UniformSampler(len(nodes), self.seed), []
        stream = (node for _ in itertools.count() for node in nodes[sampler.sample(1024)].tolist())
        for ancestor in ancestors:  # each starts where the last stopped drawing
            chosen = {ancestor: None}
            while ancestor and len(chosen) <= count:
                chosen[next(stream)] = None
            rows.append(list(chosen) if ancestor else [0] * (count + 1))
        return np.array(rows, self.dtype).reshape(len(ancestors), count + 1)

    def run(self, x: Array, travel: Array, layer: Array) -> tuple[Array, ...]:
        paths, parts = travel[in_range(x.ravel(), len(travel), "X")], []
        spans = itertools.pairwise(self.layer_offset_lod)
        for ancestors, (start, end), count in zip(paths.T, spans, self.neg_samples_num_list):
            nodes = self.others(layer.ravel()[start:end], ancestors.tolist(), count)
            mask = np.broadcast_to(ancestors[:, None] != 0, nodes.shape)
            labels = mask & (np.arange(count + 1) == 0)
            parts.append(np.stack([nodes, labels, mask])[:, :, not self.output_positive :])
        return tuple(np.concatenate(parts, 2))
