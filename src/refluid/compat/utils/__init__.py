"""`paddle.utils`."""

from refluid.compat.utils import plot
from refluid.compat.utils.plot import Ploter

__all__ = ["Ploter", "plot"]
