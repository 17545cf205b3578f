"""Layers and tools that Fluid kept apart from its main interface."""

import sys

from refluid.fluid import memory, spellings
from refluid.fluid.contrib import (
    extend_optimizer,
    layers,
    mixed_precision,
    model_stat,
    quantize,
    reader,
    slim,
)
from refluid.fluid.contrib.extend_optimizer import extend_with_decoupled_weight_decay
from refluid.fluid.contrib.layers import *
from refluid.fluid.contrib.mixed_precision import AutoMixedPrecisionLists, decorate
from refluid.fluid.contrib.model_stat import op_freq_statistic, summary
from refluid.fluid.contrib.quantize import QuantizeTranspiler
from refluid.fluid.contrib.reader import distributed_batch_reader
from refluid.fluid.contrib.utils import *
from refluid.fluid.memory import memory_usage

spellings.also_import_as(memory, sys.modules[__name__], "memory_usage_calc")
spellings.also_import_as(model_stat, sys.modules[__name__], "op_frequence")
spellings.also_import_as(layers, layers, "nn")
spellings.also_import_as(reader, reader, "distributed_reader")
spellings.also_import_as(extend_optimizer, extend_optimizer, "extend_optimizer_with_weight_decay")
spellings.also_import_as(mixed_precision, mixed_precision, "decorator fp16_lists fp16_utils")
spellings.also_import_as(quantize, quantize, "quantize_transpiler")
