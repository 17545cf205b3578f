"""Serving a saved model. Threads may share a predictor, and it can be pickled."""

import copy
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from refluid.backends.cpu import pool
from refluid.fluid.framework.descs import ProgramDescView
from refluid.fluid.inference.config import AnalysisConfig, NativeConfig
from refluid.fluid.inference.tensors import PaddleDType, PaddleTensor, own_copy, paddle_dtype
from refluid.formats.folder import StrPath, save_files
from refluid.formats.program import serialize_program
from refluid.formats.variables import variable_writers
from refluid.ir import DtypeError, EnforceNotMet, need
from refluid.ops import Context
from refluid.runtime.model import SavedModel
from refluid.runtime.plan import plan_for
from refluid.values import Array, CPUPlace, CUDAPlace, LoD, Scope, Tensor, checked_lod, dense

_LONGEST_REMEMBERED = 512
_NO_PLAN: tuple[int, Any] = -1, None  # a revision of the program, and what runs it


@dataclass
class _Exchange:
    """What one thread has put into the zero-copy tensors, and what its last run gave."""

    arrays: dict[str, Array] = field(default_factory=dict)
    lods: dict[str, LoD] = field(default_factory=dict)


class PaddlePredictor:
    """A loaded model. Call `run`, or fill the input tensors and call `zero_copy_run`.

    Each thread that fills an input tensor has its own inputs and outputs from then on.
    """

    def __init__(self, config: AnalysisConfig | NativeConfig) -> None:
        if not isinstance(config, AnalysisConfig | NativeConfig):
            raise TypeError(f"a predictor is made from an AnalysisConfig, not {config!r:.80}")
        native = config if isinstance(config, NativeConfig) else config._native
        buffers = None if isinstance(config, NativeConfig) else config._buffers
        model = SavedModel.from_bytes(*buffers) if buffers else _load(native)
        model.switch_to_test()

        place = CUDAPlace(native.device) if native.use_gpu else CPUPlace()
        self._program, self._context = model.program, Context(place=place)
        self._plan = _NO_PLAN
        self._feeds, self._fetches = tuple(model.feeds), tuple(model.fetches)
        self._stored = list(model.parameters)
        self._by_name, self._threads = native.specify_input_name, native._threads
        model.serve_from(self._context.scope)
        self._local, self._latest = threading.local(), _Exchange()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_local": None, "_latest": None, "_plan": _NO_PLAN}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local(), _latest=_Exchange())

    def clone(self) -> Self:
        """A predictor that shares this one's parameters, with input tensors of its own."""
        return copy.copy(self)

    def run(self, inputs: Iterable[PaddleTensor]) -> list[PaddleTensor]:
        """The outputs for one tensor per input: in order, or by name if the config says so.

        The zero-copy output tensors hold them too.
        """
        given = list(inputs) if isinstance(inputs, Iterable) else [None]
        if not all(isinstance(tensor, PaddleTensor) for tensor in given):
            raise TypeError("run takes a list of PaddleTensors, one for each input")
        names = [tensor.name for tensor in given] if self._by_name else self._feeds
        if len(given) != len(self._feeds) or set(names) != set(self._feeds):
            raise EnforceNotMet(
                f"the model has the inputs {list(self._feeds)}, but run was given {len(given)} "
                f"tensors, named {[tensor.name for tensor in given]}"
            )
        tensors = dict(zip(names, given))
        outputs = self._answer(self._own_exchange(), tensors, {})
        return list(map(PaddleTensor._of, outputs, self._fetches))

    def zero_copy_run(self) -> bool:
        """Compute the output tensors from the input tensors."""
        exchange = getattr(self._local, "exchange", self._latest)
        self._answer(exchange, exchange.arrays, exchange.lods)
        self._latest = exchange
        return True

    def _answer(
        self, exchange: _Exchange, inputs: Mapping[str, Any], lods: Mapping[str, LoD]
    ) -> list[Any]:
        feeds = {}
        try:
            for name in self._feeds:
                feeds[name] = self._input(name, inputs.get(name), lods.get(name, ()))
            outputs = self._run(feeds)
        except BaseException:  # leave no stale answer
            for name in set(self._fetches).difference(self._feeds):
                exchange.arrays.pop(name, None)
            raise
        for name, (data, spec, _) in zip(self._fetches, outputs):
            exchange.arrays[name], exchange.lods[name] = data, spec.lod
        return outputs

    def get_input_names(self) -> list[str]:
        """The inputs, in the order that `run` takes them."""
        return list(self._feeds)

    def get_output_names(self) -> list[str]:
        """The outputs, in the order that `run` gives them."""
        return list(self._fetches)

    def get_input_tensor(self, name: str) -> "ZeroCopyTensor":
        """The tensor to fill before `zero_copy_run`."""
        need(name in self._feeds, f"there is no input {name!r}; use one of {list(self._feeds)}")
        return ZeroCopyTensor(self, name)

    def get_output_tensor(self, name: str) -> "ZeroCopyTensor":
        """The tensor to read after `zero_copy_run`."""
        known = list(self._fetches)
        need(name in known, f"there is no output {name!r}; use one of {known}")
        return ZeroCopyTensor(self, name)

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        """Each input's declared shape, with -1 where a size may vary."""
        return {name: list(self._program.blocks[0].vars[name].shape) for name in self._feeds}

    def get_serialized_program(self) -> bytes:
        """The program, as a `__model__` file holds it."""
        return serialize_program(self._program)

    def program(self) -> ProgramDescView:
        """The description of the program."""
        return ProgramDescView(self._program)

    def scope(self) -> Scope:
        """The scope that holds the parameters."""
        return self._context.scope

    def init(self, *parent: Any) -> bool:
        """True: a predictor is ready as soon as it is made."""
        return True

    def _input(self, name: str, data: PaddleTensor | Array | None, lod: LoD = ()) -> Tensor:
        try:
            if data is None:
                raise EnforceNotMet("it is empty; fill it with copy_from_cpu")
            if isinstance(data, PaddleTensor):
                array, lod = data._view(), _lod_of(data.lod)
            else:
                array = data
            if lod and lod[-1].total != len(array):
                checked_lod(lod, len(array))  # raises, with the numbers
        except EnforceNotMet as error:
            raise EnforceNotMet(f"the input {name!r}: {error}") from None
        var = self._program.blocks[0].vars[name]
        # `layers.data` promises no dtype, and old models declare theirs loosely.
        if array.dtype != var.dtype and var.need_check_feed:
            raise DtypeError(
                f"the input {name!r} holds {array.dtype}, but is declared as {var.dtype}; "
                f"convert it with .astype({var.dtype.name!r})"
            )
        return dense(array, lod)

    def _run(self, feeds: Mapping[str, Tensor]) -> list[Any]:
        revision, plan = self._plan
        if revision != self._program.revision:
            plan = plan_for(self._program, self._feeds, self._fetches, self._context.place)
            self._plan = self._program.revision, plan
        outputs = pool.limited(self._threads, plan.run, feeds, self._context)
        for name, tensor in zip(self._fetches, outputs):
            if tensor is None or not isinstance(tensor.data, np.ndarray):
                raise EnforceNotMet(f"the model gave no dense tensor for its output {name!r}")
        return outputs

    def _exchange(self) -> _Exchange:
        """This thread's tensors. One that has filled none sees those that were last used."""
        return getattr(self._local, "exchange", self._latest)

    def _own_exchange(self) -> _Exchange:
        try:
            self._latest = exchange = self._local.exchange
        except AttributeError:
            exchange = _Exchange(self._latest.arrays.copy(), self._latest.lods.copy())
            self._latest = self._local.exchange = exchange
        return exchange


class NativePaddlePredictor(PaddlePredictor):
    """The predictor for a NativeConfig."""


class AnalysisPredictor(PaddlePredictor):
    """The predictor for an AnalysisConfig."""

    def SaveOptimModel(self, dir: StrPath) -> None:
        """Save the model as the files `model` and `params`. It is optimized at every load."""
        tensors: dict[str, Any] = {name: self.scope().var(name).read() for name in self._stored}
        writers = variable_writers(tensors, "params")
        writers["model"] = lambda file: file.write(self.get_serialized_program())
        save_files(dir, writers)

    def _prepared(self, scope: Scope | None = None) -> None:
        """Does nothing: the program is prepared and optimized by its first run."""

    create_feed_fetch_var = optimize_inference_program = _prepared
    prepare_argument = prepare_feed_fetch = _prepared

    def analysis_argument(self) -> None:
        """Raises NotImplementedError: it gave the state of Fluid's own optimizer."""
        raise NotImplementedError("refluid does not have Fluid's analysis_argument")

    def mkldnn_quantize(self) -> None:
        """Raises NotImplementedError: refluid's 8-bit serving needs no calibration."""
        raise NotImplementedError("refluid has no mkldnn_quantize; set REFLUID_PRECISION=int8")


class ZeroCopyTensor:
    """One input or output of a predictor, as the calling thread sees it."""

    def __init__(self, predictor: PaddlePredictor, name: str) -> None:
        self._predictor, self._name = predictor, name
        self._shape: list[int] = []

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce a shape. The array given to `copy_from_cpu` decides, as in Fluid."""
        self._shape = list(shape)

    def copy_from_cpu(self, data: Any) -> None:
        """Copy an array in. The LoD stays as it was."""
        self._predictor._own_exchange().arrays[self._name] = own_copy(data)

    def set_lod(self, lod: Iterable[Any]) -> None:
        """Group the rows by offsets, such as `[[0, 2, 5]]`."""
        try:
            self._predictor._own_exchange().lods[self._name] = _lod_of(lod)
        except EnforceNotMet as error:
            raise EnforceNotMet(f"the input {self._name!r}: {error}") from None

    def copy_to_cpu(self) -> Array:
        """A copy of the data."""
        if (array := self._array()) is None:
            raise EnforceNotMet(f"{self._name!r} is empty; fill the inputs, then zero_copy_run()")
        return array.copy()

    def lod(self) -> list[list[int]]:
        """The offsets of each level."""
        levels = self._predictor._exchange().lods.get(self._name, ())
        return [level.offsets.tolist() for level in levels]

    def shape(self) -> list[int]:
        """The data's shape, or the announced one while there is no data."""
        return list(self._shape if (array := self._array()) is None else array.shape)

    def type(self) -> PaddleDType:
        """The data's dtype, or the declared one while there is no data."""
        declared = self._predictor._program.blocks[0].vars[self._name]
        return paddle_dtype(declared.dtype if (array := self._array()) is None else array.dtype)

    def _array(self) -> Array | None:
        return self._predictor._exchange().arrays.get(self._name)


def create_paddle_predictor(config: AnalysisConfig | NativeConfig) -> PaddlePredictor:
    """Load and check the model that the config names. A config may be used again."""
    return (NativePaddlePredictor if isinstance(config, NativeConfig) else AnalysisPredictor)(
        config
    )


def _lod_of(offsets: Iterable[Any]) -> LoD:
    match offsets:
        case [[0, int(length)]] if length <= _LONGEST_REMEMBERED:
            return _one_sequence(length)
    return checked_lod(offsets, None)


@lru_cache(_LONGEST_REMEMBERED)
def _one_sequence(length: int) -> LoD:
    """Serving one sentence at a time repeats these, and with them all that a Level derives."""
    return checked_lod([[0, length]], None)


def _load(config: NativeConfig) -> SavedModel:
    if config.model_dir:
        return SavedModel.from_files(Path(config.model_dir, "__model__"), None)
    need(config.prog_file, "the config names no model; give AnalysisConfig the model's folder")
    params_file = Path(config.param_file) if config.param_file else None
    return SavedModel.from_files(Path(config.prog_file), params_file)
