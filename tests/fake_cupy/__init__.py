"""A stand-in for CuPy 14 that needs no GPU. `MODULES` is what to put in `sys.modules`."""

from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

from fake_cupy import arrays, device, kernels, libraries
from fake_cupy.device import counts

CUPY = ModuleType("cupy")
CUPY.ndarray, CUPY.asarray, CUPY.RawModule = arrays.ndarray, arrays.asarray, kernels.RawModule
CUPY.cuda = SimpleNamespace(
    Device=nullcontext,
    MemoryPool=device.MemoryPool,
    Stream=device.Stream,
    get_current_stream=device.get_current_stream,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1, getDevice=lambda: 0, memGetInfo=lambda: (1 << 33, 1 << 33)
    ),
    using_allocator=device.using_allocator,
)
CUPY.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=lambda: None)
arrays.add_functions(CUPY)

MODULES = {
    "cupy": CUPY,
    "cupyx": SimpleNamespace(empty_pinned=device.empty_pinned),
    "nvmath.bindings.cublas": libraries.CUBLAS,
    "cudnn": libraries.CUDNN,
}

__all__ = ["CUPY", "MODULES", "counts"]
