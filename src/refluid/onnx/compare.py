"""Running a model in refluid and its export in ONNX Runtime, to see that they agree."""

from collections.abc import Mapping

import numpy as np
import onnxruntime

from refluid.ir import EnforceNotMet, VarDesc, need
from refluid.onnx.convert import length_names
from refluid.ops import Context
from refluid.runtime.model import SavedModel, store
from refluid.runtime.plan import Plan
from refluid.values import Array, Level, Tensor, dense

_LENGTHS = [5, 1, 9]
_OPEN_SIZE = 64  # image networks halve their input five or six times
_NO_LOGGING = 4  # its errors are raised as well


class UnfitSample(EnforceNotMet):
    """A model asks more of its input than the declarations say."""


def sample_input(model: SavedModel) -> dict[str, Tensor]:
    """A small random batch. Integers are ids within the tables that they index, or else 0 or 1."""
    rng, declared = np.random.default_rng(0), model.program.blocks[0].vars
    feeds = {}
    for name in model.feeds:
        var, count, lod = declared[name], len(_LENGTHS), []
        for _ in range(var.lod_level):
            lod.append(Level.from_lengths(np.resize(_LENGTHS, count)))
            count = lod[-1].total
        rows = count if lod or var.shape[0] < 0 else var.shape[0]
        shape = [rows, *(_OPEN_SIZE if size < 0 else size for size in var.shape[1:])]
        is_float = var.dtype.kind == "f"
        data = rng.random(shape) if is_float else rng.integers(_id_count(model, var), size=shape)
        feeds[name] = dense(data.astype(var.dtype), tuple(lod))
    return feeds


def _id_count(model: SavedModel, ids: VarDesc) -> int:
    tables = [
        name
        for block in model.program.blocks
        for op in block.ops
        if ids.name in op.inputs.get("Ids", ())
        for name in op.inputs.get("W", ())
    ]
    return min((len(model.parameters[n].data) for n in tables if n in model.parameters), default=2)


def flattened(tensors: Mapping[str, Tensor | None]) -> dict[str, Array]:
    """Tensors as an exported model takes and gives them: rows, and lengths under other names."""
    arrays: dict[str, Array] = {}
    for name, tensor in tensors.items():
        assert tensor
        lengths = [level.lengths for level in tensor.spec.lod]
        arrays |= {name: tensor.data, **dict(zip(length_names(name, len(lengths)), lengths))}
    return arrays


def run_in_refluid(model: SavedModel, feeds: Mapping[str, Tensor]) -> dict[str, Array]:
    """With the NumPy kernels, which need no compiling."""
    context = Context()
    store(model.parameters, context.scope)
    results = Plan(model.program, list(feeds), model.fetches, optimize=False).run(feeds, context)
    return flattened(dict(zip(model.fetches, results)))


def run_in_onnx_runtime(exported: bytes, feeds: Mapping[str, Tensor]) -> dict[str, Array]:
    """The outputs by name, in the file's order."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _NO_LOGGING, 1
    try:
        session = onnxruntime.InferenceSession(exported, options, ["CPUExecutionProvider"])
        results = session.run(None, flattened(feeds))
    except Exception as error:  # its exceptions share no other base
        raise EnforceNotMet(f"ONNX Runtime cannot run it: {error}") from None
    return {output.name: result for output, result in zip(session.get_outputs(), results)}


def largest_difference(model: SavedModel, exported: bytes) -> float:
    """Between the two engines, over every output, on sample input."""
    feeds, gaps = sample_input(model), [0.0]
    try:
        ours = run_in_refluid(model, feeds)
    except EnforceNotMet as error:
        raise UnfitSample(str(error)) from None
    theirs = run_in_onnx_runtime(exported, feeds)
    need(len(ours) == len(theirs), f"it has the outputs {list(theirs)}, and not {list(ours)}")
    for want, (name, got) in zip(ours.values(), theirs.items()):
        shapes = f"{list(want.shape)} in refluid and {list(got.shape)} in ONNX Runtime"
        need(want.shape == got.shape, f"{name!r} has the shape {shapes}")
        differs = ~np.isclose(want, got, 0, 0, equal_nan=True)
        gaps.append(np.abs(want[differs].astype(float) - got[differs]).max(initial=0))
    return float(np.max(gaps))
