"""Running a model in refluid and its export in ONNX Runtime, to see that they agree."""

from collections.abc import Mapping

import numpy as np
import onnxruntime

from refluid.ir import EnforceNotMet, need
from refluid.onnx.convert import length_names
from refluid.ops import Context
from refluid.runtime.model import SavedModel, store
from refluid.runtime.plan import Plan
from refluid.runtime.samples import sample_input
from refluid.values import Array, Tensor

_NO_LOGGING = 4  # its errors are raised as well


class UnfitSample(EnforceNotMet):
    """A model asks more of its input than the declarations say."""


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
