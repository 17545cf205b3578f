"""`paddle.distributed`: starting the ranks of a job, and where they keep checkpoints."""

from refluid.fluid.incubate.fleet.base import fs_wrapper

__all__ = ["fs_wrapper"]
