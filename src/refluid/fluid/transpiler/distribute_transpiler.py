"""DistributeTranspiler and its settings. Every rank is a worker, and MPI says which."""

import os
import warnings

from refluid.distributed import ranks
from refluid.fluid.framework import Program, default_main_program, default_startup_program
from refluid.fluid.transpiler.collective import GradAllReduce, LocalSGD
from refluid.fluid.transpiler.initial_model import load_at_startup
from refluid.fluid.transpiler.ps_dispatcher import PSDispatcher, RoundRobin
from refluid.fluid.transpiler.workers import make_worker

_COLLECTIVE_MODES = {"grad_allreduce": GradAllReduce, "local_sgd": LocalSGD}


class DistributedMode:
    """How Fluid's workers waited for their servers."""

    SYNC, ASYNC, HALF_ASYNC, GEO = range(4)


class ServerRuntimeConfig:
    """How many threads a server had. No setting has any effect."""

    def __init__(self) -> None:
        for task in ("send", "get", "prefetch"):
            name = f"rpc_{task}_thread_num"
            setattr(self, f"_{name}", int(os.environ.get(f"FLAGS_{name}", 12)))


class DistributeTranspilerConfig:
    """`mode` is "pserver", "nccl2" or "collective". The rest tuned servers, or let workers run
    ahead of each other.
    """

    mode = "pserver"
    collective_mode: str | None = None
    split_method: type[PSDispatcher] | None = None
    slice_var_up = wait_port = _sync_mode = True
    half_async = completely_not_async = geo_sgd_mode = enable_dc_asgd = False
    use_hierarchical_allreduce = print_log = _runtime_split_send_recv = False
    min_block_size, geo_sgd_need_push_nums = 8192, 100
    nccl_comm_num, hierarchical_allreduce_inter_nranks = 1, 0

    def __init__(self) -> None:
        pass

    @property
    def sync_mode(self) -> bool:
        """Whether the servers were to wait for all workers."""
        return self._sync_mode

    @sync_mode.setter
    def sync_mode(self, value: bool) -> None:
        self._set_modes(value, self._runtime_split_send_recv)

    @property
    def runtime_split_send_recv(self) -> bool:
        """Whether gradients were to be sent in the background."""
        return self._runtime_split_send_recv

    @runtime_split_send_recv.setter
    def runtime_split_send_recv(self, value: bool) -> None:
        self._set_modes(self._sync_mode, value)

    def _set_modes(self, sync: bool, split: bool) -> None:
        if sync is None or split is None or (sync and split):
            raise ValueError(
                f"sync_mode would be {sync} and runtime_split_send_recv {split}; both are "
                "True or False, and one must be set to False before the other is set to True"
            )
        self._sync_mode, self._runtime_split_send_recv = sync, split


def warn_once(message: str) -> None:
    """Warn for the whole job, of what every rank has been asked."""
    if ranks.rank() == 0:
        warnings.warn(message, stacklevel=2)


def check_worker_count(given: int) -> None:
    """A script's arguments are the same on every rank, so only MPI can say who is who."""
    if given != ranks.count():
        warn_once(
            f"the script asks for {given} workers, but the job has {ranks.count()}, and only they "
            f"train; start it with `mpiexec -n {given} refluid run SCRIPT`"
        )


class DistributeTranspiler:
    """Makes a program that has an optimizer train on all ranks."""

    def __init__(self, config: DistributeTranspilerConfig | None = None) -> None:
        self.config = config or DistributeTranspilerConfig()
        self.config.split_method = self.config.split_method or RoundRobin

    def transpile(
        self,
        trainer_id: int,
        program: Program | None = None,
        pservers: str = "127.0.0.1:6174",
        trainers: int | str | list[str] = 1,
        sync_mode: bool = True,
        startup_program: Program | None = None,
        current_endpoint: str = "127.0.0.1:6174",
    ) -> None:
        """Rewrite both programs. `trainers` is a count, or in the other modes their endpoints.

        In the mode "nccl2" nothing changes: `BuildStrategy.num_trainers` shares the gradients.
        """
        config = self.config
        self.origin_program = main = program or default_main_program()
        self.startup_program = self.trainer_startup_program = startup = (
            startup_program or default_startup_program()
        )
        ranks.join()
        if config.mode == "nccl2":
            assert isinstance(trainers, str), "in the mode nccl2, trainers is 'IP:PORT,IP:PORT'"
        elif config.mode == "collective":
            kind = _COLLECTIVE_MODES.get(config.collective_mode or "")
            if kind is None or isinstance(trainers, int):
                raise ValueError(
                    f"collective_mode must be one of {list(_COLLECTIVE_MODES)} and trainers their "
                    f"endpoints, not {config.collective_mode!r} and {trainers!r}"
                )
            kind().transpile(startup, main, trainer_id, trainers, current_endpoint, False)
        else:
            check_worker_count(int(trainers))  # type: ignore[arg-type]
            if config.geo_sgd_mode or not (sync_mode or config.completely_not_async):
                warn_once(
                    "refluid trains synchronously, though the strategy asks otherwise: each step "
                    "applies the mean of the workers' gradients"
                )
            self.trainer_id, self.trainer_num = ranks.rank(), ranks.count()
            self.pserver_endpoints, self.sync_mode = pservers.split(","), sync_mode
            main._is_distributed, main._is_chief = True, ranks.rank() == 0
            load_at_startup(main, startup)
            if ranks.count() > 1:
                make_worker(main, startup)

    def get_trainer_program(self, wait_port: bool = True) -> Program:
        """The program that was transpiled."""
        return self.origin_program

    def get_pserver_program(self, endpoint: str) -> Program:
        """A program that, if it is run, says to start only workers."""
        program = Program()
        program.global_block().append_op("c_refuse_to_serve")
        return program

    def get_startup_program(
        self,
        endpoint: str,
        pserver_program: Program | None = None,
        startup_program: Program | None = None,
    ) -> Program:
        """An empty program: a server has nothing to hold."""
        return Program()

    def get_pserver_programs(self, endpoint: str) -> tuple[Program, Program]:
        """Both of those."""
        return self.get_pserver_program(endpoint), self.get_startup_program(endpoint)
