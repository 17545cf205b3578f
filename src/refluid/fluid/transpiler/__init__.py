"""Rewriting a program so that it trains on all the ranks of a job."""

from refluid.fluid.memory import memory_optimize, release_memory
from refluid.fluid.transpiler import collective, geo_sgd_transpiler
from refluid.fluid.transpiler.distribute_transpiler import (
    DistributedMode,
    DistributeTranspiler,
    DistributeTranspilerConfig,
    ServerRuntimeConfig,
)
from refluid.fluid.transpiler.ps_dispatcher import HashName, PSDispatcher, RoundRobin

__all__ = [
    "DistributeTranspiler",
    "DistributeTranspilerConfig",
    "HashName",
    "RoundRobin",
    "memory_optimize",
    "release_memory",
]
