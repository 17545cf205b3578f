"""Yann Collet's XXH64 hash function, of many messages at once."""

import numpy as np

from refluid.values import Array

P1, P2, P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
P4, P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


def _rotated(x: Array, bits: int) -> Array:
    return x << bits | x >> 64 - bits


def _mixed(state: Array | int, lane: Array) -> Array:
    return _rotated(state + lane * P2, 31) * P1


def xxh64(messages: Array, seeds: Array) -> Array:
    """The hash of each row of 32-bit words under each seed, as a matrix [rows, seeds]."""
    words = messages.astype(np.uint64).T[:, :, None]
    lanes = [low | high << 32 for low, high in zip(words[::2], words[1::2])]
    seeds = np.tile(seeds.astype(np.uint64), (len(messages), 1))
    striped = len(lanes) // 4 * 4
    if striped:
        states = [seeds + start % 2**64 for start in (P1 + P2, P2, 0, -P1)]
        for i, lane in enumerate(lanes[:striped]):
            states[i % 4] = _mixed(states[i % 4], lane)
        digest = np.add.reduce(list(map(_rotated, states, (1, 7, 12, 18))))
        for state in states:
            digest = (digest ^ _mixed(0, state)) * P1 + P4
    else:
        digest = seeds + P5
    digest += 4 * len(words)
    for lane in lanes[striped:]:
        digest = _rotated(digest ^ _mixed(0, lane), 27) * P1 + P4
    if len(words) % 2:
        digest = _rotated(digest ^ words[-1] * P1, 23) * P2 + P3
    for shift, factor in ((33, P2), (29, P3), (32, 1)):
        digest = (digest ^ digest >> shift) * factor
    return digest
