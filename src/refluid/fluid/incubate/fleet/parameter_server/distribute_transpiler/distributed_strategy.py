"""How far workers might run ahead of each other. Here every strategy trains synchronously."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from refluid.fluid.compiler import BuildStrategy, ExecutionStrategy
from refluid.fluid.transpiler.distribute_transpiler import (
    DistributedMode,
    DistributeTranspilerConfig,
    ServerRuntimeConfig,
)

__all__ = [
    "AsyncStrategy",
    "DistributedStrategy",
    "GeoStrategy",
    "HalfAsyncStrategy",
    "StrategyFactory",
    "SyncStrategy",
    "TrainerRuntimeConfig",
]
_ALWAYS_USED = "communicator_thread_pool_size", "communicator_send_wait_times"
_ONE_FOR_EACH_THREAD = "communicator_max_merge_var_num", "communicator_send_queue_size"


class TrainerRuntimeConfig:
    """How a worker queued and sent its gradients. No setting has any effect."""

    def __init__(self) -> None:
        threads = os.environ.get("CPU_NUM", "1")
        defaults = {
            **dict.fromkeys(_ONE_FOR_EACH_THREAD, threads),
            **dict.fromkeys(_ALWAYS_USED, "5"),
            "communicator_min_send_grad_num_before_recv": threads,
            "communicator_independent_recv_thread": "1",
            "communicator_is_sgd_optimizer": "1",
            "rpc_deadline": "180000",
            "rpc_retry_times": "3",
        }
        self.mode: int | None = None
        self.runtime_configs = {k: os.environ.get(f"FLAGS_{k}", v) for k, v in defaults.items()}

    def get_communicator_flags(self) -> dict[str, str]:
        """The settings that the mode used, as text."""
        flags = {name: str(value) for name, value in self.runtime_configs.items()}
        if self.mode in (None, DistributedMode.ASYNC):
            return flags
        kept = {name: flags[name] for name in _ALWAYS_USED}
        if self.mode != DistributedMode.GEO:
            kept |= dict.fromkeys(_ONE_FOR_EACH_THREAD, os.environ.get("CPU_NUM", "1"))
        return kept


class DistributedStrategy:
    """Five groups of settings. Each `set_` method takes a whole group, or a dict of changes."""

    _mode: int | None = None
    _implied: ClassVar[dict[str, bool]] = {}  # of the program's settings

    def __init__(self) -> None:
        self._program_config = DistributeTranspilerConfig()
        self._trainer_runtime_config = TrainerRuntimeConfig()
        self._server_runtime_config = ServerRuntimeConfig()
        self._execute_strategy, self._build_strategy = ExecutionStrategy(), BuildStrategy()
        self._execute_strategy.num_threads = int(os.environ.get("CPU_NUM", 1))
        self.debug_opt: Mapping[str, Any] | None = None
        self._apply_mode()

    def get_program_config(self) -> DistributeTranspilerConfig:
        """The transpiler's settings."""
        return self._program_config

    def set_program_config(self, config: Any) -> None:
        """Change them."""
        self._set("_program_config", config)

    def get_trainer_runtime_config(self) -> TrainerRuntimeConfig:
        """A worker's settings."""
        return self._trainer_runtime_config

    def set_trainer_runtime_config(self, config: Any) -> None:
        """Change them."""
        self._set("_trainer_runtime_config", config)

    def get_server_runtime_config(self) -> ServerRuntimeConfig:
        """A server's settings."""
        return self._server_runtime_config

    def set_server_runtime_config(self, config: Any) -> None:
        """Change them."""
        self._set("_server_runtime_config", config)

    def get_execute_strategy(self) -> ExecutionStrategy:
        """What to give `with_data_parallel` as `exec_strategy`."""
        return self._execute_strategy

    def set_execute_strategy(self, config: Any) -> None:
        """Change it."""
        self._set("_execute_strategy", config)

    def get_build_strategy(self) -> BuildStrategy:
        """What to give `with_data_parallel` as `build_strategy`."""
        return self._build_strategy

    def set_build_strategy(self, config: Any) -> None:
        """Change it."""
        self._set("_build_strategy", config)

    def get_debug_opt(self) -> dict[str, Any]:
        """What `set_debug_opt` was given."""
        return dict(self.debug_opt or {})

    def set_debug_opt(self, opt_info: Mapping[str, Any]) -> None:
        """Name fields and parameters to dump. None are, and `minimize` warns of that."""
        self.debug_opt = opt_info

    def _set(self, group: str, config: Any) -> None:
        settings = getattr(self, group)
        kind, table = type(settings), getattr(settings, "runtime_configs", None)
        if isinstance(config, kind):
            setattr(self, group, config)
        elif not isinstance(config, dict):
            raise TypeError(f"give a {kind.__name__} or a dict, not {config!r:.60}")
        elif unknown := config.keys() - set(table or dir(settings)):
            raise ValueError(f"a {kind.__name__} has no settings {sorted(unknown)}")
        elif table:
            table.update(config)
        else:
            for name, value in config.items():
                setattr(settings, name, value)
        self._apply_mode()

    def _apply_mode(self) -> None:
        if self._mode is not None:
            self._trainer_runtime_config.mode, self._build_strategy.async_mode = self._mode, True
            implied = {"sync_mode": False, "runtime_split_send_recv": True} | self._implied
            for name, value in implied.items():
                setattr(self._program_config, name, value)


class SyncStrategy(DistributedStrategy):
    """Each step applies the mean of all workers' gradients."""

    _mode, _implied = DistributedMode.SYNC, {"half_async": True, "completely_not_async": True}


class AsyncStrategy(DistributedStrategy):
    """Asks that no worker wait for another."""

    _mode = DistributedMode.ASYNC


class HalfAsyncStrategy(DistributedStrategy):
    """Asks that only a worker's own threads wait for each other."""

    _mode, _implied = DistributedMode.HALF_ASYNC, {"half_async": True}


class GeoStrategy(DistributedStrategy):
    """Asks that each worker train alone for `update_frequency` steps at a time."""

    _mode, _implied = DistributedMode.GEO, {"geo_sgd_mode": True}

    def __init__(self, update_frequency: int = 100) -> None:
        super().__init__()
        self._program_config.geo_sgd_need_push_nums = update_frequency


class StrategyFactory:
    """Makes each of the strategies."""

    create_sync_strategy = staticmethod(SyncStrategy)
    create_async_strategy = staticmethod(AsyncStrategy)
    create_half_async_strategy = staticmethod(HalfAsyncStrategy)
    create_geo_strategy = staticmethod(GeoStrategy)
