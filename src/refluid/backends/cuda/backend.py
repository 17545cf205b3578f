"""The CUDA back end: the same plans and operators, on arrays that stay on the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import numpy as np

from refluid.backends.cuda import faults
from refluid.backends.cuda.array import DeviceArray, mirrored, on_device
from refluid.backends.cuda.graphs import Replayer, drop_graphs
from refluid.backends.cuda.kernels import table
from refluid.backends.cuda.offsets import recent_offsets
from refluid.backends.cuda.passes import expose_pointwise, join_updates, mark_fresh_statistics
from refluid.backends.cuda.reference import placed, why_on_host
from refluid.backends.cuda.scopes import DeviceScope
from refluid.backends.interface import Backend
from refluid.compiler.passes.grouping import group_pointwise
from refluid.compiler.pipeline import optimizing
from refluid.ops import Op
from refluid.values import Place, Scope, Tensor
from refluid.values.device import cupy, on_host
from refluid.values.moving import moved


class CudaBackend(Backend):
    name = "cuda"
    kernels = table.KERNELS
    passes = expose_pointwise, mark_fresh_statistics, join_updates, group_pointwise
    array_type = DeviceArray

    def reference(self, op: Op) -> Callable[..., Any]:
        return MethodType(placed(type(op).run, why_on_host(op), optimizing()), op)

    @contextmanager
    def running(self, place: Place) -> Iterator[None]:
        with super().running(place), cupy().cuda.Device(place.gpu_device_id()):
            try:
                yield
            except Exception as error:
                if isinstance(error, MemoryError) or isinstance(error.__context__, MemoryError):
                    drop_graphs()
                faults.raise_if_any()  # it came first, and must not be left for the next run
                raise

    def view_of(self, scope: Scope) -> Any:
        return DeviceScope(scope)

    def adopt(self, tensor: Tensor) -> Tensor:
        data = tensor.data
        is_ids = type(data) is np.ndarray and data.dtype.kind == "i" and tensor.cache is None
        if is_ids and optimizing():  # so that the host can check them at once
            return Tensor(mirrored(data.copy()), tensor.spec)
        return moved(tensor, on_device, entries=False)

    def upload(self, tensors: list[Tensor]) -> list[Tensor]:
        recent_offsets().clear()
        return moved(tensors, mirrored if optimizing() else on_device)

    def download(self, tensors: list[Tensor | None]) -> list[Tensor | None]:
        faults.raise_if_any()
        return moved(tensors, on_host)

    def for_whole_runs(self, function: Callable[..., Any], stored_count: int) -> Callable[..., Any]:
        return Replayer(function, stored_count)

    def may_share_memory(self, a: Any, b: Any) -> bool:
        if not (isinstance(a, DeviceArray) and isinstance(b, DeviceArray)):
            return True
        return cupy().may_share_memory(a.raw, b.raw)


BACKEND = CudaBackend()
