"""`paddle.inference`: Paddle 2's names for the predictor."""

import copy
import os
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from refluid import __version__
from refluid.fluid.inference import AnalysisConfig, AnalysisPredictor, ZeroCopyTensor
from refluid.formats.folder import StrPath
from refluid.formats.layout import find_program
from refluid.ir import need
from refluid.runtime.model import find_files
from refluid.values import Array

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]


class DataType(IntEnum):
    """What a handle holds."""

    FLOAT32, INT64, INT32, UINT8, INT8, FLOAT16, BOOL, FLOAT64 = range(8)


class PlaceType(IntEnum):
    """Where a tensor is. Only the CPU is used."""

    UNK, CPU, GPU, XPU = range(-1, 3)


class PrecisionType(IntEnum):
    """The arithmetic of an accelerator's engine. It has no effect."""

    Float32, Int8, Half, Bfloat16 = range(4)


class Config(AnalysisConfig):
    """A model: its folder or prefix, or its program file and its parameter file."""

    Precision = PrecisionType  # type: ignore[assignment]

    def set_model(self, model: StrPath, params_file: StrPath | None = None) -> None:
        """Name the model's files, or its folder and the prefix of the files in it."""
        if params_file and Path(model).is_dir():
            model, params_file = Path(model, params_file), None
        super().set_model(model, params_file)

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int = 0, device_id: int = 0, *args: Any, **named: Any
    ) -> None:
        """Run on a GPU, in the model's own precision. If there is none, warn."""
        super().enable_use_gpu(memory_pool_init_size_mb, device_id)

    def summary(self) -> str:
        """The model's files and the device."""
        model = self.model_dir() or f"{self.prog_file()}, {self.params_file()}"
        return f"model: {model or 'none'}\ndevice: {'GPU' if self.use_gpu() else 'CPU'}"

    _no_effect = AnalysisConfig._no_effect
    disable_mkldnn = disable_onednn = enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = _no_effect
    enable_new_executor = enable_new_ir = set_optimization_level = _no_effect
    enable_onnxruntime = disable_onnxruntime = enable_ort_optimization = _no_effect
    enable_tuned_tensorrt_dynamic_shape = collect_shape_range_info = _no_effect
    set_onednn_cache_capacity = set_bfloat16_op = disable_mkldnn_fc_passes = _no_effect
    enable_onednn, onednn_enabled = AnalysisConfig.enable_mkldnn, AnalysisConfig.mkldnn_enabled


class Tensor(ZeroCopyTensor):
    """A handle to one input or output of a predictor."""

    share_external_data = ZeroCopyTensor.copy_from_cpu

    def type(self) -> DataType:  # type: ignore[override]
        """The data's dtype, or the declared one while there is no data."""
        declared = self._predictor._program.blocks[0].vars[self._name]
        return DataType[(declared if (held := self._array()) is None else held).dtype.name.upper()]


class Predictor:
    """A loaded model. Fill the input handles, call `run`, and read the output handles.

    Threads may share it: each that fills an input has its own inputs and outputs.
    """

    def __init__(self, config: AnalysisConfig) -> None:
        if isinstance(config, AnalysisConfig) and not config.model_from_memory():
            config = _with_files_found(config)
        self._inner = AnalysisPredictor(config)

    def get_input_names(self) -> list[str]:
        """The inputs, in order."""
        return self._inner.get_input_names()

    def get_output_names(self) -> list[str]:
        """The outputs, in order."""
        return self._inner.get_output_names()

    def get_input_handle(self, name: str) -> Tensor:
        """The tensor to fill before `run`."""
        self._inner.get_input_tensor(name)  # refuses an unknown name
        return Tensor(self._inner, name)

    def get_output_handle(self, name: str) -> Tensor:
        """The tensor to read after `run`."""
        self._inner.get_output_tensor(name)
        return Tensor(self._inner, name)

    def run(self, inputs: Iterable[Array] | None = None) -> Any:
        """Compute the outputs. Given an array for each input, it returns one for each output."""
        if inputs is None:
            return self._inner.zero_copy_run()
        arrays, names = list(inputs), self.get_input_names()
        need(len(arrays) == len(names), f"run takes an array for each of {names}")
        for name, array in zip(names, arrays):
            self.get_input_handle(name).copy_from_cpu(array)
        self._inner.zero_copy_run()
        return [self.get_output_handle(name).copy_to_cpu() for name in self.get_output_names()]

    def clone(self) -> "Predictor":
        """A predictor that shares this one's parameters, with handles of its own."""
        other = copy.copy(self)
        other._inner = self._inner.clone()
        return other

    def clear_intermediate_tensor(self) -> None:
        """Has no effect: a run frees each value after its last use."""

    try_shrink_memory = clear_intermediate_tensor


class PredictorPool:
    """Predictors that share one copy of the parameters."""

    def __init__(self, config: Config, size: int = 1) -> None:
        first = Predictor(config)
        self._predictors = [first.clone() for _ in range(size)]

    def retrieve(self, idx: int) -> Predictor:
        """One of the predictors."""
        return self._predictors[idx]

    retrive = retrieve  # as Paddle spelt it before 2.6


def create_predictor(config: Config) -> Predictor:
    """Load and check the model that the config names."""
    return Predictor(config)


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """The size of one element."""
    return np.dtype(DataType(dtype).name.lower()).itemsize


def get_version() -> str:
    """The engine's name and version."""
    return f"refluid {__version__}"


def _with_files_found(config: AnalysisConfig) -> AnalysisConfig:
    found, folder = AnalysisConfig(config), config.model_dir()
    if folder:
        program_file, params_file = find_files(folder)
        found.set_model(program_file, params_file or "")
    elif config.prog_file().endswith(".json") and not os.path.exists(config.prog_file()):
        found.set_prog_file(find_program(config.prog_file().removesuffix(".json")))
    return found
