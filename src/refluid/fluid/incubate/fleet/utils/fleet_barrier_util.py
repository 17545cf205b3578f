"""Waiting for the other workers."""

from refluid.distributed import ranks


def check_all_trainers_ready(ready_path: str, epoch: int) -> None:
    """Wait until every rank has got this far. Nothing is written to `ready_path`."""
    ranks.meet("a barrier")
