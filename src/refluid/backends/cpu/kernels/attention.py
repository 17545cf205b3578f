"""The steps of attention in one kernel, with no copy for a transpose."""

from collections.abc import Callable

import numpy as np

from refluid.backends.cpu import rows
from refluid.backends.cpu.kernels.dense import SMALLEST
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.backends.cpu.passes.attention import SWAP, Attention
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.nn.softmax import LOWEST_LOGIT
from refluid.values import Array, Spec


@kernel_for("attention")
def attention_by_heads(op: Attention, x: list[Spec], out: list[Spec]) -> Callable[..., list[Array]]:
    require(out, "only its result's shape is read")
    symbols = op.symbols["X"] + op.symbols["Out"]
    specs = dict(zip(symbols, x + out))
    require(all(specs[each.symbol].ndim == 4 for each in op.operands), "it has no axis of heads")
    require(all(spec.dtype == np.float32 for spec in x), "an input is not float32")
    query, key, value, _ = (
        [specs[symbol].shape[axis] for axis in (SWAP if is_swapped else range(4))]
        for symbol, is_swapped in op.operands
    )
    require(query[:2] == key[:2] == value[:2], "its batches or heads are broadcast")
    scores = (*query[:3], key[2])
    if op.mask:
        mask = specs[op.mask].shape
        require(len(mask) == 4 or (len(mask) < 4 and op.mask_axis == -1), "its mask has other axes")
        is_within = all(m in (1, n) for m, n in zip(mask[::-1], scores[::-1]))
        require(is_within and mask[-1] == key[2], "its mask is not one number for each key")
    require_work(size(scores) * min(query[3], value[3]), SMALLEST // 2)
    attend, factors = rows.attention.attend, (op.alpha, LOWEST_LOGIT, op.gain)

    def run(x: list[Array]) -> list[Array]:
        result = np.empty(out[0].shape, np.float32)
        arrays = dict(zip(symbols, [*map(np.ascontiguousarray, x), result]))
        queries, keys, values, by_heads = (
            arrays[symbol].transpose(SWAP) if is_swapped else arrays[symbol]
            for symbol, is_swapped in op.operands
        )
        attend(queries, keys, values, arrays[op.mask] if op.mask else None, factors, by_heads)
        return [result]

    return run
