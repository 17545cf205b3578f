"""PaddlePaddle Fluid 1.8, rebuilt in pure Python."""

__version__ = "0.1.0"
