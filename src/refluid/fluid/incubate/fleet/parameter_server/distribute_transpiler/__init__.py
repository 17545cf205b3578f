"""`fleet` for parameter servers. There are none: each rank of the job trains, and serves too."""

from collections.abc import Iterable
from typing import Any

from refluid.distributed import ranks
from refluid.fluid import io
from refluid.fluid.executor import Executor
from refluid.fluid.framework import Program, default_startup_program
from refluid.fluid.incubate.fleet.base.fleet_base import DistributedOptimizer, Fleet, Mode
from refluid.fluid.incubate.fleet.base.role_maker import RoleMakerBase
from refluid.fluid.incubate.fleet.parameter_server.distribute_transpiler.distributed_strategy import (  # noqa: E501
    AsyncStrategy,
    DistributedStrategy,
    GeoStrategy,
    HalfAsyncStrategy,
    StrategyFactory,
    SyncStrategy,
    TrainerRuntimeConfig,
)
from refluid.fluid.optimizer import Optimizer
from refluid.fluid.transpiler.distribute_transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
    check_worker_count,
    warn_once,
)
from refluid.fluid.updating import Pairs


class DistributedTranspiler(Fleet):
    """The class of `fleet`. Any rank may save, alone or with others, and it saves whole tables."""

    _mode = Mode.TRANSPILER

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        """Join the job. The index and the count are MPI's, whatever the role maker was given."""
        super().init(role_maker)
        check_worker_count(self.worker_num())
        self._role._current_id, self._role._worker_num = ranks.rank(), ranks.count()

    def stop_worker(self) -> None:
        """Take part in the other ranks' steps until they have no more."""
        ranks.pause()

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> "TranspilerOptimizer":
        """An optimizer whose `minimize` trains on all ranks, and sets `fleet.main_program`."""
        if not isinstance(optimizer, Optimizer):
            raise ValueError(f"distributed_optimizer takes an Optimizer, not {optimizer!r:.60}")
        if self._role_maker is None:
            raise ValueError("call fleet.init(role_maker) first")
        return TranspilerOptimizer(optimizer, strategy)

    def save_inference_model(
        self,
        executor: Executor,
        dirname: str,
        feeded_var_names: Any,
        target_vars: Any,
        main_program: Program | None = None,
        export_for_deployment: bool = True,
    ) -> None:
        """`fluid.io.save_inference_model`. The model runs in one process."""
        program = _checked(executor, main_program or self._origin_program)
        what = feeded_var_names, target_vars, executor, program
        io.save_inference_model(dirname, *what, export_for_deployment=export_for_deployment)

    def save_persistables(
        self, executor: Executor, dirname: str, main_program: Program | None = None
    ) -> None:
        """`fluid.io.save_persistables`."""
        program = _checked(executor, main_program or self.main_program)
        io.save_persistables(executor, dirname, program)


fleet = DistributedTranspiler()


def _checked(executor: Any, program: Any) -> Program:
    if not isinstance(executor, Executor) or not isinstance(program, Program):
        raise TypeError(
            f"fleet saves with an Executor and a Program, once `minimize` has been called; not "
            f"with a {type(executor).__name__} and a {type(program).__name__}"
        )
    return program


class TranspilerOptimizer(DistributedOptimizer):
    """Wraps an optimizer, which then gets the mean of the ranks' gradients."""

    def __init__(self, optimizer: Any, strategy: Any = None) -> None:
        if not isinstance(strategy, DistributeTranspilerConfig | DistributedStrategy | None):
            raise TypeError(
                "the strategy comes from StrategyFactory, or is a DistributeTranspilerConfig, "
                f"not {strategy!r:.60}"
            )
        super().__init__(optimizer, strategy or SyncStrategy())

    def minimize(
        self,
        loss: Any,
        scopes: Any = None,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Any], Pairs]:
        """Train on a loss, on all ranks. Returns what the wrapped optimizer's `minimize` did."""
        if isinstance(loss, list) or isinstance(startup_program, list):
            raise TypeError("minimize takes one loss and one startup program, not lists of them")
        result = self._optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)
        config = self._strategy
        if isinstance(config, DistributedStrategy):
            if any(map(config.get_debug_opt().get, ["dump_fields", "dump_param"])):
                warn_once("refluid does not dump fields or parameters; fetch them instead")
            config = config.get_program_config()
        main, startup = loss.block.program, startup_program or default_startup_program()
        fleet._origin_program = main.clone()
        fleet.main_program, fleet.startup_program = main, startup
        DistributeTranspiler(config).transpile(
            fleet.worker_index(),
            main,
            trainers=fleet.worker_num(),
            sync_mode=config.sync_mode,
            startup_program=startup,
        )
        return result
