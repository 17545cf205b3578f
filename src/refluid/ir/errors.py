"""The exceptions that Fluid programs catch, and the place in the user's code to blame."""

import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class EnforceNotMet(Exception):
    """An operator, a feed or a file broke one of the engine's rules."""

    explained = False  # whether the message already names the operator and its variables


class DtypeError(EnforceNotMet, TypeError):
    """A value of the wrong type. Fluid raises either base class, depending on who notices."""


class EOFException(Exception):
    """A reader has given its last batch."""


def need(condition: object, message: str) -> None:
    """Raise EnforceNotMet unless the condition holds."""
    if not condition:
        raise EnforceNotMet(message)


def calling_site() -> str:
    """`file:line` of the innermost caller outside refluid."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, *_WRAPPERS)):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


# `with` blocks and decorators reach us through these.
_WRAPPERS = tuple(
    os.path.join(os.path.dirname(os.__file__), name) for name in ("contextlib.py", "functools.py")
)
