"""`distutils.spawn`."""

import os
import shutil


def find_executable(executable: str, path: str | None = None) -> str | None:
    """The program's path, looking in the current folder first."""
    return executable if os.path.isfile(executable) else shutil.which(executable, path=path)
