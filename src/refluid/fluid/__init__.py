"""Fluid's public interface, module for module."""

import sys

from refluid.distributed import ranks as _ranks
from refluid.fluid import (
    annotations,
    average,
    backward,
    clip,
    compiler,
    contrib,
    core,
    data_feeder,
    dataloader,
    dataset,
    debugger,
    default_scope_funcs,
    distribute_lookup_table,
    dygraph,
    dygraph_utils,
    evaluator,
    executor,
    framework,
    incubate,
    initializer,
    input,
    install_check,
    io,
    layer_helper,
    layer_helper_base,
    layers,
    lod_tensor,
    log_helper,
    metrics,
    nets,
    op,
    optimizer,
    parallel_executor,
    param_attr,
    placeholders,
    profiler,
    proto,
    reader,
    regularizer,
    spellings,
    transpiler,
    unique_name,
    wrapped_decorator,
)
from refluid.fluid.backward import gradients
from refluid.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from refluid.fluid.core import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    LoDTensor,
    LoDTensorArray,
    Scope,
    Tensor,
    _Scope,
)
from refluid.fluid.data import data
from refluid.fluid.data_feed_desc import DataFeedDesc
from refluid.fluid.data_feeder import DataFeeder
from refluid.fluid.dataset import DatasetFactory, InMemoryDataset, QueueDataset
from refluid.fluid.dygraph import (
    Layer,
    disable_dygraph,
    disable_imperative,
    enable_dygraph,
    enable_imperative,
    load_dygraph,
    save_dygraph,
)
from refluid.fluid.dygraph.nn import *
from refluid.fluid.executor import Executor, global_scope, scope_guard
from refluid.fluid.flags import get_flags, require_version, set_flags
from refluid.fluid.framework import (
    ComplexVariable,
    Program,
    Variable,
    cpu_places,
    cuda_pinned_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    device_guard,
    in_dygraph_mode,
    is_compiled_with_cuda,
    name_scope,
    program_guard,
)
from refluid.fluid.incubate import data_generator, fleet
from refluid.fluid.input import embedding, one_hot
from refluid.fluid.io import load, load_program_state, save, set_program_state
from refluid.fluid.lod_tensor import create_lod_tensor, create_random_int_lodtensor
from refluid.fluid.memory import memory_optimize, release_memory
from refluid.fluid.op_library import load_op_library
from refluid.fluid.parallel_executor import ParallelExecutor
from refluid.fluid.param_attr import ParamAttr, WeightNormParamAttr
from refluid.fluid.transpiler import DistributeTranspiler, DistributeTranspilerConfig

_ranks.announce()
placeholders.install(__name__)
spellings.also_import_as(transpiler, transpiler, "memory_optimization_transpiler")
spellings.also_import_as(dataloader, dataloader, "batch_sampler dataloader_iter dataset")
spellings.also_import_as(layers, layers, "io loss metric_op nn ops rnn tensor")
spellings.also_import_as(core, sys.modules[__name__], "core_avx")
for _module in (layers.control_flow, layers.learning_rate_scheduler, layers.sequence_lod):
    spellings.explain_missing_names(_module, fallback=layers)
for _module in (contrib, contrib.layers, core, dygraph, incubate, io, layers, optimizer):
    spellings.explain_missing_names(_module)
spellings.explain_missing_names(framework, fallback=sys.modules[__name__])
spellings.explain_missing_names(sys.modules[__name__])
