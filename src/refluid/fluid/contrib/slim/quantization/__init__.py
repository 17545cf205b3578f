"""Quantising a model to few bits: while it trains, after it has trained, or only its weights."""

import sys

from refluid.fluid import spellings
from refluid.fluid.contrib.slim.quantization.freezing import (
    ConvertToInt8Pass,
    QuantizationFreezePass,
    TransformForMobilePass,
)
from refluid.fluid.contrib.slim.quantization.operands import WITH_OUT_SCALE as _out_scale_op_list
from refluid.fluid.contrib.slim.quantization.out_scales import (
    OutScaleForInferencePass,
    OutScaleForTrainingPass,
)
from refluid.fluid.contrib.slim.quantization.post_training import PostTrainingQuantization
from refluid.fluid.contrib.slim.quantization.training import (
    AddQuantDequantPass,
    QuantizationTransformPass,
)
from refluid.fluid.contrib.slim.quantization.weights import WeightQuantization

__all__ = [
    "AddQuantDequantPass",
    "ConvertToInt8Pass",
    "OutScaleForInferencePass",
    "OutScaleForTrainingPass",
    "PostTrainingQuantization",
    "QuantizationFreezePass",
    "QuantizationTransformPass",
    "TransformForMobilePass",
    "WeightQuantization",
]

_self = sys.modules[__name__]
spellings.also_import_as(_self, _self, "post_training_quantization quantization_pass")
