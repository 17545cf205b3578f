"""Fluid's public interface, module for module."""

from refluid.fluid import (
    backward,
    contrib,
    core,
    dygraph,
    executor,
    framework,
    initializer,
    input,
    io,
    layer_helper,
    layers,
    lod_tensor,
    nets,
    param_attr,
    unique_name,
)
from refluid.fluid.backward import gradients
from refluid.fluid.core import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    LoDTensor,
    LoDTensorArray,
    Scope,
    Tensor,
)
from refluid.fluid.data import data
from refluid.fluid.executor import Executor, global_scope, scope_guard
from refluid.fluid.framework import (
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
from refluid.fluid.input import embedding, one_hot
from refluid.fluid.io import load, load_program_state, save, set_program_state
from refluid.fluid.lod_tensor import create_lod_tensor, create_random_int_lodtensor
from refluid.fluid.param_attr import ParamAttr
from refluid.fluid.data_feeder import DataFeeder
from refluid.fluid import average, clip, compiler, evaluator, metrics, optimizer, regularizer
from refluid.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from refluid.fluid import data_feeder, dataset, incubate, reader
from refluid.fluid.data_feed_desc import DataFeedDesc
from refluid.fluid.dataset import DatasetFactory, InMemoryDataset, QueueDataset
from refluid.fluid import install_check, parallel_executor, profiler, wrapped_decorator
from refluid.fluid.flags import get_flags, require_version, set_flags
from refluid.fluid.memory import memory_optimize, release_memory
from refluid.fluid.parallel_executor import ParallelExecutor
from refluid.fluid.param_attr import WeightNormParamAttr
