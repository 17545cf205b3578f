"""Says where a predictor's model is. Most other settings tuned Fluid, and have no effect here."""

import copy
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from refluid.fluid.places import is_compiled_with_cuda
from refluid.formats.folder import StrPath


@dataclass
class NativeConfig:
    """The settings of Fluid's first, plain predictor."""

    model_dir: StrPath = ""
    prog_file: StrPath = ""
    param_file: StrPath = ""
    specify_input_name: bool = False
    use_gpu: bool = False
    device: int = 0
    fraction_of_gpu_memory: float = -1.0
    _threads: int | None = None

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """Let a run use at most this many threads. Otherwise it may use all of refluid's."""
        self._threads = count

    def cpu_math_library_num_threads(self) -> int:
        """The number last set, or 1."""
        return self._threads or 1


@dataclass
class PassBuilder:
    """A list of Fluid's graph passes. It can be edited, but refluid runs passes of its own."""

    _passes: list[str] = field(default_factory=list)

    def all_passes(self) -> list[str]:
        """The names in the list."""
        return list(self._passes)

    def set_passes(self, names: Iterable[str]) -> None:
        """Replace the list."""
        self._passes = list(names)

    def append_pass(self, name: str) -> None:
        """Add a name at the end."""
        self._passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        """Add a name at a position."""
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        """Remove a name, if it is there."""
        self._passes = [other for other in self._passes if other != name]

    def turn_on_debug(self) -> None:
        """Has no effect."""


class Precision(IntEnum):
    """The arithmetic of an accelerator's engine."""

    Float32 = 0
    Int8 = 1
    Half = 2


def _getter(setting: str, default: Any) -> Any:
    def get(self: "AnalysisConfig") -> Any:
        return self._settings.get(setting, default)

    get.__doc__ = f"The setting `{setting}`, which starts as {default}."
    return get


def _switch(setting: str) -> Any:
    def switch(self: "AnalysisConfig", x: bool = True) -> None:
        self._settings[setting] = bool(x)

    switch.__doc__ = f"Record the setting `{setting}`, which has no effect."
    return switch


class AnalysisConfig:
    """A model for `create_paddle_predictor`: its folder, or its program and parameter files.

    Given another AnalysisConfig, it is a copy of that.
    """

    Precision = Precision
    Float32, Int8, Half = Precision.Float32, Precision.Int8, Precision.Half

    def __init__(
        self, model: "StrPath | AnalysisConfig | None" = None, params_file: StrPath | None = None
    ) -> None:
        self._native = NativeConfig(fraction_of_gpu_memory=0.0)
        self._buffers: tuple[bytes, bytes] | None = None
        self._settings: dict[str, Any] = {}
        self._passes = PassBuilder()
        if isinstance(model, AnalysisConfig):
            vars(self).update(copy.deepcopy(vars(model)))
        elif model is not None:
            self.set_model(model, params_file)

    def set_model(self, model: StrPath, params_file: StrPath | None = None) -> None:
        """Name the model's folder, or its program file and its combined parameter file."""
        self._buffers = None
        if params_file is None:
            self._native.model_dir = model
        else:
            self._native.model_dir = ""
            self.set_prog_file(model)
            self.set_params_file(params_file)

    def set_prog_file(self, path: StrPath) -> None:
        """Name the program file."""
        self._native.prog_file = path

    def set_params_file(self, path: StrPath) -> None:
        """Name the combined parameter file."""
        self._native.param_file = path

    def set_model_buffer(
        self, program: bytes, program_size: int, params: bytes, params_size: int
    ) -> None:
        """Give the contents of the program file and the combined parameter file."""
        self._buffers = bytes(program[:program_size]), bytes(params[:params_size])

    def model_from_memory(self) -> bool:
        """Whether the model was given by `set_model_buffer`."""
        return self._buffers is not None

    def model_dir(self) -> str:
        """The model's folder, or ""."""
        return os.fspath(self._native.model_dir)

    def prog_file(self) -> str:
        """The program file, or ""."""
        return os.fspath(self._native.prog_file)

    def params_file(self) -> str:
        """The combined parameter file, or ""."""
        return os.fspath(self._native.param_file)

    def switch_specify_input_names(self, x: bool = True) -> None:
        """Have `run` match tensors to inputs by their names, not by their order."""
        self._native.specify_input_name = bool(x)

    def specify_input_name(self) -> bool:
        """Whether `run` matches tensors to inputs by name."""
        return self._native.specify_input_name

    def to_native_config(self) -> NativeConfig:
        """The same model and settings as a NativeConfig."""
        return copy.copy(self._native)

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """Let a run use at most this many threads. Otherwise it may use all of refluid's."""
        self._native.set_cpu_math_library_num_threads(count)

    def cpu_math_library_num_threads(self) -> int:
        """The number last set, or 1."""
        return self._native.cpu_math_library_num_threads()

    def pass_builder(self) -> PassBuilder:
        """The list of Fluid's passes, which has no effect."""
        return self._passes

    def delete_pass(self, name: str) -> None:
        """Remove a name from `pass_builder()`."""
        self._passes.delete_pass(name)

    def enable_use_gpu(self, memory_pool_init_size_mb: int, device_id: int = 0) -> None:
        """Run on a GPU. If there is none, warn and stay on the CPU, as Fluid's CPU build does."""
        self._native.use_gpu, self._native.device = is_compiled_with_cuda(), device_id
        if not self._native.use_gpu:
            warnings.warn("no GPU can be used, so the predictor uses the CPU", stacklevel=2)

    def disable_gpu(self) -> None:
        """Run on the CPU."""
        self._native.use_gpu = False

    def use_gpu(self) -> bool:
        """Whether the predictor will run on a GPU."""
        return self._native.use_gpu

    def gpu_device_id(self) -> int:
        """Which GPU that is."""
        return self._native.device

    def enable_quantizer(self) -> None:
        """Raises NotImplementedError: quantization would change the results."""
        raise NotImplementedError("refluid does not have int8 quantization (enable_quantizer)")

    def quantizer_config(self) -> None:
        """Raises NotImplementedError, as `enable_quantizer` does."""
        self.enable_quantizer()

    def _no_effect(self, *settings: Any, **named_settings: Any) -> None:
        """Accepted, and has no effect: it tunes an engine that refluid does not use."""

    enable_memory_optim = enable_profile = set_optim_cache_dir = _no_effect
    enable_lite_engine = enable_tensorrt_engine = set_trt_dynamic_shape_info = _no_effect
    set_mkldnn_cache_capacity = set_mkldnn_op = switch_ir_debug = _no_effect

    switch_ir_optim, ir_optim = _switch("ir_optim"), _getter("ir_optim", True)
    switch_use_feed_fetch_ops = _switch("use_feed_fetch_ops")
    use_feed_fetch_ops_enabled = _getter("use_feed_fetch_ops", True)
    enable_mkldnn, mkldnn_enabled = _switch("mkldnn"), _getter("mkldnn", False)
    disable_glog_info, glog_info_disabled = _switch("quiet"), _getter("quiet", False)
    memory_pool_init_size_mb = _getter("memory_pool_init_size_mb", 100)
    fraction_of_gpu_memory_for_pool = _getter("fraction_of_gpu_memory_for_pool", 0.0)
    tensorrt_engine_enabled = _getter("tensorrt_engine", False)
    lite_engine_enabled = _getter("lite_engine", False)
