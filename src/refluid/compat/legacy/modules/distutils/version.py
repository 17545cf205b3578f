"""`distutils.version`."""

import re
from functools import total_ordering
from typing import Any


@total_ordering
class LooseVersion:
    """Any version string. Its runs of digits compare as numbers, and the rest as text."""

    def __init__(self, vstring: str) -> None:
        self.vstring = vstring
        parts = re.findall(r"\d+|[a-z]+|[^\da-z.]+", vstring)
        self.version: Any = [int(part) if part.isdigit() else part for part in parts]

    def _key(self) -> Any:
        return self.version

    def _key_of(self, other: Any) -> Any:
        return (type(self)(other) if isinstance(other, str) else other)._key()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | type(self)) and self._key() == self._key_of(other)

    def __lt__(self, other: Any) -> bool:
        return self._key() < self._key_of(other)

    def __str__(self) -> str:
        return self.vstring

    def __repr__(self) -> str:
        return f"{type(self).__name__} ({self.vstring!r})"


class StrictVersion(LooseVersion):
    """Two or three numbers, and perhaps a pre-release such as `b1`, which sorts first."""

    def __init__(self, vstring: str) -> None:
        if not (match := re.fullmatch(r"(\d+)\.(\d+)(?:\.(\d+))?(?:([ab])(\d+))?", vstring)):
            raise ValueError(f"invalid version number {vstring!r}")
        *numbers, stage, count = match.groups()
        self.vstring = vstring
        self.version = tuple(int(number or 0) for number in numbers)
        self.prerelease = (stage, int(count)) if stage else None

    def _key(self) -> Any:
        return self.version, self.prerelease is None, self.prerelease
