"""The earlier form of `CompiledProgram.with_data_parallel`."""

import copy
from typing import Any

from refluid.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from refluid.fluid.executor import Executor, global_scope
from refluid.fluid.framework import Program, cpu_places, cuda_places, default_main_program
from refluid.values import Scope

__all__ = ["ParallelExecutor"]


class ParallelExecutor:
    """Runs one program on CPU_NUM places, each with its share of a batch."""

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: "ParallelExecutor | None" = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        self._places: list[Any] = [*(cuda_places() if use_cuda else cpu_places())]
        scope = share_vars_from._scope if share_vars_from else scope
        self._scope: Scope = scope or global_scope()
        self._exe = Executor(self._places[0])
        strategy = copy.copy(build_strategy or BuildStrategy())
        if num_trainers != 1:
            strategy.num_trainers, strategy.trainer_id = num_trainers, trainer_id
        shared = share_vars_from._compiled_program if share_vars_from else None
        self._compiled_program: CompiledProgram = CompiledProgram(
            main_program or default_main_program()
        ).with_data_parallel(loss_name, strategy, exec_strategy, shared, self._places)

    def run(
        self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True
    ) -> list[Any]:
        """Run once, and return each fetch with the places' values end to end."""
        feed = feed_dict if feed is None else feed
        return self._exe.run(
            self._compiled_program, feed, fetch_list, scope=self._scope, return_numpy=return_numpy
        )

    @property
    def device_count(self) -> int:
        """How many places there are."""
        return len(self._places)

    def drop_local_exe_scopes(self) -> None:
        """Does nothing: a run frees its own values."""
