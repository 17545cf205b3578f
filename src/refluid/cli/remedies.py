"""Advice for the errors that today's Python and libraries raise in a program of Fluid's time."""

import re
import sys

from refluid.compat.legacy import restores

_OLD_NUMPY = (
    "refluid: NumPy 2.4 no longer takes an array of one element for a number. Install an earlier "
    'one with `pip install "numpy<2.4"`, as refluid[legacy] does, or call the array\'s .item()'
)
_LEGACY = "refluid: this worked in Fluid's time, and `refluid run --legacy` puts it back"
_REFUSALS = re.compile(
    r"Descriptors cannot( not)? be created directly"
    r"|load(_all)?\(\) missing 1 required positional argument: 'Loader'"
    r"|binary mode of fromstring"
    r"|'numpy.ndarray' object has no attribute 'tostring'"
    r"|'ImageDraw' object has no attribute 'textsize'"
    r"|'(FreeTypeFont|ImageFont)' object has no attribute 'getsize'"
    r"|Population must be a sequence"
)
_MISSING_NAMES = (
    r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'",
    r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'",
    r"`(?P<module>np)\.(?P<name>\w+)` was removed",
    r"No module named '(?P<module>\w+)'(?P<name>)",
)


def remedy(error: BaseException, legacy: bool) -> str | None:
    """What to do about an error, if it is of a known kind. `legacy` says whether that is on."""
    # NumPy gives its refusal as the cause when an array is assigned to an element.
    text = f"{error} {error.__cause__}"
    if "only 0-dimensional arrays can be converted" in text and _numpy_version() >= (2, 4):
        return _OLD_NUMPY
    is_restored = _REFUSALS.search(text) or any(map(restores, _missing_names(text)))
    return _LEGACY if is_restored and not legacy else None


def _missing_names(text: str) -> list[str]:
    matches = filter(None, (re.match(pattern, text) for pattern in _MISSING_NAMES))
    return [f"{'numpy' if m['module'] == 'np' else m['module']}.{m['name']}" for m in matches]


def _numpy_version() -> tuple[int, ...]:
    version = getattr(sys.modules.get("numpy"), "__version__", "0.0")
    return tuple(map(int, version.split(".")[:2]))
