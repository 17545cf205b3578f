"""The processor that code is compiled for: this one, unless Numba's settings name another."""

import os
import platform

from llvmlite import binding


def _features() -> str:
    named = os.environ.get("NUMBA_CPU_FEATURES", "" if CPU_NAME == "generic" else None)
    if named is not None:
        return named
    return (
        ""
        if os.environ.get("NUMBA_ENABLE_AVX") == "0"
        else binding.get_host_cpu_features().flatten()
    )


def _registers() -> tuple[int, int]:
    """The floats in one vector register, and how many registers there are."""
    present = FEATURES.split(",")
    if "+avx512f" in present:
        return 16, 32
    if "+avx" in present or "+avx2" in present:
        return 8, 16
    return 4, 32 if platform.machine().lower() in ("aarch64", "arm64") else 16


CPU_NAME = os.environ.get("NUMBA_CPU_NAME", binding.get_host_cpu_name())
FEATURES = _features()
REGISTER_LANES, REGISTERS = _registers()
