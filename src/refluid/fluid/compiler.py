"""CompiledProgram. Every program is compiled anyway, so this adds only data parallelism."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Self

from refluid.fluid.across_ranks import prepared
from refluid.fluid.data_parallel import Replicas, Roles, merged, shares
from refluid.fluid.executor import Executor, _fetched, pruned
from refluid.fluid.framework import IrGraph, Program, as_list, cpu_places
from refluid.fluid.framework.graph import Graph
from refluid.ir import OpDesc
from refluid.values import CUDAPlace, Scope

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
    """How Fluid rewrote a program. Only `gradient_scale_strategy` and `num_trainers` count."""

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


_Scale = BuildStrategy.GradientScaleStrategy


class CompiledProgram:
    """A program that `Executor.run` takes in its place."""

    def __init__(self, program_or_graph: Program | Graph, build_strategy: Any = None) -> None:
        if isinstance(program_or_graph, Graph):
            program_or_graph = IrGraph(program_or_graph).to_program()
        if not isinstance(program_or_graph, Program):
            raise TypeError(
                f"CompiledProgram takes a Program or a core.Graph, not {program_or_graph!r:.60}"
            )
        self._program, self._build_strategy = program_or_graph, build_strategy or BuildStrategy()
        self._snapshot = program_or_graph.clone()
        self._is_data_parallel = False
        self._loss_name: str | None = None
        self._places: list[Any] = []
        self._share_vars_from: CompiledProgram | None = None
        self._scope: Scope | None = None  # of the last run
        self._replicas: dict[Scope, Replicas] = {}  # of the scope that was last used
        self._roles: dict[tuple[Program, int, float | None], Roles] = {}
        self._for_ranks: dict[Program, Program] = {}

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: "CompiledProgram | None" = None,
        places: Any = None,
    ) -> Self:
        """Split each batch among places, by default CPU_NUM of them, and average their gradients.

        A run then takes a dict or a list with one for each place, and fetches every place's value.
        With `share_vars_from`, it uses the scope in which that program last ran.
        """
        assert not self._is_data_parallel, "with_data_parallel can be called only once"
        ops = self._snapshot.ir.blocks[0].ops
        assert loss_name is not None or not any(op.type.endswith("_grad") for op in ops), (
            "this program computes gradients, so with_data_parallel needs loss_name=loss.name"
        )
        self._is_data_parallel, self._loss_name = True, loss_name
        self._build_strategy, self._places = build_strategy or self._build_strategy, as_list(places)
        if share_vars_from is not None:
            self._share_vars_from, self._replicas = share_vars_from, share_vars_from._replicas
        return self

    def _run(
        self,
        executor: Executor,
        feed: Any,
        names: tuple[str, ...],
        pruning: tuple[OpDesc, ...] | None,
        scope: Scope,
        return_numpy: bool,
        return_merged: bool,
    ) -> list[Any]:
        if not self._places:
            # A CUDAPlace is one device, also where the CPU stands in for it.
            spread = self._is_data_parallel and executor.place.is_cpu_place()
            spread = spread and not isinstance(executor.place, CUDAPlace)
            self._places = cpu_places() if spread else [executor.place]
        shared = self._share_vars_from._scope if self._share_vars_from else None
        scope = self._scope = scope if shared is None else shared
        program, strategy = self._version_for(names, pruning is not None), self._build_strategy
        if strategy.num_trainers > 1:
            program = self._on_all_ranks(program, scope)
        if pruning is not None:
            fed = [name for each in as_list(feed) for name in each]
            program = pruned(program, fed, names, pruning)
        if len(self._places) == 1 and strategy.gradient_scale_strategy != _Scale.Customized:
            values = executor.run(program, feed, names, scope=scope, return_numpy=return_numpy)
            return values if return_merged else [[value] for value in values]

        feeds = shares(program, feed, len(self._places))
        if scope not in self._replicas:
            self._replicas.clear()
            self._replicas[scope] = Replicas(scope, executor.place)
        roles = self._roles_for(program, len(feeds))
        found = zip(names, self._replicas[scope].run(roles, feeds, names))
        if return_merged:
            return [_fetched(name, merged(name, each), return_numpy) for name, each in found]
        return [[_fetched(name, value, return_numpy) for value in each] for name, each in found]

    def _version_for(self, fetches: tuple[str, ...], prunes: bool) -> Program:
        """As in Fluid, operators added since compiling do not run, unless a fetch needs them."""
        declared = self._snapshot.ir.blocks[0].vars
        is_newer = prunes or any(name not in declared for name in fetches)
        return self._program if is_newer else self._snapshot

    def _on_all_ranks(self, program: Program, scope: Scope) -> Program:
        strategy = self._build_strategy
        if program not in self._for_ranks:
            if strategy.sync_batch_norm and _trains_batch_norm(program):
                raise NotImplementedError("refluid does not have sync_batch_norm; use one rank")
            average = strategy.gradient_scale_strategy == _Scale.CoeffNumDevice
            self._for_ranks[program] = prepared(program, scope, strategy.num_trainers, average)
        return self._for_ranks[program]

    def _roles_for(self, program: Program, places: int) -> Roles:
        strategy = self._build_strategy
        seeds = {_Scale.CoeffNumDevice: 1 / places, _Scale.One: 1.0, _Scale.Customized: None}
        key = program, program.ir.revision, seeds[strategy.gradient_scale_strategy]
        if key not in self._roles:
            if strategy.sync_batch_norm and _trains_batch_norm(program) and places > 1:
                raise NotImplementedError("refluid does not have sync_batch_norm; use one place")
            self._roles = {k: roles for k, roles in self._roles.items() if k[0].ir.revision == k[1]}
            self._roles[key] = Roles(program, self._loss_name, key[2])
        return self._roles[key]


def _trains_batch_norm(program: Program) -> bool:
    return any(op.type == "batch_norm_grad" for op in program.ir.blocks[0].ops)
