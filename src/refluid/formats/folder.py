"""Saves and loads a set of files in a folder as one unit.

A save writes its files into a hidden draft folder, and commits them by giving that folder the name
`COMMITTED`: one atomic step. It then moves each file to its place. A load looks in `COMMITTED`
first, so it sees the old set before that step and the new set after it, wherever a save was
killed, except where the user has since changed a file (`pending.py`). The next save completes the
moves. Nothing is locked, so nothing can hang.
"""

import os
import platform
import shutil
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO, TypeVar

from refluid.formats.damage import HEAD_BYTES, DamagedFile, MissingFile, explain_absence, impostor
from refluid.formats.pending import (
    COMMITTED,
    PATIENCE_SECONDS,
    RECORD,
    RESERVED,
    Pending,
    patiently,
    walk,
    write_record,
)
from refluid.ir import EnforceNotMet

Result = TypeVar("Result")
StrPath = str | os.PathLike[str]
Writer = Callable[[IO[bytes]], object]

_DRAFT = f"{RESERVED}draft"
_READY = f"{_DRAFT}-ready"  # a draft whose record of the folder's files is still true
_ABANDONED_AFTER_SECONDS = 24 * 3600
_ATTEMPTS = 100


def save_files(folder: StrPath, writers: Mapping[str, Writer]) -> None:
    """Write the named files, all or none, and leave the folder's other files alone."""
    folder = Path(folder)
    targets = {name: inside(folder, name) for name in writers}
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(folder)
    draft = folder / f"{_DRAFT}-{os.urandom(6).hex()}-{platform.node()}-{os.getpid()}"
    try:
        draft.mkdir()
        for name, write in writers.items():
            _write_draft(draft / name, targets[name], write)
        _sync_folder(draft)
        _commit(draft, folder, writers)
    except OSError as error:
        reason = f"{error.strerror or error}; nothing was saved, and earlier files are intact"
        raise OSError(error.errno, reason, str(folder)) from None
    finally:
        shutil.rmtree(_renamed(draft, _DRAFT, _READY), ignore_errors=True)
        shutil.rmtree(draft, ignore_errors=True)
    _sync_folder(folder)
    try:
        _move_committed(folder)
    except OSError as error:
        warnings.warn(
            f"the save to {folder} is complete, and refluid loads it, but some of its files wait "
            f"in {COMMITTED} ({error}). Close whatever holds them open; the next save moves them",
            stacklevel=2,
        )


def save_file(path: StrPath, write: Writer) -> None:
    """Write one file, whole or not at all."""
    save_files(Path(path).parent, {Path(path).name: write})


class Snapshot:
    """Opens a folder's files, and can tell whether a save has replaced any of them since."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Path, str], tuple[int, int] | None] = {}
        self._pending: dict[Path, Pending] = {}

    def open(self, folder: StrPath, name: str) -> IO[bytes]:
        """The named file of the last complete save."""
        self._seen[Path(folder), name] = None
        file = self._open_newest(Path(folder), name)
        self._seen[Path(folder), name] = _identity(file)
        return file

    def has(self, folder: StrPath, name: str) -> bool:
        """Whether there is such a file."""
        with suppress(MissingFile, DamagedFile):
            self.open(folder, name).close()
            return True
        return False

    def is_current(self) -> bool:
        """Whether opening the same files again would give the same ones."""
        again = Snapshot()
        for folder, name in self._seen:
            with suppress(OSError, EnforceNotMet):
                again.open(folder, name).close()
        return again._seen == self._seen

    def warn(self) -> None:
        """Warn of killed saves whose files compete with the user's."""
        for pending in self._pending.values():
            pending.warn()

    def _open_newest(self, folder: Path, name: str) -> IO[bytes]:
        path, committed = inside(folder, name), folder / COMMITTED / name
        if committed.is_file():
            if folder not in self._pending:
                self._pending[folder] = Pending(folder)
            if Path(name).as_posix() not in self._pending[folder].superseded:
                with suppress(FileNotFoundError):
                    return open(committed, "rb")
        if path.is_file():  # opening a pipe could wait for ever
            return open(path, "rb")
        if folder.is_file():
            with open(folder, "rb") as file:
                message = impostor(str(folder), "a folder", file.read(HEAD_BYTES))
            raise DamagedFile(message or f"{folder} is a file; give the folder that holds {name!r}")
        if not folder.is_dir():
            raise MissingFile(f"there is no file {path}: the folder does not exist")
        present = sorted(entry for entry in os.listdir(folder) if not entry.startswith("."))
        raise MissingFile(f"there is no file {path}: {explain_absence(name, present)}")


def load_files(read: Callable[[Snapshot], Result]) -> Result:
    """What `read` makes of some files. It starts again if a save replaces them meanwhile."""
    for _ in range(_ATTEMPTS):
        snapshot = Snapshot()
        try:
            result = read(snapshot)
        except (EnforceNotMet, OSError):
            if snapshot.is_current():
                raise
        else:
            if snapshot.is_current():
                snapshot.warn()
                return result
    raise EnforceNotMet(
        f"the files were saved over during each of {_ATTEMPTS} attempts to load them; "
        "save less often, or load a copy"
    )


def list_files(folder: Path) -> list[str]:
    """The names of the files of the last complete save, and of the folder's other files."""
    names = {*Pending(folder).names, *walk(folder)}
    return sorted(name for name in names if not name.startswith(RESERVED))


def inside(folder: Path, name: str) -> Path:
    """The path of a file that is named after a variable. It cannot lie outside the folder."""
    path = PureWindowsPath(name)  # knows both kinds of slash
    escapes = path.root or ".." in path.parts or Path(name).drive
    if escapes or not path.parts or "\0" in name or path.parts[0].startswith(RESERVED):
        raise EnforceNotMet(
            f"the name {name!r} does not lead to a file inside {folder}; rename the variable, "
            "or keep all variables in one combined file"
        )
    return folder / name


def _identity(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_mtime_ns


def _write_draft(path: Path, target: Path, write: Writer) -> None:
    # Whatever could stop the file's move must show now, before the commit.
    if target.exists() and not (target.is_file() or target.is_symlink()):
        raise FileExistsError(f"{target} is in the way, and is not a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    if target.is_file():
        shutil.copymode(target, path)


def _commit(draft: Path, folder: Path, names: Iterable[str]) -> None:
    """Fails, and starts again, if another save commits between the record and the rename."""
    ready = _renamed(draft, _DRAFT, _READY)
    record = ready / f"{RECORD}-{os.urandom(6).hex()}"
    for attempts_left in reversed(range(_ATTEMPTS)):
        _move_committed(folder)
        try:
            with suppress(FileNotFoundError):  # still ready from the last attempt
                draft.rename(ready)
            write_record(record, folder, names)
            ready.rename(folder / COMMITTED)
            return
        except OSError:
            if not attempts_left:
                raise
            time.sleep(PATIENCE_SECONDS / _ATTEMPTS)


def _move_committed(folder: Path) -> None:
    """Another process may be doing the same, so a file or folder may be gone already."""
    pending = Pending(folder)
    pending.move()
    # No other save can commit while the record is there, and theirs are now out of date.
    for record in pending.records:
        for ready in folder.glob(f"{_READY}-*"):
            with suppress(FileNotFoundError):
                ready.rename(_renamed(ready, _READY, _DRAFT))
        patiently(record.unlink, True)
    for emptied, _, _ in os.walk(folder / COMMITTED, topdown=False):
        with suppress(OSError):
            os.rmdir(emptied)


def _renamed(draft: Path, old_prefix: str, new_prefix: str) -> Path:
    return draft.with_name(new_prefix + draft.name.removeprefix(old_prefix))


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(f"{_DRAFT}-*"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS or _orphaned(draft):
                # Renamed first, so that a writer that is still alive cannot commit what is left.
                shutil.rmtree(draft.rename(folder / f"{_DRAFT}-{os.urandom(6).hex()}-removed"))


def _orphaned(draft: Path) -> bool:
    """Whether the process that wrote a draft is known to be gone."""
    prefix, _, pid = draft.name.rpartition("-")
    if os.name == "posix" and prefix.endswith(f"-{platform.node()}") and pid.isdecimal():
        try:
            os.kill(int(pid), 0)  # sends nothing
        except ProcessLookupError:
            return True
    return pid == "removed"
