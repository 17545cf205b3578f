"""Which worker a process is. Fluid found that out in many ways; here every role maker asks MPI."""

import os
import socket
from typing import Any

import numpy as np

from refluid.distributed import ranks
from refluid.ops.collective import exchange
from refluid.ops.collective.workers import NO_SERVERS

__all__ = [
    "GeneralRoleMaker",
    "MPISymetricRoleMaker",
    "PaddleCloudRoleMaker",
    "Role",
    "RoleMakerBase",
    "UserDefinedCollectiveRoleMaker",
    "UserDefinedRoleMaker",
]


class Role:
    """What a process of a job does."""

    WORKER, SERVER = 1, 2


class MockBarrier:
    """The exchanges of a job that has one process."""

    def barrier(self) -> None:
        """Returns at once."""

    barrier_all = barrier

    def all_reduce(self, obj: Any) -> Any:
        """The value itself."""
        return obj

    def all_gather(self, obj: Any) -> list[Any]:
        """A list of the one value."""
        return [obj]


class RoleMakerBase:
    """A worker for each rank of the job, and no servers."""

    def __init__(self) -> None:
        self._role, self._current_id, self._worker_num = Role.WORKER, ranks.rank(), ranks.count()
        endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "127.0.0.1:6170")
        self._worker_endpoints = endpoints.split(",")
        self._server_endpoints: list[str] = []

    def generate_role(self) -> None:
        """Connect to the other ranks, if there are any."""
        if self.is_server():
            raise NotImplementedError(NO_SERVERS)
        ranks.join()

    def is_worker(self) -> bool:
        """Whether this process trains."""
        return self._role == Role.WORKER

    def is_server(self) -> bool:
        """Whether this process was told to serve parameters."""
        return self._role == Role.SERVER

    def is_first_worker(self) -> bool:
        """Whether this is worker 0."""
        return self.is_worker() and self.worker_index() == 0

    def worker_index(self) -> int:
        """This process's rank."""
        return self._current_id

    server_index = worker_index

    def worker_num(self) -> int:
        """How many workers there are."""
        return self._worker_num

    def server_num(self) -> int:
        """How many servers were named."""
        return len(self._server_endpoints)

    def get_trainer_endpoints(self) -> list[str]:
        """A name for each worker."""
        return self._worker_endpoints

    def get_pserver_endpoints(self) -> list[str]:
        """The servers that were named."""
        return self._server_endpoints

    def get_local_endpoint(self) -> str:
        """This worker's name."""
        return self._worker_endpoints[self.worker_index()]

    def to_string(self) -> str:
        """The role, the index and the endpoints."""
        return (
            f"role: {self._role}, current_id: {self._current_id}, worker_endpoints: "
            f"{self._worker_endpoints}, server_endpoints: {self._server_endpoints}"
        )

    def all_gather(self, input: Any) -> list[Any]:
        """Every worker's `input`, which may be anything that can be pickled."""
        return ranks.meet("all_gather", input)

    def all_reduce_worker(self, input: Any, output: Any, mode: str = "sum") -> None:
        """Fill `output`, an array or a list, with the workers' `input` combined by `mode`."""
        if mode not in exchange.REDUCTIONS:
            raise ValueError(f"mode is {mode!r}, but must be one of {exchange.REDUCTIONS}")
        total = exchange.all_reduce(np.asarray(input), mode)
        output[: len(total)] = total if isinstance(output, np.ndarray) else total.tolist()

    def barrier_worker(self) -> None:
        """Wait until every worker has got this far."""
        ranks.meet("a barrier")

    _all_gather = _worker_gather = all_gather
    _all_reduce = all_reduce_worker
    barrier_all = _barrier_all = _barrier_worker = barrier_worker


class PaddleCloudRoleMaker(RoleMakerBase):
    """The role that the launcher gave this process."""

    def __init__(self, is_collective: bool = False) -> None:
        super().__init__()
        if not is_collective:
            servers = os.environ.get("PADDLE_PSERVERS_IP_PORT_LIST", "")
            self._server_endpoints = servers.split(",") if servers else []
            if os.environ.get("TRAINING_ROLE") == "PSERVER":
                self._role = Role.SERVER


class GeneralRoleMaker(PaddleCloudRoleMaker):
    """The same. Its options told workers how to find each other, which MPI sees to."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__()


class MPIRoleMaker(RoleMakerBase):
    """The same again, with the machine's address."""

    def get_local_ip(self) -> str:
        """The address that this machine's name stands for."""
        return socket.gethostbyname(socket.gethostname())


class MPISymetricRoleMaker(MPIRoleMaker):
    """Made every second rank a parameter server. Here all of them are workers."""


class UserDefinedRoleMaker(RoleMakerBase):
    """A role in a job with parameter servers, spelt out."""

    def __init__(
        self,
        current_id: int = 0,
        role: int = Role.WORKER,
        worker_num: int = 0,
        server_endpoints: list[str] | None = None,
    ) -> None:
        super().__init__()
        self._server_endpoints = _endpoints("server_endpoints", server_endpoints)
        if role not in (Role.WORKER, Role.SERVER):
            raise TypeError(f"role is {role!r}, but must be Role.WORKER or Role.SERVER")
        peers = worker_num if role == Role.WORKER else self.server_num()
        self._role, self._current_id, self._worker_num = role, _index(current_id, peers), worker_num


class UserDefinedCollectiveRoleMaker(RoleMakerBase):
    """A worker's index and the list of workers, spelt out. The job must have as many ranks."""

    def __init__(self, current_id: int = 0, worker_endpoints: list[str] | None = None) -> None:
        super().__init__()
        self._worker_endpoints = _endpoints("worker_endpoints", worker_endpoints)
        self._worker_num = len(self._worker_endpoints)
        self._current_id = _index(current_id, self._worker_num)


def _endpoints(name: str, given: Any) -> list[str]:
    if not isinstance(given, list) or not all(isinstance(each, str) for each in given):
        raise TypeError(f"{name} must be a list of strings, not {given!r:.60}")
    if not 0 < len(given) == len(set(given)):
        raise ValueError(f"{name} is {given!r:.200}, but must name one or more, each once")
    return given


def _index(current_id: Any, count: Any) -> int:
    if not isinstance(current_id, int) or not isinstance(count, int):
        raise TypeError(f"current_id and the count are ints, not {current_id!r} and {count!r}")
    if not 0 <= current_id < count:
        raise ValueError(f"current_id is {current_id}, but there are {count} with that role")
    return current_id
