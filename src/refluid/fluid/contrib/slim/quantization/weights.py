"""Making a saved model smaller by storing its weights as integers. It needs no data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refluid.fluid import io
from refluid.fluid.contrib.slim.quantization.editing import load, store
from refluid.fluid.contrib.slim.quantization.operands import CONVOLUTIONS, input_names, need_among
from refluid.fluid.contrib.slim.quantization.post_training import WEIGHT_KINDS
from refluid.fluid.contrib.slim.quantization.thresholds import leaving_out
from refluid.fluid.executor import scope_guard
from refluid.ops.quantization.grid import abs_max, along, highest_level, nonzero
from refluid.values import Array, Scope


class WeightQuantization:
    """Takes the folder and the file names of an inference model."""

    _supported_quantizable_op_type = [*CONVOLUTIONS, "mul"]
    _supported_weight_quantize_type = WEIGHT_KINDS

    def __init__(
        self, model_dir: Any, model_filename: str | None = None, params_filename: str | None = None
    ) -> None:
        self._model_dir, self._file_names = model_dir, (model_filename, params_filename)

    def quantize_weight_to_int(
        self,
        save_model_dir: Any,
        save_model_filename: str | None = None,
        save_params_filename: str | None = None,
        quantizable_op_type: Sequence[str] = ["conv2d", "mul"],
        weight_bits: int = 8,
        weight_quantize_type: str = "channel_wise_abs_max",
        generate_test_model: bool = False,
        threshold_rate: float = 0.0,
    ) -> None:
        """Save `quantized_model`, with integers, and if asked `test_model`, with them as floats.

        With the type "abs_max", `threshold_rate` is the share of each weight that is clipped.
        """
        need_among("quantizable_op_type", quantizable_op_type, self._supported_quantizable_op_type)
        need_among("weight_bits", [weight_bits], [8, 16])
        need_among("weight_quantize_type", [weight_quantize_type], WEIGHT_KINDS)
        with scope_guard(scope := Scope()):
            program, feeds, fetches = io.load_inference_model(
                self._model_dir, None, *self._file_names
            )
            weights: dict[str, tuple[Array, Array]] = {}
            for op in (
                op for b in program.blocks for op in b.ops if op.type in quantizable_op_type
            ):
                for name in input_names(op.desc):
                    if not op.block._var_recursive(name).persistable:
                        continue
                    if name not in weights:
                        channels = -1 if op.type == "mul" else 0
                        axis = None if weight_quantize_type == "abs_max" else channels
                        weights[name] = _rounded(
                            load(scope, name), axis, weight_bits, threshold_rate
                        )
                    op._set_attr("quantization_type", f"post_weight_{weight_quantize_type}")
                    op._set_attr("quantize_weight_bits", weight_bits)
                    op._set_attr(f"{name}_quant_scale", weights[name][1].ravel())

            for folder in ["quantized_model", "test_model"][: 1 + bool(generate_test_model)]:
                for name, (levels, step) in weights.items():
                    store(scope, name, levels * step if folder == "test_model" else levels)
                files = save_model_filename, save_params_filename
                path = Path(save_model_dir, folder)
                io.save_inference_model(path, feeds, fetches, None, program.clone(), *files)


def _rounded(weight: Array, axis: int | None, bits: int, clipped: float) -> tuple[Array, Array]:
    """A weight's integers, and the distance between two of them, shaped to broadcast."""
    scale = abs_max(weight, axis)
    if axis is None and clipped:
        scale[:] = leaving_out(np.abs(weight), clipped)
        weight = weight.clip(-scale, scale)
    step = along(nonzero(scale) / highest_level(bits), weight.ndim, axis)
    return np.rint(weight / step).astype(f"int{bits}"), step
