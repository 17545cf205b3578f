"""Where an operator's own NumPy code runs: on the device, unless it is declared here not to."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from refluid.backends.cuda import faults
from refluid.backends.cuda.array import DeviceArray, host_work, mirrored, on_device
from refluid.compiler.graph import loop
from refluid.ops import Op
from refluid.ops.custom import is_built_in
from refluid.values.device import on_host
from refluid.values.moving import moved

_FAMILIES = """
    control gradients losses math nn optimizers paddle2 random recurrent sequence tagging tensor
"""
DEVICE_PACKAGES = (
    "refluid.backends.cuda",
    "refluid.compiler",
    "refluid.runtime",
    *(f"refluid.ops.{f}" for f in _FAMILIES.split()),
)
"""Whose operators are tested on the device's arrays."""

ON_THE_HOST = {
    "beam_search_decode": "it follows each hypothesis back in Python",
    "edit_distance": "it needs a running minimum, which CuPy lacks",
    "pyramid_hash": "it reads its filters byte by byte",
    "tdm_sampler": "it draws from Fluid's generator, node by node",
}


def why_on_host(op: Op) -> str:
    """Empty if the operator runs on the device."""
    if op.effects and not isinstance(op, loop):
        return "it reaches outside the program"
    if reason := ON_THE_HOST.get((op.backward_for or op).type):
        return reason
    if type(op).run.__module__.startswith(DEVICE_PACKAGES) or getattr(op, "device_arrays", False):
        return ""
    return "its code is not declared to take a device's arrays"


@cache
def placed(run: Callable[..., Any], why_on_host: str, optimize: bool) -> Callable[..., Any]:
    """An operator's `run`, which now takes and gives arrays on the device."""
    upload = mirrored if optimize else on_device

    @wraps(run)
    def there(op: Op, *arguments: Any) -> Any:
        if op.updates:
            faults.raise_if_any()  # or a bad batch would be learnt from
            moved(arguments, _forget_host)
        if not isinstance(op, loop) and (op.random or not is_built_in(op)):
            host_work.latest = f"the Python code of {op.type}"
        return moved(run(op, *arguments), upload, entries=False)

    @wraps(run)
    def through_host(op: Op, *arguments: Any) -> Any:
        faults.raise_if_any()
        results = moved(run(op, *moved(arguments, on_host)), on_device)
        host_work.latest = f"{op.type}, on the host"
        return results

    through_host.remark = f"on the host, as {why_on_host}"  # type: ignore[attr-defined]
    return through_host if why_on_host else there


def _forget_host(data: Any) -> Any:
    if isinstance(data, DeviceArray):
        data.forget_host()
    return data
