"""Quantising a trained model, with scales taken from a few batches of data.

PaddleX's subclasses set the private attributes and call the private methods, so those keep
Fluid's names.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from refluid.fluid import io
from refluid.fluid.contrib.slim.quantization import operands
from refluid.fluid.contrib.slim.quantization.editing import load, store
from refluid.fluid.contrib.slim.quantization.freezing import QuantizationFreezePass
from refluid.fluid.contrib.slim.quantization.thresholds import least_divergent
from refluid.fluid.contrib.slim.quantization.training import (
    AddQuantDequantPass,
    QuantizationTransformPass,
)
from refluid.fluid.executor import global_scope, scope_guard
from refluid.fluid.framework import IrGraph, Operator, Program
from refluid.fluid.framework.graph import Graph
from refluid.ops.quantization.grid import abs_max
from refluid.values import Array

_ALL_TYPES = [*dict.fromkeys(operands.WITH_WEIGHTS + operands.WITHOUT_WEIGHTS)]
_ACTIVATION_KINDS = ["range_abs_max", "moving_average_abs_max", "abs_max"]
WEIGHT_KINDS = ["abs_max", "channel_wise_abs_max"]


class PostTrainingQuantization:
    """Runs a saved model on `batch_nums` batches, or on all, and freezes it with what it saw.

    With the `algo` "abs_max", an activation's scale is its largest magnitude. With "KL" it is the
    one that distorts its distribution least; the samples go to `cache_dir` if
    `is_use_cache_file`. "min_max" only records the ranges, as attributes of the operators.
    """

    def __init__(
        self,
        executor: Any = None,
        scope: Any = None,
        model_dir: Any = None,
        model_filename: str | None = None,
        params_filename: str | None = None,
        batch_generator: Callable[[], Any] | None = None,
        sample_generator: Callable[[], Any] | None = None,
        batch_size: int = 10,
        batch_nums: int | None = None,
        algo: str = "KL",
        quantizable_op_type: Sequence[str] = ["conv2d", "depthwise_conv2d", "mul"],
        is_full_quantize: bool = False,
        activation_bits: int = 8,
        weight_bits: int = 8,
        activation_quantize_type: str = "range_abs_max",
        weight_quantize_type: str = "channel_wise_abs_max",
        is_use_cache_file: bool = False,
        cache_dir: Any = "./temp_post_training",
    ) -> None:
        assert executor is not None and model_dir is not None, "give an executor and a model_dir"
        assert sample_generator or batch_generator, "give a sample_generator or a batch_generator"
        assert batch_size > 0, f"batch_size is {batch_size}, but must be positive"
        self._quantizable_op_type = _ALL_TYPES if is_full_quantize else quantizable_op_type
        operands.need_among("quantizable_op_type", self._quantizable_op_type, _ALL_TYPES)
        operands.need_among("algo", [algo], ["KL", "abs_max", "min_max"])
        operands.need_among("weight_quantize_type", [weight_quantize_type], WEIGHT_KINDS)
        operands.need_among(
            "activation_quantize_type", [activation_quantize_type], _ACTIVATION_KINDS
        )
        self._executor, self._place = executor, executor.place
        self._scope = global_scope() if scope is None else scope
        self._model_dir, self._file_names = model_dir, (model_filename, params_filename)
        self._sample_generator, self._batch_generator = sample_generator, batch_generator
        self._batch_size, self._batch_nums, self._algo = batch_size, batch_nums, algo
        self._activation_bits, self._weight_bits = activation_bits, weight_bits
        self._activation_quantize_type = activation_quantize_type
        self._weight_quantize_type = weight_quantize_type
        self._is_use_cache_file, self._cache_dir = is_use_cache_file, cache_dir
        self._program: Any = None
        self._quantized_weight_var_name: set[str] = set()
        self._quantized_act_var_name: set[str] = set()
        # By a variable's name: its samples, then each of its statistics.
        self._sampling_data: dict[str, Any] = {}
        self._quantized_var_kl_threshold: dict[str, Any] = {}
        self._quantized_var_abs_max: dict[str, Any] = {}
        self._quantized_var_min: dict[str, Any] = {}
        self._quantized_var_max: dict[str, Any] = {}

    def quantize(self) -> Program:
        """Calibrate, and return the quantised program. Its weights are in the scope."""
        self._load_model_data()
        self._collect_target_varnames()
        self._set_activation_persistable()
        count = 0
        for count, feed in enumerate(islice(self._data_loader(), self._batch_nums or None), 1):
            self._executor.run(self._program, feed, scope=self._scope)
            if self._algo == "KL":
                self._sample_data(count - 1)
            else:
                self._sample_threshold()
        if not count:
            raise ValueError(f"the generator gave no whole batch of {self._batch_size} samples")
        self._reset_activation_persistable()
        if self._algo == "KL":
            self._calculate_kl_threshold()
        if self._algo == "min_max":
            self._save_input_threhold()
        else:
            self._update_program()
        self._save_output_threshold()
        return self._program

    def save_quantized_model(
        self,
        save_model_path: Any,
        model_filename: str | None = None,
        params_filename: str | None = None,
    ) -> None:
        """Save what `quantize` made, as an inference model."""
        assert self._program is not None, "call quantize() first"
        model = self._feed_list, self._fetch_list, self._executor, self._program
        with scope_guard(self._scope):
            io.save_inference_model(save_model_path, *model, model_filename, params_filename)

    def _load_model_data(self) -> None:
        with scope_guard(self._scope):
            loaded = io.load_inference_model(self._model_dir, self._executor, *self._file_names)
        self._program, self._feed_list, self._fetch_list = loaded
        feeds = [*map(self._program.global_block().var, self._feed_list)]
        self._data_loader = loader = io.DataLoader.from_generator(feeds, capacity=2)
        if self._sample_generator:
            loader.set_sample_generator(self._sample_generator, self._batch_size, True, self._place)
        else:
            loader.set_batch_generator(self._batch_generator, self._place)

    def _ops(self, types: Sequence[str]) -> list[Operator]:
        return [op for op in self._program.global_block().ops if op.type in types]

    def _ops_with_output_range(self) -> list[Operator]:
        return self._ops([*self._quantizable_op_type, *operands.WITH_OUT_SCALE])

    def _collect_target_varnames(self) -> None:
        names = [operands.output_name(op.desc) for op in self._ops_with_output_range()]
        for op in self._ops(self._quantizable_op_type):
            names += operands.input_names(op.desc)
        for var in map(self._program.global_block().var, names):
            found = self._quantized_weight_var_name, self._quantized_act_var_name
            found[not var.persistable].add(var.name)

    def _set_activation_persistable(self) -> None:
        """Have each run leave the activations in the scope."""
        for name in self._quantized_act_var_name:
            self._program.global_block().var(name).persistable = True

    def _reset_activation_persistable(self) -> None:
        for name in self._quantized_act_var_name:
            self._program.global_block().var(name).persistable = False

    def _sample_threshold(self) -> None:
        """Widen the ranges by the last batch. A weight has one for each row."""
        lows, highs = self._quantized_var_min, self._quantized_var_max
        for name in self._quantized_weight_var_name - lows.keys():
            rows = (weight := load(self._scope, name)).reshape(len(weight), -1)
            lows[name], highs[name] = rows.min(1).tolist(), rows.max(1).tolist()
            self._quantized_var_abs_max[name] = abs_max(weight, 0).tolist()
        for name in self._quantized_act_var_name:
            value = load(self._scope, name).astype(np.float64)
            lows[name] = float(value.min(initial=lows.get(name, np.inf)))
            highs[name] = float(value.max(initial=highs.get(name, -np.inf)))
            self._quantized_var_abs_max[name] = max(-lows[name], highs[name], 0.0)

    def _sample_data(self, iter: int) -> None:
        """Keep the last batch's activations, or the files that hold them."""
        for name in self._quantized_act_var_name:
            sample: Any = load(self._scope, name).ravel()
            if self._is_use_cache_file:
                file = Path(self._cache_dir, f"{quote(name, safe='')}_{iter}.npy")
                file.parent.mkdir(parents=True, exist_ok=True)
                np.save(file, sample)
                sample = file
            self._sampling_data.setdefault(name, []).append(sample)

    def _calculate_kl_threshold(self) -> None:
        thresholds = self._quantized_var_kl_threshold
        for name in self._quantized_weight_var_name:
            thresholds[name] = abs_max(load(self._scope, name), 0).tolist()
        for name in self._quantized_act_var_name:
            samples = self._sampling_data.pop(name)
            values = np.concatenate(
                [*map(np.load, samples)] if self._is_use_cache_file else samples
            )
            for file in samples if self._is_use_cache_file else ():
                file.unlink()
            thresholds[name] = self._get_kl_scaling_factor(np.abs(values.astype(np.float32)))

    def _get_kl_scaling_factor(
        self, activation_blob: Array, num_quantized_bins: int = 255
    ) -> float:
        return least_divergent(activation_blob, num_quantized_bins)

    def _thresholds(self) -> dict[str, Any]:
        return (
            self._quantized_var_kl_threshold if self._algo == "KL" else self._quantized_var_abs_max
        )

    def _update_program(self) -> None:
        """Add the quantisers, set their scales, and freeze the weights."""
        graph, where = IrGraph(Graph(self._program.desc), for_test=True), (self._scope, self._place)
        bits, weight_kind = (self._weight_bits, self._activation_bits), self._weight_quantize_type
        with_weights, without = (
            [each for each in self._quantizable_op_type if each in types]
            for types in (operands.WITH_WEIGHTS, operands.WITHOUT_WEIGHTS)
        )
        kinds = self._activation_quantize_type, weight_kind
        QuantizationTransformPass(*where, *bits, *kinds, quantizable_op_type=with_weights).apply(
            graph
        )
        AddQuantDequantPass(*where, quantizable_op_type=without).apply(graph)
        for op in graph.all_op_nodes():
            for scale in op.input("InScale") if op.name().startswith("fake_quantize") else ():
                if (threshold := self._thresholds().get(op.input("X")[0])) is not None:
                    store(self._scope, scale, np.full_like(load(self._scope, scale), threshold))
        QuantizationFreezePass(*where, *bits, weight_kind).apply(graph)
        self._program = graph.to_program()

    def _save_input_threhold(self) -> None:
        for op in self._ops(self._quantizable_op_type):
            for name in operands.input_names(op.desc):
                op._set_attr(f"{name}.min", self._quantized_var_min[name])
                op._set_attr(f"{name}.max", self._quantized_var_max[name])

    def _save_output_threshold(self) -> None:
        ranges = {"out_min": self._quantized_var_min, "out_max": self._quantized_var_max}
        attrs = ranges if self._algo == "min_max" else {"out_threshold": self._thresholds()}
        for op in self._ops_with_output_range():
            for attr, by_name in attrs.items():
                op._set_attr(attr, by_name[operands.output_name(op.desc)])
            if op.type in self._quantizable_op_type:
                op._set_attr("quantization_type", f"post_{self._algo.lower()}")
