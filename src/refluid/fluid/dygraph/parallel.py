"""Training a layer on every rank of a job, each with its share of a batch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from refluid.distributed import ranks
from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.framework import in_dygraph_mode
from refluid.ops.collective import exchange
from refluid.ops.gradients import ABSENT

__all__ = ["DataParallel", "ParallelEnv", "prepare_context"]


class ParallelEnv:
    """Where this process stands in its job. `local_rank` counts over all machines, as in Fluid."""

    @property
    def nranks(self) -> int:
        return ranks.count()

    @property
    def local_rank(self) -> int:
        return ranks.rank()

    @property
    def dev_id(self) -> int:
        """Which of this machine's GPUs is meant for this rank."""
        return int(os.environ.get(ranks.DEVICE_VARIABLE, "0").partition(",")[0])

    @property
    def trainer_endpoints(self) -> list[str]:
        return os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")

    @property
    def current_endpoint(self) -> str:
        return os.environ.get("PADDLE_CURRENT_ENDPOINT", "")


Env = ParallelEnv


@dataclass
class ParallelStrategy:
    """The job that a DataParallel takes part in."""

    nranks: int = 1
    local_rank: int = 0
    trainer_endpoints: list[str] = field(default_factory=list)
    current_endpoint: str = ""


def prepare_context(strategy: ParallelStrategy | None = None) -> ParallelStrategy:
    """Connect to the other ranks, and return what DataParallel needs to know of them."""
    env = ParallelEnv()
    strategy = strategy or ParallelStrategy(
        env.nranks, env.local_rank, env.trainer_endpoints, env.current_endpoint
    )
    if strategy.nranks > 1:
        assert in_dygraph_mode(), "call prepare_context inside fluid.dygraph.guard()"
        exchange.need_ranks(strategy.nranks)
        ranks.world()
    return strategy


class DataParallel(Layer):
    """A layer whose parameters are rank 0's to begin with, and stay equal on all ranks.

    A step is `scale_loss(loss).backward()`, `apply_collective_grads()`, and then the optimizer.
    """

    def __init__(self, layers: Layer, strategy: ParallelStrategy | None) -> None:
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self._strategy = layers, strategy or ParallelStrategy()
        self._copied: set[str] = set()
        self._copy_new_parameters()

    def _build_once(self, *inputs: Any, **kwargs: Any) -> None:
        self._copied.clear()  # rank 0 may have loaded others since
        self._copy_new_parameters()

    def _copy_new_parameters(self) -> None:
        for parameter in self._layers.parameters() if self._strategy.nranks > 1 else ():
            if parameter.name not in self._copied:
                parameter.set_value(exchange.broadcast(parameter.numpy()))
                self._copied.add(parameter.name)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What the wrapped layer computes."""
        return self._layers(*inputs, **kwargs)

    def scale_loss(self, loss: Any) -> Any:
        """The loss over the number of ranks, so that their gradients add up to the average."""
        return loss / self._strategy.nranks if self._strategy.nranks > 1 else loss

    def apply_collective_grads(self) -> None:
        """Replace each gradient by its sum over the ranks. Some of them may have had none."""
        if self._strategy.nranks == 1:
            return
        exchange.need_ranks(self._strategy.nranks)
        self._copy_new_parameters()  # a layer may make its parameters at its first call
        trained = [parameter for parameter in self._layers.parameters() if parameter.trainable]
        own = [ABSENT if p._grad is None else p._grad.tensor for p in trained]
        for parameter, total in zip(trained, exchange.sum_gradients(own)):
            if total is not ABSENT:
                parameter._set_gradient(total)

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Any]:
        """The wrapped layer's state, under the keys that it has when it is not wrapped."""
        return self._layers.state_dict(destination, include_sublayers, structured_name_prefix)

    def set_dict(
        self,
        stat_dict: Mapping[str, Any],
        include_sublayers: bool = True,
        use_structured_name: bool = True,
    ) -> None:
        """Set the wrapped layer's parameters, on this rank."""
        self._layers.set_dict(stat_dict, include_sublayers, use_structured_name)

    load_dict = set_dict
