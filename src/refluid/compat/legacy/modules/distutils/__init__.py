"""The parts of `distutils` that training scripts use. Setuptools, if installed, has all of it."""

from . import dir_util, spawn, util, version

__all__ = ["dir_util", "spawn", "util", "version"]
