"""The CPU's kernels and passes."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from refluid.backends.cpu.allocator import release_freed_memory, retain_freed_memory
from refluid.backends.cpu.kernels import table
from refluid.backends.cpu.passes.attention import fuse_attention
from refluid.backends.cpu.passes.epilogues import attach_epilogues
from refluid.backends.cpu.passes.layout import keep_channels_last
from refluid.backends.cpu.passes.precision import choose_precision
from refluid.backends.cpu.passes.training import fuse_recurrences_in_training
from refluid.backends.interface import Backend
from refluid.compiler.passes.dead_code import drop_dead_code
from refluid.compiler.passes.grouping import group_pointwise
from refluid.values import Place, Tensor
from refluid.values.device import on_host
from refluid.values.moving import moved


class CpuBackend(Backend):
    name = "cpu"
    kernels = table.KERNELS
    compiles_tapes = True
    passes = (
        fuse_recurrences_in_training,
        keep_channels_last,
        drop_dead_code,
        choose_precision,
        fuse_attention,
        group_pointwise,
        attach_epilogues,
    )

    def running(self, place: Place) -> AbstractContextManager[Any]:
        retain_freed_memory()
        return np.errstate(all="ignore")

    def after_first_run(self) -> None:
        release_freed_memory()

    def adopt(self, tensor: Tensor) -> Tensor:
        return moved(tensor, on_host)


BACKEND = CpuBackend()
