"""Python 3.7's `hash` of text and bytes, from which programs make feature ids.

Python 3.11 changed it from SipHash-2-4 to SipHash-1-3. That shows only if PYTHONHASHSEED is set.
"""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from types import FrameType, WrapperDescriptorType

from refluid.compat.legacy.patches import adapts, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MASK = 2**64 - 1


@adapts("builtins")
def _builtins(builtins: Any) -> None:
    seed = os.environ.get("PYTHONHASHSEED", "")
    if not seed.isdecimal():
        return
    key = _key(int(seed))

    def old_hash(original: Any, value: Any, /) -> Any:
        is_text = isinstance(value, (str, bytes)) and not _has_own_hash(value)
        if is_text and not _is_for_a_container(sys._getframe()):
            return _hash(key, value)
        return original(value)

    wrap(builtins, "hash", old_hash)


def _has_own_hash(value: object) -> bool:
    return not isinstance(type(value).__hash__, WrapperDescriptorType)


def _is_for_a_container(frame: FrameType | None) -> bool:
    """A `__hash__` method must go on agreeing with the hashes that dicts and sets compute."""
    while frame and frame.f_code.co_name != "__hash__":
        frame = frame.f_back
    return frame is not None


def _key(seed: int) -> tuple[int, int]:
    """Python fills the key from a linear congruential generator, or with zeros for seed 0."""
    state, key = seed, bytearray(16)
    for index in range(16 if seed else 0):
        state = state * 214013 + 2531011
        key[index] = state >> 16 & 0xFF
    return int.from_bytes(key[:8], "little"), int.from_bytes(key[8:], "little")


@lru_cache(2**16)
def _hash(key: tuple[int, int], value: str | bytes) -> int:
    if not value:
        return 0
    unsigned = _siphash24(key, _as_stored(value) if isinstance(value, str) else value)
    return -2 if unsigned == _MASK else unsigned - (unsigned >> 63 << 64)


def _as_stored(text: str) -> bytes:
    """Python gives every character as many bytes as the widest one needs."""
    widest = ord(max(text))
    encoding = "latin-1" if widest < 2**8 else "utf-16-le" if widest < 2**16 else "utf-32-le"
    return text.encode(encoding, "surrogatepass")


def _siphash24(key: tuple[int, int], data: bytes) -> int:
    a, b = key[0] ^ 0x736F6D6570736575, key[1] ^ 0x646F72616E646F6D
    c, d = key[0] ^ 0x6C7967656E657261, key[1] ^ 0x7465646279746573
    data += bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for start in range(0, len(data), 8):
        word = int.from_bytes(data[start : start + 8], "little")
        a, b, c, d = _rounds(2, a, b, c, d ^ word)
        a ^= word
    a, b, c, d = _rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d


def _rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for _ in range(count):  # each pair of shifts is a rotation
        a, c = (a + b) & _MASK, (c + d) & _MASK
        b, d = (b << 13 & _MASK | b >> 51) ^ a, (d << 16 & _MASK | d >> 48) ^ c
        a, c = ((a << 32 | a >> 32) + d) & _MASK, (c + b) & _MASK
        b, d = (b << 17 & _MASK | b >> 47) ^ c, (d << 21 & _MASK | d >> 43) ^ a
        c = c << 32 & _MASK | c >> 32
    return a, b, c, d
