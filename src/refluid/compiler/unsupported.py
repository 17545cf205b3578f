"""How a kernel declines. Nothing else makes the engine take a slower path."""

import os

force_kernels = os.environ.get("REFLUID_OPTIMIZE") == "force"
"""Whether kernels take work of any size. It is for testing them on small inputs."""


class Unsupported(Exception):
    """A kernel does not cover a case. The message is the reason that `refluid explain` prints."""


def require(condition: object, reason: str) -> None:
    """Decline a case that the kernel would get wrong."""
    if not condition:
        raise Unsupported(reason)


def worthwhile(condition: object, reason: str = "the work is too small to gain") -> None:
    """Decline a case that the kernel could do, but no faster than the next one."""
    if not (condition or force_kernels):
        raise Unsupported(reason)
