"""`imghdr`: an image's format, from its first bytes."""

import os
import re
from typing import IO

_SIGNATURES = {
    "bmp": rb"BM",
    "exr": rb"\x76\x2f\x31\x01",
    "gif": rb"GIF8[79]a",
    "jpeg": rb".{6}(JFIF|Exif)|\xff\xd8\xff\xdb",
    "pbm": rb"P[14]\s",
    "pgm": rb"P[25]\s",
    "png": rb"\x89PNG\r\n\x1a\n",
    "ppm": rb"P[36]\s",
    "rast": rb"\x59\xa6\x6a\x95",
    "rgb": rb"\x01\xda",
    "tiff": rb"MM|II",
    "webp": rb"RIFF.{4}WEBP",
    "xbm": rb"#define ",
}


def what(file: str | os.PathLike[str] | IO[bytes], h: bytes | None = None) -> str | None:
    """The format of a file, or of the bytes `h`. None if it is not an image."""
    if h is None:
        h = _header(file)
    return next((name for name, start in _SIGNATURES.items() if re.match(start, h, re.S)), None)


def _header(file: str | os.PathLike[str] | IO[bytes]) -> bytes:
    if isinstance(file, str | os.PathLike):
        with open(file, "rb") as opened:
            return opened.read(32)
    position, header = file.tell(), file.read(32)
    file.seek(position)
    return header
