"""Fluid's program rewriters. Their settings exist, so that a script can choose to run locally."""

from dataclasses import dataclass
from typing import Any

from refluid.fluid.memory import memory_optimize, release_memory
from refluid.fluid.placeholders import NO_SERVERS, placeholder

__all__ = [
    "DistributeTranspiler",
    "DistributeTranspilerConfig",
    "HashName",
    "RoundRobin",
    "memory_optimize",
    "release_memory",
]
__path__: list[str] = []  # a package in Fluid

DistributeTranspiler = placeholder(__name__, "DistributeTranspiler", NO_SERVERS)
HashName = placeholder(__name__, "HashName", NO_SERVERS)
PSDispatcher = placeholder(__name__, "PSDispatcher", NO_SERVERS)
RoundRobin = placeholder(__name__, "RoundRobin", NO_SERVERS)
ServerRuntimeConfig = placeholder(__name__, "ServerRuntimeConfig", NO_SERVERS)


class DistributedMode:
    """How trainers wait for parameter servers."""

    SYNC, ASYNC, HALF_ASYNC, GEO = range(4)


@dataclass(eq=False)
class DistributeTranspilerConfig:
    """Settings for a DistributeTranspiler, which refluid lacks."""

    mode: str = "pserver"
    sync_mode: bool = True
    half_async: bool = False
    completely_not_async: bool = False
    runtime_split_send_recv: bool = False
    geo_sgd_mode: bool = False
    geo_sgd_need_push_nums: int = 100
    enable_dc_asgd: bool = False
    slice_var_up: bool = True
    split_method: Any = None
    min_block_size: int = 8192
    collective_mode: str | None = None
    nccl_comm_num: int = 1
    use_hierarchical_allreduce: bool = False
    hierarchical_allreduce_inter_nranks: int = 0
    print_log: bool = False
    wait_port: bool = True
