"""Results of one element that still pass for numbers.

Fluid has no scalars, so its programs write `float(loss)` and `"%f" % loss` of an array of shape
(1,). NumPy 2.4 refuses that for its own arrays.
"""

from typing import Any

import numpy as np

from refluid.values.tensor import Array


class array(np.ndarray):  # the name that it prints under
    """Like any other array, but for `float` and `int`. It is pickled as a plain one."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return result[()] if return_scalar else as_result(np.asarray(result))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def as_result(data: Array) -> Array:
    """An array as it is handed to the user."""
    return data.view(array) if data.size == 1 else data
