"""Attribute types that the file format tells apart and Python does not.

Any other attribute is a plain bool, int, float or str, or a list of ints.
"""

from typing import Any

import numpy as np


class Long(int):
    """Stored in 64 bits."""


class BlockRef(int):
    """The index of a block in the same program."""


class Longs(list[int]):
    """Stored in 64 bits each."""


class BlockRefs(list[int]):
    """Indices of blocks in the same program."""


class Floats(list[float]):
    """Stored as floats, even when empty."""


class Strings(list[str]):
    """Stored as strings, even when empty."""


class Bools(list[bool]):
    """Stored as booleans, even when empty."""


def unwrapped(value: Any) -> Any:
    """The Python number in an array of one element, such as a fetch. Anything else stays."""
    is_one_number = isinstance(value, np.ndarray | np.generic) and value.size == 1
    return value.item() if is_one_number else value
