"""Imports the libraries that only some data sets need."""

from importlib import import_module
from typing import Any

_PACKAGES = {"PIL": "pillow", "cv2": "opencv-python-headless"}


def require(module: str) -> Any:
    """The named module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        top = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"this part of paddle.dataset needs {top} ({error}); "
            f"run `pip install {_PACKAGES.get(top, top)}`",
            name=error.name,
        ) from None
