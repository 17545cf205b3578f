"""Tuned kernels: faster stand-ins for an operator's `run`, for the inputs that they cover."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from refluid.ops.definition import Op, arguments, per_operator

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


@dataclass(frozen=True)
class Tuned:
    kernel: Callable[..., Any]
    when: Callable[..., bool] | None
    dtype: np.dtype


TUNED: dict[str, list[Tuned]] = {}


def tuned_kernel(
    op_type: str, when: Callable[..., bool] | None = None, dtype: str = "float32"
) -> Callable[[Kernel], Kernel]:
    """Register a kernel that is written like `run` and gives the same results.

    It is used if every float input has this dtype and `when`, written like `infer`, agrees.
    """

    def register(kernel: Kernel) -> Kernel:
        TUNED.setdefault(op_type, []).append(Tuned(kernel, when, np.dtype(dtype)))
        slots_with_data_read.cache_clear()  # type: ignore[attr-defined]
        return kernel

    return register


Staged = Callable[[Any], Any]
STAGES: dict[Callable[..., Any], Callable[..., Staged | None]] = {}
VARYING: Any = object()


def stage_of(kernel: Callable[..., Any]) -> Callable[[Kernel], Kernel]:
    """Register the part of a kernel that need not be repeated for each small request.

    It takes the kernel's arguments, of which one array is VARYING and the rest will stay as they
    are. It returns the kernel as a function of that array alone, or None.
    """
    return lambda stage: STAGES.setdefault(kernel, stage)  # type: ignore[return-value]


def optimizing() -> bool:
    """False under REFLUID_OPTIMIZE=0: no passes, no tuned kernels."""
    return os.environ.get("REFLUID_OPTIMIZE") != "0"


def _candidates(op: type[Op]) -> list[Tuned]:
    # `mul_grad` and its like are their operator's backward kernel under Fluid's name.
    return TUNED.get(f"{op.backward_for.type}_backward" if op.backward_for else op.type, [])


def tuned_for(op: Op, dtypes: Iterable[np.dtype]) -> list[Tuned]:
    """The tuned kernels that take inputs of these dtypes, in the order in which to try them."""
    floats = {dtype for dtype in dtypes if dtype.kind == "f"}
    return [candidate for candidate in _candidates(type(op)) if floats <= {candidate.dtype}]


@per_operator
def slots_with_data_read(op: type[Op]) -> frozenset[str]:
    """The inputs whose buffers must be alive when the operator runs, whichever kernel it uses."""
    kernels = [op.run, *(candidate.kernel for candidate in _candidates(op))]
    read = {a.slot for kernel in kernels for a in arguments(op, kernel) if a.part != "spec"}
    return frozenset(s for s, slot in op.inputs.items() if s in read or slot.attribute)
