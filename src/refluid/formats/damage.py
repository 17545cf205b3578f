"""Errors for files that are not what they should be."""

import re

from refluid.ir import EnforceNotMet

HEAD_BYTES = 512
"""How much of a file's beginning `explain` wants."""

_UNPACK = "unpack it, and load what is inside"
_IMPOSTORS = [  # how a file starts, what it is then, and the remedy
    (rb"\Z", "empty", "copy or download it again"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (rb"(\.\./)*(\.git|/annex)/", "a git-annex pointer", "fetch the real file: `git annex get`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)",
        "a web page",
        "the download gave a page in place of the file; fetch it again from a direct link",
    ),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh[1-9]", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    (rb"\x93NUMPY", "a NumPy file", "read it with numpy.load"),
    (rb'\s*\{\s*"', "JSON", "refluid reads Fluid's binary files, not Paddle 3's JSON programs"),
    (rb"\x00{64,}\Z", "filled with zero bytes", "copy or download it again"),
]


# Fluid's loaders raise different classes for one fault, so each of these is all of them.
class DamagedFile(EnforceNotMet, ValueError, RuntimeError):
    """A file cannot be read as what it should be."""


class MissingFile(EnforceNotMet, FileNotFoundError, ValueError):
    """A file or its folder is not there."""


class Mismatch(EnforceNotMet, RuntimeError, AssertionError):
    """Saved values do not fit the program."""


def explain(source: str, expected: str, head: bytes, cause: object) -> str:
    """The message for a file that failed to parse: what it is instead, or else the cause."""
    return impostor(source, expected, head) or (
        f"cannot read {source} as {expected}: {cause}.\n"
        "The file is damaged, cut short or of another kind; copy or download it again."
    )


def impostor(source: str, expected: str, head: bytes) -> str | None:
    """The message for a file whose beginning shows it to be something else, if it does."""
    for start, what, remedy in _IMPOSTORS:
        if re.match(start, head):
            return f"{source} is {what}, not {expected}; {remedy}"
    return None
