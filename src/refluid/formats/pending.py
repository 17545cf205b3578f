"""Files that a save has committed, but not yet moved to their places.

After a kill they may wait for days, and meanwhile the user may replace or remove the files in those
places. A record that is committed with them says what each place held, so that such a change wins.
"""

import json
import os
import time
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

RESERVED = ".refluid-"
COMMITTED = f"{RESERVED}committed"
RECORD = f"{RESERVED}record"
_SET_ASIDE = f"{RESERVED}set-aside"
_SAMPLE_BYTES = 65536
PATIENCE_SECONDS = 10 if os.name == "nt" else 0


class _Fingerprint(NamedTuple):
    contents: str = ""  # the size and a checksum of both ends, which a copy keeps; "" for no file
    times: str = ""  # which any write or copy changes


def write_record(path: Path, folder: Path, names: Iterable[str]) -> None:
    """Describe each new file beside `path`, and the file in `folder` that it is to replace."""
    pairs = {
        Path(name).as_posix(): [_fingerprint(folder / name), _fingerprint(path.parent / name)]
        for name in names
    }
    path.write_text(json.dumps(pairs))


class Pending:
    """What waits in a folder's `COMMITTED`. Other processes may be moving it meanwhile."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._committed = folder, folder / COMMITTED
        found = walk(self._committed)
        self.records = [self._committed / name for name in found if name.startswith(RECORD)]
        waiting = [name for name in found if not name.startswith(RECORD)]
        record = self._read_record()
        changed = self._changed(waiting, record) if record else []
        # A place that another process has just filled is no change of the user's.
        changed = [name for name in changed if (self._committed / name).exists()]
        self.superseded = changed if all(map(Path.exists, self.records)) else []
        self.names = [name for name in waiting if name not in self.superseded]
        # The first release wrote no record. A later file may then be the user's, or part of a copy.
        self.doubtful = [] if self.records else [name for name in waiting if self._is_later(name)]

    def warn(self) -> None:
        """Say which file counts, where there are two."""
        if self.superseded:
            warnings.warn(
                f"a save to {self._folder} was killed, and {self.superseded!r:.200} have been "
                f"changed since. The changes count, not that save's files in {COMMITTED}",
                stacklevel=2,
            )
        if self.doubtful:
            warnings.warn(
                f"a save to {self._folder} was killed, and its files in {COMMITTED} count. If you "
                f"have replaced {self.doubtful!r:.200} since, remove that folder to use yours",
                stacklevel=2,
            )

    def move(self) -> None:
        """Put the files in their places. Where two compete, the other one is kept in a folder."""
        losers = {name: self._committed / name for name in self.superseded}
        losers |= {name: self._folder / name for name in self.doubtful}
        if losers:
            aside = self._folder / f"{_SET_ASIDE}-{os.urandom(6).hex()}"
            for name, path in losers.items():
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    patiently(path.rename, aside / name)
            warnings.warn(
                f"{list(losers)!r:.200} existed twice after a killed save; the versions that did "
                f"not count are now in {aside}, which may be removed",
                stacklevel=2,
            )
        for name in self.names:
            with suppress(FileNotFoundError):
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                patiently(os.replace, self._committed / name, self._folder / name)

    def _read_record(self) -> dict[str, list[_Fingerprint]]:
        for path in self.records:
            # A power cut may leave it empty, and Windows refuses one that is being removed.
            with suppress(FileNotFoundError, PermissionError, ValueError):
                pairs = json.loads(path.read_text())
                return {name: [_Fingerprint(*each) for each in pairs[name]] for name in pairs}
        return {}

    def _changed(self, waiting: list[str], record: dict[str, list[_Fingerprint]]) -> list[str]:
        now = {name: _fingerprint(self._folder / name) for name in record}
        moved = record.keys() - waiting
        rolled_back = any(
            "" != now[name].contents == record[name][0].contents != record[name][1].contents
            for name in moved
        )

        def is_changed(name: str) -> bool:
            old, new = record[name]
            if now[name].contents != old.contents:
                return True
            # The old contents may have been restored. In a copy of the folder, all times differ.
            is_copy = _fingerprint(self._committed / name).times != new.times
            return bool(old.contents) and (rolled_back or (now[name] != old and not is_copy))

        return [name for name in waiting if name in record and is_changed(name)]

    def _is_later(self, name: str) -> bool:
        try:
            visible, waiting = (self._folder / name).stat(), (self._committed / name).stat()
        except FileNotFoundError:
            return False
        return visible.st_ctime_ns > waiting.st_ctime_ns


def patiently(change: Callable[..., object], *arguments: object) -> None:
    """Windows cannot move or remove a file while any process has it open, so wait for readers."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            change(*arguments)
            return
        time.sleep(0.001)
    change(*arguments)


def walk(folder: Path) -> list[str]:
    """The relative paths of all the files under a folder, which need not exist."""
    return [
        Path(parent, name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder)
        for name in names
    ]


def _fingerprint(path: Path) -> _Fingerprint:
    with suppress(OSError):
        if path.is_file():  # opening a pipe could wait for ever
            with open(path, "rb") as file:
                status, head = os.fstat(file.fileno()), file.read(_SAMPLE_BYTES)
                file.seek(max(status.st_size - _SAMPLE_BYTES, len(head)))
                checksum = zlib.crc32(head + file.read(_SAMPLE_BYTES))
            times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
            return _Fingerprint(f"{status.st_size} {checksum}", times)
    return _Fingerprint()
