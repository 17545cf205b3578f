"""Made-up input for a saved model, from what its variables declare."""

import numpy as np

from refluid.ir import VarDesc
from refluid.runtime.model import SavedModel
from refluid.values import Level, Tensor, dense

_LENGTHS = [5, 1, 9]
_OPEN_SIZE = 64  # image networks halve their input five or six times


def sample_input(
    model: SavedModel, batch: int = len(_LENGTHS), length: int = 0
) -> dict[str, Tensor]:
    """A random batch. Integers are ids within the tables that they index, or else 0 or 1.

    A `length` is that of each sequence of rows, and of every size that is left open.
    """
    rng, declared = np.random.default_rng(0), model.program.blocks[0].vars
    feeds = {}
    for name in model.feeds:
        var, count, lod = declared[name], batch, []
        for below in reversed(range(var.lod_level)):
            lengths = length if length and not below else _LENGTHS
            lod.append(Level.from_lengths(np.resize(lengths, count)))
            count = lod[-1].total
        rows = count if lod or var.shape[0] < 0 else var.shape[0]
        shape = [rows, *((length or _OPEN_SIZE) if size < 0 else size for size in var.shape[1:])]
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
