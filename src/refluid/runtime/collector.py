"""Keeping Python's cycle collector from walking a large graph again and again while it grows."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """It would otherwise take half of the time, and more than that for larger programs."""
    global _paused
    if not gc.isenabled():  # by the user, or by another thread that will resume it
        yield
        return
    try:
        _paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _paused
    if _paused:
        _paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)
