"""Attention a head at a time, so that its scores never leave the cache."""

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.conv.planes import Images, OutImages
from refluid.backends.cpu.gemm.product import product
from refluid.backends.cpu.jit import Part, kernel, portion
from refluid.backends.cpu.matrices import even_step, need_shape_if_given, scratch_buffer
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE
from refluid.backends.cpu.rows.softmax import COST, softmax_rows
from refluid.backends.cpu.simd import LANES, load, store

_QUERIES = 144  # whose scores are held at once


def attend(
    query: Images,
    key: Images,
    value: Images,
    mask: Images | None,
    factors: tuple[float, float, float],
    out: OutImages,
) -> None:
    """out = gain * softmax(alpha * query @ key' + mask) @ value, by (alpha, floor, gain).

    Each array is [batch, head, token, feature], of which only the last axis need be contiguous.
    """
    scores = (*query.shape[:3], key.shape[2])
    mask = (
        np.empty((*scores[:2], 0, 0), np.float32) if mask is None else np.broadcast_to(mask, scores)
    )
    if {each.shape[:2] for each in (key, value, out)} != {scores[:2]} or out.shape[2] != scores[2]:
        raise ValueError("the shapes do not fit")
    work = np.prod(scores).item() * (query.shape[3] + value.shape[3] + COST)
    pool.share(_attend, work, query, key, value, mask, *factors, out)


@kernel
def _attend(
    query: Images,
    key: Images,
    value: Images,
    mask: Images,
    alpha: float,
    floor: float,
    gain: float,
    out: OutImages,
    part: Part,
) -> None:
    batch, heads, queries, _ = query.shape
    keys, tall = key.shape[2], even_step(queries, _QUERIES)
    buffer, found = scratch_buffer(tall + 1, keys), np.empty((tall, 2), np.float32)
    ones, nothing, no_panels = buffer[tall:, :keys], buffer[:0], key[0, :0]
    ones[:] = 1
    for index in portion(batch * heads, part, 1):
        b, h = divmod(index, heads)
        for top in range(0, queries, tall):
            own, added, result = (
                query[b, h, top : top + tall],
                mask[b, h, top : top + tall],
                out[b, h, top : top + tall],
            )
            scores = buffer[: len(own), :keys]
            need_shape_if_given(added, len(own), keys)
            product(own, key[b, h].T, no_panels, nothing, NO_EPILOGUE, scores, pool.WHOLE)
            for row in range(len(own)):
                for k in range(0, keys, LANES):
                    scaled = load(scores, row, k) * alpha
                    store(scores, row, k, scaled + load(added, row, k) if len(added) else scaled)
            softmax_rows(scores, floor, ones, found, scores, pool.WHOLE)
            product(scores, value[b, h], no_panels, nothing, NO_EPILOGUE, result, pool.WHOLE)
            for row in range(len(own) if gain != 1 else 0):
                for k in range(0, result.shape[1], LANES):
                    store(result, row, k, load(result, row, k) * gain)
