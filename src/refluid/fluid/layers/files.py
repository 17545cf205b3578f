"""Reading a file from inside a program."""

import os

from refluid.fluid.framework import Variable
from refluid.formats.folder import StrPath
from refluid.ops import apply

__all__ = ["load"]


def load(out: Variable, file_path: StrPath, load_as_fp16: bool | None = None) -> None:
    """Have each run read a saved tensor into `out`."""
    apply("load", out=out, file_path=os.fspath(file_path), load_as_fp16=load_as_fp16)
