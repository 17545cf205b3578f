"""`fleet`: every rank trains the whole model on its own data, and they share their gradients."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from refluid.distributed import ranks
from refluid.fluid import across_ranks, io
from refluid.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from refluid.fluid.contrib.mixed_precision import OptimizerWithMixedPrecision, decorate
from refluid.fluid.executor import global_scope
from refluid.fluid.framework import Program, default_startup_program, program_guard
from refluid.fluid.incubate.fleet.base.fleet_base import DistributedOptimizer, Fleet, Mode
from refluid.fluid.incubate.fleet.base.fs_wrapper import LocalFS
from refluid.fluid.incubate.fleet.collective import checkpoints
from refluid.fluid.incubate.fleet.collective.checkpoints import TrainStatus
from refluid.fluid.io.variables import program_of
from refluid.fluid.optimizer import RecomputeOptimizer
from refluid.fluid.updating import Pairs

_LOCAL = LocalFS()


class LambConfig:
    """Has no settings."""


class DistFCConfig:
    """Has no settings."""


class DistributedStrategy(BuildStrategy):
    """A BuildStrategy with options for several ranks. Those that tuned NCCL have no effect."""

    def __init__(self) -> None:
        self.mode = "nccl2"
        self.collective_mode: str | None = None
        self.use_local_sgd = self.use_dist_fc = self.forward_recompute = self.use_amp = False
        self.recompute_checkpoints: list[Any] = []
        self.dist_fc_config, self.amp_loss_scaling = None, 2**15
        self.exec_strategy = ExecutionStrategy()


class Collective(Fleet):
    """The class of `fleet`. Whatever it saves, rank 0 writes, and the others do not wait."""

    _mode = Mode.COLLECTIVE
    _transpiled_program: Program | None = None

    def distributed_optimizer(
        self, optimizer: Any, strategy: DistributedStrategy | None = None
    ) -> "CollectiveOptimizer":
        """An optimizer whose `minimize` trains on all ranks, and sets `fleet.main_program`."""
        return CollectiveOptimizer(optimizer, strategy)

    def save_inference_model(
        self,
        executor: Any,
        dirname: str,
        feeded_var_names: Any = None,
        target_vars: Any = None,
        main_program: Program | None = None,
        export_for_deployment: bool = True,
    ) -> None:
        """`fluid.io.save_inference_model`, on rank 0."""
        if self.is_first_worker():
            what = feeded_var_names, target_vars, executor, main_program or self._origin_program
            io.save_inference_model(dirname, *what, export_for_deployment=export_for_deployment)

    def save_persistables(
        self,
        executor: Any,
        dirname: str,
        main_program: Program | None = None,
        filename: str | None = None,
    ) -> None:
        """`fluid.io.save_persistables`, on rank 0."""
        if self.is_first_worker():
            io.save_persistables(executor, dirname, main_program or self._origin_program, filename)

    def save_check_point(
        self,
        executor: Any,
        path: str,
        train_status: TrainStatus,
        main_program: Program | None = None,
        fs: Any = _LOCAL,
        local_cache_path: str = ".cache",
        remain_all_checkpoint: bool = True,
    ) -> None:
        """On rank 0, save all state and the epoch in the next numbered folder under `path`."""
        if self.is_first_worker():
            program = main_program or self._transpiled_program
            checkpoints.save(path, fs, local_cache_path, program, train_status)
            if not remain_all_checkpoint:
                checkpoints.keep_last(path, fs, 1)

    def load_check_point(
        self,
        executor: Any,
        path: str,
        trainer_id: int,
        main_program: Program | None = None,
        fs: Any = _LOCAL,
        local_cache_path: str = ".cache",
        ignore_empty: bool = True,
    ) -> TrainStatus | None:
        """Resume from the last checkpoint, and return its status; None if there is none.

        Every rank must call it. Rank 0 reads the files, and sends the values to the others.
        """
        program, first = program_of(main_program or self._transpiled_program), ranks.rank() == 0
        status = checkpoints.load(path, fs, local_cache_path, program) if first else None
        status = ranks.meet("load_check_point", status)[0]
        assert status or ignore_empty, f"there is no checkpoint under {path}"
        if status and ranks.count() > 1:
            across_ranks.copy_from_first_rank(program, global_scope())
        return status

    def clean_redundant_check_points(
        self, root_path: str, fs: Any = _LOCAL, checkpoint_num: int = 1
    ) -> None:
        """On rank 0, remove all but the newest `checkpoint_num` checkpoints."""
        if self.is_first_worker():
            checkpoints.keep_last(root_path, fs, checkpoint_num)


fleet = Collective()


class CollectiveOptimizer(DistributedOptimizer):
    """Wraps an optimizer, which then gets the average of the ranks' gradients."""

    def __init__(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> None:
        super().__init__(optimizer, strategy or DistributedStrategy())
        self._loss: Any = None
        self._startup: Program | None = None
        self._start = 0  # the first operator of the backward pass

    def minimize(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Any], Pairs]:
        """Train on a loss, on all ranks. Returns what the wrapped optimizer's `minimize` did."""
        self._begin(loss, startup_program)
        chosen = {"parameter_list": parameter_list, "no_grad_set": no_grad_set}
        given = {name: value for name, value in chosen.items() if value is not None}
        ops, pairs = self._optimizer.minimize(loss, startup_program=self._startup, **given)
        self._distribute(pairs)
        return ops, pairs

    def backward(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """The first half of `minimize`."""
        self._begin(loss, startup_program)
        return self._optimizer.backward(loss, self._startup, parameter_list, no_grad_set, callbacks)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """The second half of `minimize`."""
        assert self._loss is not None, "get the gradients from this optimizer's `backward`"
        ops = self._optimizer.apply_gradients(params_grads)
        self._distribute(params_grads)
        return ops

    def raiseOptimizeError(self, strategy_name: str, optimize_name: str) -> NoReturn:
        """Refuse an optimizer that does not go with an option of the strategy."""
        raise ValueError(f"{optimize_name} cannot be used with {strategy_name}; set that to False")

    def _begin(self, loss: Any, startup: Program | None) -> None:
        strategy = self._strategy
        if strategy.use_dist_fc:
            raise NotImplementedError("refluid does not have use_dist_fc; set it to False")
        if strategy.forward_recompute:
            if not strategy.recompute_checkpoints:
                raise ValueError("forward_recompute needs a list of recompute_checkpoints")
            self._optimizer = RecomputeOptimizer(self._optimizer)
            self._optimizer._set_checkpoints(strategy.recompute_checkpoints)
        if strategy.use_amp:
            if isinstance(self._optimizer, OptimizerWithMixedPrecision):
                raise ValueError("this optimizer already scales its loss; set use_amp to False")
            with program_guard(loss.block.program, startup):
                self._optimizer = decorate(self._optimizer, None, strategy.amp_loss_scaling)
        self._loss, self._startup = loss, startup or default_startup_program()
        self._start = len(loss.block.program.global_block().ops)

    def _distribute(self, pairs: Sequence[Any]) -> None:
        program, strategy, count = self._loss.block.program, self._strategy, fleet.worker_num()
        local_sgd = strategy.use_local_sgd or strategy.collective_mode == "local_sgd"
        fleet._origin_program, fleet._transpiled_program = program.clone(), program
        fleet.main_program, fleet.startup_program = program, self._startup
        if self._startup and count > 1:
            across_ranks.start_equal(self._startup)
            if local_sgd:
                across_ranks.share_parameters(program, count, (param.name for param, _ in pairs))
            else:
                average = strategy.gradient_scale_strategy == 0  # CoeffNumDevice
                across_ranks.share_gradients(program, count, average, self._start)
        if strategy.mode != "collective" and not local_sgd:
            strategy.num_trainers, strategy.trainer_id = count, fleet.worker_index()
            strategy.trainers_endpoints = fleet.worker_endpoints()
            compiled = CompiledProgram(program)
            fleet.main_program = compiled.with_data_parallel(self._loss.name, strategy)


class CollectiveOpBasedOptimizer(DistributedOptimizer):
    """The base of optimizers that add collective operators of their own."""

    def minimize(
        self,
        losses: Any,
        scopes: Any = None,
        startup_programs: Any = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Any], Pairs]:
        """For a subclass to define."""
        raise NotImplementedError("define minimize, or use fleet.distributed_optimizer")
