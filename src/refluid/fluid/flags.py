"""Fluid's process-wide settings. Of its flags, only FLAGS_check_nan_inf has an effect."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from refluid.formats.program import FLUID_VERSION
from refluid.runtime.profiling import observers, refuse_non_finite

_FLAGS: dict[str, Any] = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_benchmark": False,
    "FLAGS_check_nan_inf": False,
    "FLAGS_cpu_deterministic": False,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_enable_parallel_graph": False,
    "FLAGS_enable_rpc_profiler": False,
    "FLAGS_fraction_of_cpu_memory_to_use": 1.0,
    "FLAGS_fuse_parameter_groups_size": 1,
    "FLAGS_fuse_parameter_memory_size": -1.0,
    "FLAGS_init_allocated_mem": False,
    "FLAGS_initial_cpu_memory_in_mb": 500,
    "FLAGS_inner_op_parallelism": 0,
    "FLAGS_memory_fraction_of_eager_deletion": 1.0,
    "FLAGS_multiple_of_cupti_buffer_size": 1,
    "FLAGS_paddle_num_threads": 1,
    "FLAGS_pe_profile_fname": "",
    "FLAGS_print_sub_graph_dir": "",
    "FLAGS_reader_queue_speed_test_mode": False,
    "FLAGS_tracer_profile_fname": "xxgperf",
    "FLAGS_use_pinned_memory": True,
    "FLAGS_use_system_allocator": False,
    # Only Fluid's CUDA build has these.
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_eager_delete_scope": True,
    "FLAGS_enable_cublas_tensor_op_math": False,
    "FLAGS_fast_eager_deletion_mode": True,
    "FLAGS_fraction_of_cuda_pinned_memory_to_use": 0.5,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
    "FLAGS_gpu_memory_limit_mb": 0,
    "FLAGS_initial_gpu_memory_in_mb": 0,
    "FLAGS_reallocate_gpu_memory_in_mb": 0,
    "FLAGS_selected_gpus": "",
    "FLAGS_sync_nccl_allreduce": True,
}
_PRIVATE_FLAGS: dict[str, Any] = {"FLAGS_use_mkldnn": False}  # which only `core.globals()` has


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of one flag or of several, by name."""
    if not isinstance(flags, str | list | tuple):
        raise TypeError(f"get_flags takes a name or a list of names, not {flags!r:.60}")
    names = [flags] if isinstance(flags, str) else flags
    if unknown := [name for name in names if name not in _FLAGS]:
        raise ValueError(f"there is no flag named {unknown[0]!r}")
    return {name: _FLAGS[name] for name in names}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Set flags by name. They start out as the environment has them.

    With FLAGS_check_nan_inf, the first operator to give a NaN or an infinity raises an error.
    """
    if not isinstance(flags, Mapping):
        raise TypeError(f"set_flags takes a dict from names to values, not {flags!r:.60}")
    _FLAGS.update({name: _like(old, flags[name]) for name, old in get_flags([*flags]).items()})
    observers[:] = [observer for observer in observers if observer is not refuse_non_finite]
    if _FLAGS["FLAGS_check_nan_inf"]:
        observers.append(refuse_non_finite)


class AllFlags(ChainMap[str, Any]):
    """`core.globals()`: the flags as a mapping, through which they can also be set."""

    def __init__(self) -> None:
        super().__init__(_PRIVATE_FLAGS, _FLAGS)

    def __setitem__(self, name: str, value: Any) -> None:
        if name in _PRIVATE_FLAGS:
            _PRIVATE_FLAGS[name] = value
        else:
            set_flags({name: value})

    def is_public(self, name: str) -> bool:
        return name in _FLAGS


def _set_eager_deletion_mode(threshold: float, fraction: float, fast: bool) -> None:
    _FLAGS["FLAGS_eager_delete_tensor_gb"] = threshold
    _FLAGS["FLAGS_memory_fraction_of_eager_deletion"] = fraction


def _set_fuse_parameter_group_size(count: int) -> None:
    _FLAGS["FLAGS_fuse_parameter_groups_size"] = count


def _set_fuse_parameter_memory_size(megabytes: float) -> None:
    _FLAGS["FLAGS_fuse_parameter_memory_size"] = megabytes


def _like(old: Any, value: Any) -> Any:
    if isinstance(old, bool):
        return str(value).lower() in ("1", "t", "true", "y", "yes")
    try:
        return type(old)(value)
    except ValueError:  # a flag without effect is no reason to fail
        return value


set_flags({name: os.environ[name] for name in _FLAGS if name in os.environ})


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise an exception unless Fluid 1.8.5, which refluid stands in for, is in this range."""
    ours = (FLUID_VERSION // 10**6, FLUID_VERSION // 1000 % 1000, FLUID_VERSION % 1000, 0)
    lowest, highest = _parts(min_version), ours if max_version is None else _parts(max_version)
    if not lowest <= ours <= highest:
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(
            f"VersionError: this program needs PaddlePaddle {wanted}, "
            f"and refluid stands in for {'.'.join(map(str, ours[:3]))}"
        )


def _parts(version: str) -> tuple[int, ...]:
    if not isinstance(version, str):
        raise TypeError(f'a version is a string such as "1.8.0", not {version!r}')
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f'a version is up to four numbers, such as "1.8.0", not {version!r}')
    return (*map(int, version.split(".")), 0, 0, 0)[:4]


def set_num_threads(count: int) -> None:
    """Let the tuned kernels that this thread calls from now on use at most `count` threads."""
    from refluid.backends.cpu import pool

    pool.set_limit(count)
