"""The CUDA back end: the same plans and operators, on arrays that stay on the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from refluid.backends.cuda.array import DeviceArray, on_device
from refluid.backends.cuda.kernels import table
from refluid.backends.cuda.reference import placed, why_on_host
from refluid.backends.cuda.scopes import DeviceScope
from refluid.backends.interface import Backend
from refluid.compiler.passes.grouping import group_pointwise
from refluid.ops import Op
from refluid.values import Place, Scope, Tensor
from refluid.values.device import cupy, on_host
from refluid.values.moving import moved


class CudaBackend(Backend):
    name = "cuda"
    kernels = table.KERNELS
    passes = (group_pointwise,)
    array_type = DeviceArray

    def reference(self, op: Op) -> Callable[..., Any]:
        return MethodType(placed(type(op).run, why_on_host(op)), op)

    @contextmanager
    def running(self, place: Place) -> Iterator[None]:
        with super().running(place), cupy().cuda.Device(place.gpu_device_id()):
            yield

    def view_of(self, scope: Scope) -> Any:
        return DeviceScope(scope)

    def adopt(self, tensor: Tensor) -> Tensor:
        return moved(tensor, on_device, entries=False)

    def upload(self, tensors: list[Tensor]) -> list[Tensor]:
        return moved(tensors, on_device)

    def download(self, tensors: list[Tensor | None]) -> list[Tensor | None]:
        return moved(tensors, on_host)

    def may_share_memory(self, a: Any, b: Any) -> bool:
        return True  # asking would cost more than the copy


BACKEND = CudaBackend()
