"""CompiledProgram. Every program is compiled anyway, so this adds only data parallelism."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, ClassVar

from refluid.fluid.framework import Program, as_list, cpu_places
from refluid.values import Scope

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy"]


class _Options:
    """The class's attributes are the defaults. Setting any other name is an error."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(self, name) and type(self).__module__ == __name__:
            raise AttributeError(f"{type(self).__name__} has no option {name!r}")
        super().__setattr__(name, value)


class ExecutionStrategy(_Options):
    """How Fluid scheduled a program's operators. No option has any effect."""

    num_threads = 0
    num_iteration_per_run = 1
    num_iteration_per_drop_scope = 100
    use_cuda = use_experimental_executor = True
    allow_op_delay = use_thread_barrier = _dry_run = False


class BuildStrategy(_Options):
    """How Fluid rewrote a program. Only `gradient_scale_strategy` has an effect."""

    class ReduceStrategy(IntEnum):
        """Two ways to add up the places' gradients, with the same result."""

        AllReduce, Reduce = 0, 1

    class GradientScaleStrategy(IntEnum):
        """The loss's gradient at each place: one over their number, one, or fed by the user."""

        CoeffNumDevice, One, Customized = 0, 1, 2

    reduce_strategy = ReduceStrategy.AllReduce
    gradient_scale_strategy = GradientScaleStrategy.CoeffNumDevice
    num_trainers = nccl_comm_num = 1
    trainer_id = hierarchical_allreduce_inter_nranks = 0
    trainers_endpoints: Sequence[str] = ()
    mkldnn_enabled_op_types: Any = frozenset()
    memory_optimize: bool | None = None
    debug_graphviz_path = ""
    enable_inplace = enable_backward_optimizer_op_deps = remove_unnecessary_lock = True
    fuse_all_reduce_ops = fuse_broadcast_ops = True
    fuse_all_optimizer_ops = fuse_bn_act_ops = fuse_elewise_add_act_ops = False
    fuse_relu_depthwise_conv = enable_auto_fusion = enable_sequential_execution = False
    async_mode = cache_runtime_context = is_distribution = False
    sync_batch_norm = use_hierarchical_allreduce = False

    def _finalize_strategy_and_create_passes(self) -> Any:
        raise NotImplementedError("refluid's passes are its own, and cannot be chosen by name")


class CompiledProgram:
    """A program that `Executor.run` takes in its place."""

    def __init__(self, program_or_graph: Program, build_strategy: Any = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"CompiledProgram takes a Program, not {program_or_graph!r:.60}")
        self._program, self._build_strategy = program_or_graph, build_strategy
        self._is_data_parallel = False

    def with_data_parallel(
        self,
        loss_name=None,
        build_strategy=None,
        exec_strategy=None,
        share_vars_from=None,
        places=None,
    ):
        return self

    def _run(self, executor, feed, fetch_list, scope, return_numpy, return_merged):
        return executor.run(self._program, feed, fetch_list, scope=scope, return_numpy=return_numpy)
