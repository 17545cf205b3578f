"""What the two kinds of `fleet` share."""

from collections.abc import Iterable
from typing import Any

from refluid.fluid.framework import Program
from refluid.fluid.incubate.fleet.base.mode import Mode
from refluid.fluid.incubate.fleet.base.role_maker import RoleMakerBase
from refluid.fluid.updating import Pairs
from refluid.ops.collective.workers import NO_SERVERS

__all__ = ["DistributedOptimizer", "Fleet", "Mode"]


def share_of(files: list[Any], index: int, count: int) -> list[Any]:
    """One of `count` shares of a list. The first shares get one more if it does not divide."""
    if not isinstance(files, list):
        raise TypeError(f"files must be a list, not a {type(files).__name__}")
    each, spare = divmod(len(files), count)
    start = index * each + min(index, spare)
    return files[start : start + each + (index < spare)]


class Fleet:
    """Who this rank is, and the programs that it is to run."""

    def __init__(self) -> None:
        self._role_maker: Any = None
        self.main_program: Any = None
        self.startup_program: Program | None = None
        self._origin_program: Program | None = None  # without the exchange

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        """Join the job. Call it before anything else."""
        if not isinstance(role_maker, RoleMakerBase | None):
            raise TypeError(f"fleet.init takes a role maker, not {role_maker!r:.60}")
        self._role_maker = role_maker or RoleMakerBase()
        self._role_maker.generate_role()

    @property
    def _role(self) -> RoleMakerBase:
        if self._role_maker is None:
            raise RuntimeError("call fleet.init(role_maker) first")
        return self._role_maker

    def is_worker(self) -> bool:
        """True: every rank trains."""
        return self._role.is_worker()

    def is_server(self) -> bool:
        """False: no rank serves parameters."""
        return self._role.is_server()

    def is_first_worker(self) -> bool:
        """Whether this is rank 0."""
        return self._role.is_first_worker()

    def worker_index(self) -> int:
        """This process's rank."""
        return self._role.worker_index()

    def worker_num(self) -> int:
        """How many ranks there are."""
        return self._role.worker_num()

    def worker_endpoints(self, to_string: bool = False) -> Any:
        """A name for each rank, as a list or with commas between."""
        endpoints = self._role.get_trainer_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def server_index(self) -> int:
        """The index that the role maker was given."""
        return self._role.server_index()

    def server_num(self) -> int:
        """How many servers the role maker was given."""
        return self._role.server_num()

    def server_endpoints(self, to_string: bool = False) -> Any:
        """The servers that the role maker was given, as a list or with commas between."""
        endpoints = self._role.get_pserver_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def split_files(self, files: list[Any]) -> list[Any]:
        """This rank's share of a list."""
        return share_of(files, self.worker_index(), self.worker_num())

    def all_reduce_worker(self, input: Any, output: Any) -> None:
        """Fill `output` with the sum of the ranks' `input`."""
        self._role.all_reduce_worker(input, output)

    def barrier_worker(self) -> None:
        """Wait until every rank has got this far."""
        self._role.barrier_worker()

    def init_worker(self) -> None:
        """Does nothing: a worker has no server to greet."""

    def stop_worker(self) -> None:
        """Does nothing, unless a subclass has something to wait for."""

    def run_worker(self, main_programs: Any = None, scopes: Any = None) -> None:
        """Does nothing: run `fleet.main_program` with an Executor."""

    def init_server(self, model_dir: str | None = None) -> None:
        """An error."""
        raise NotImplementedError(NO_SERVERS)

    def run_server(self) -> None:
        """An error."""
        raise NotImplementedError(NO_SERVERS)


class DistributedOptimizer:
    """Wraps an optimizer. A subclass defines `minimize`."""

    def __init__(self, optimizer: Any, strategy: Any = None) -> None:
        if not hasattr(optimizer, "minimize"):
            raise TypeError(f"distributed_optimizer takes an optimizer, not {optimizer!r:.60}")
        self._optimizer, self._strategy = optimizer, strategy

    def backward(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """The wrapped optimizer's."""
        chosen = parameter_list, no_grad_set, callbacks
        return self._optimizer.backward(loss, startup_program, *chosen)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """The wrapped optimizer's."""
        return self._optimizer.apply_gradients(params_grads)
