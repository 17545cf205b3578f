"""The processes of an MPI job: who they are, how they meet, and how they end together.

A process that no launcher started is a job of one rank, and never imports mpi4py.

A rank that waits for the others also serves them: it takes part in whatever they have come for, if
that is one of the `services`. So the ranks together stand in for parameter servers.
"""

import atexit
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any

from refluid.distributed.cores import allowed_cores, share_cores

# Where Open MPI, MPICH and its kin, and Slurm's PMIx leave the rank, the count and the local rank.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
DEVICE_VARIABLE = "FLAGS_selected_gpus"
_FIRST_PORT = 6170  # Fluid's. Scripts count and print the endpoints, but nothing listens on them
_NAP_SECONDS = 2e-5
_ENDING, _PAUSE = "the end of its program", "a pause"
_SERVER_IP, _SERVER_PORT = "127.0.0.1", "6174"
# What scripts for parameter servers read, even on a worker. Nothing listens on this name either.
_WORKER_DEFAULTS = {
    **dict.fromkeys(["TRAINING_ROLE", "PADDLE_TRAINING_ROLE"], "TRAINER"),
    **dict.fromkeys(["POD_IP", "PADDLE_PSERVERS", "PADDLE_PSERVER_IPS"], _SERVER_IP),
    **dict.fromkeys(["PADDLE_PORT", "PADDLE_PSERVER_PORT"], _SERVER_PORT),
    "PADDLE_PSERVERS_IP_PORT_LIST": f"{_SERVER_IP}:{_SERVER_PORT}",
    "PADDLE_PSERVER_ENDPOINTS": f"{_SERVER_IP}:{_SERVER_PORT}",
}


class Turn(IntEnum):
    """The order in which services are given. Reads come first, so no step falls between two."""

    READ, STEP, PAUSE = range(3)


services: dict[str, tuple[Turn, Callable[[list[Any]], object]]] = {
    _PAUSE: (Turn.PAUSE, lambda notes: None)
}
"""By purpose, how a rank that has come for something else takes part, given the others' notes."""

_launched = False
_world: Any = None
_joined_pid = 0  # a forked child is no rank


def rank() -> int:
    """Which rank this process is."""
    return int(os.environ.get("PADDLE_TRAINER_ID", 0))


def count() -> int:
    """How many ranks the job has."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM", 1))


def announce() -> None:
    """If a launcher started this process, set the variables in which Fluid's scripts look."""
    global _launched
    for names in _LAUNCHERS:
        index, total, local = map(os.environ.get, names)
        if index and total and not _launched:
            if int(total) > 1:  # one rank needs no MPI
                _launched = True
                atexit.register(_leave_unjoined)
            endpoints = [f"127.0.0.1:{_FIRST_PORT + each}" for each in range(int(total))]
            os.environ.update(
                PADDLE_TRAINER_ID=index,
                PADDLE_TRAINERS_NUM=total,
                PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
                PADDLE_CURRENT_ENDPOINT=endpoints[int(index)],
            )
            for name, value in (_WORKER_DEFAULTS | {"PADDLE_TRAINERS": total}).items():
                os.environ.setdefault(name, value)
            os.environ.setdefault(DEVICE_VARIABLE, local or os.getenv("SLURM_LOCALID", "0"))


def join() -> None:
    """Connect to the other ranks, if there are any and that is still to be done."""
    global _world, _joined_pid
    announce()
    if not _launched or _world is not None:
        return
    try:
        import mpi4py

        mpi4py.rc.finalize = False  # it would wait for ever for ranks that wait for this one
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        raise ImportError(
            f'a job of {count()} ranks needs MPI: pip install "refluid[mpi]", and also '
            f"pip install mpich if this machine has no MPI of its own ({error!s:.80})"
        ) from None
    if MPI.COMM_WORLD.size != count():
        raise RuntimeError(
            f"{count()} ranks were started, but MPI sees {MPI.COMM_WORLD.size}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    _world, _joined_pid = MPI.COMM_WORLD.Dup(), os.getpid()  # apart from the script's own messages
    atexit.register(_leave, MPI)
    for name, *_ in _LAUNCHERS:
        os.environ.pop(name, None)  # or a child process would take itself for this rank

    mine = allowed_cores()
    neighbours = _world.Split_type(MPI.COMM_TYPE_SHARED).allgather(mine)
    share_cores(sum(not mine.isdisjoint(theirs) for theirs in neighbours))


def world() -> Any:
    """The job's mpi4py communicator. Call `meet` before sending anything through it."""
    join()
    if _world is None or os.getpid() != _joined_pid:
        raise RuntimeError(
            f"PADDLE_TRAINERS_NUM is {count()}, but this process is not a rank of an MPI job; "
            f"start the script with `mpiexec -n {count()} refluid run SCRIPT`"
        )
    return _world


def meet(purpose: str, note: Any = None) -> list[Any]:
    """Wait for every rank, check that all came for the same purpose, and return their notes.

    Ranks that are out of step would otherwise hang, or add up arrays that do not belong together.
    Only some need come for a service: the notes of the others are None.
    """
    if count() == 1:
        return [note]
    while True:
        arrival = world().Ibarrier()
        while not arrival.Test():  # MPI's own wait spins, on a core that a slower rank may need
            time.sleep(_NAP_SECONDS)
        purposes, notes = zip(*_world.allgather((purpose, note)))
        if not (requests := [each for each in purposes if each in services]):
            break
        first = min(requests, key=lambda request: services[request][0])
        theirs = [note if each == first else None for each, note in zip(purposes, notes)]
        if first == purpose:
            return theirs
        services[first][1](theirs)
    for other, reached in enumerate(purposes):
        if reached != purpose:
            raise RuntimeError(
                f"rank {rank()} has reached {purpose:.200}, but rank {other} has reached "
                f"{reached:.200}. All ranks must take the same steps: give each as many batches"
            )
    return list(notes)


def pause() -> None:
    """Serve the other ranks until none of them asks for anything."""
    meet(_PAUSE)


def abort(status: object) -> None:
    """End every rank at once if `status`, as `sys.exit` takes it, is a failure."""
    if status not in (None, 0) and os.getpid() == _joined_pid:
        with suppress(OSError, ValueError):  # the job must end even if its output is closed
            sys.stdout.flush()
            reason = f"status {status}" if isinstance(status, int) else status
            print(f"refluid: rank {_world.rank} failed: {reason}", file=sys.stderr, flush=True)
        time.sleep(0.1)  # for the launcher to pass on what was printed
        _world.Abort(status % 256 or 1 if isinstance(status, int) else 1)


def _leave_unjoined() -> None:
    """MPICH ends the ranks that wait for this one to join only if it dies of a signal."""
    if _world is None and hasattr(sys, "last_value"):
        sys.stdout.flush()
        signal.raise_signal(signal.SIGTERM)


def _leave(mpi: Any) -> None:
    if os.getpid() != _joined_pid or mpi.Is_finalized():
        return
    abort(getattr(sys, "last_value", None))  # an exception that nothing caught
    try:
        meet(_ENDING)
    except RuntimeError as error:
        abort(error)
    mpi.Finalize()
