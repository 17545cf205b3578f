"""`distutils.dir_util`."""

import os
import shutil
from pathlib import Path


def mkpath(name: str, mode: int = 0o777) -> list[str]:
    """Make a folder and its parents, and return those that are new."""
    new = [str(folder) for folder in [Path(name), *Path(name).parents] if not folder.exists()]
    os.makedirs(name or ".", mode, exist_ok=True)
    return new[::-1]


def copy_tree(src: str, dst: str) -> list[str]:
    """Copy a folder's contents into another, and return the files written."""
    written: list[str] = []

    def copy(source: str, target: str) -> None:
        written.append(shutil.copy2(source, target))

    shutil.copytree(src, dst, copy_function=copy, dirs_exist_ok=True)
    return written


def remove_tree(directory: str) -> None:
    """Delete a folder and its contents."""
    shutil.rmtree(directory)
