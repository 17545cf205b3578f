"""Numbered checkpoints in Fluid's layout. A folder gets its number only once it is complete."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from refluid.fluid import io
from refluid.formats.folder import save_file
from refluid.ir import EnforceNotMet

_PREFIX = "__paddle_fleet_checkpoint__"
_VALUES, _STATUS = "_paddle_fleet_param__", "fleet_train_status"


class TrainStatus:
    """How far training has come: the number of the last epoch that was completed."""

    def __init__(self, epoch_no: int = -1) -> None:
        self._epoch_no = epoch_no

    def next(self) -> int:
        """The epoch to go on with."""
        return self._epoch_no + 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainStatus) and self._epoch_no == other._epoch_no

    def __ne__(self, other: object) -> bool:
        return not self == other


def numbers(root: str, fs: Any) -> list[int]:
    """The complete checkpoints under a path, oldest first."""
    matches = (re.fullmatch(rf"{_PREFIX}\.([0-9]+)", name) for name in fs.list_dirs(root))
    return sorted(int(match[1]) for match in matches if match)


def save(root: str, fs: Any, cache: str, program: Any, status: TrainStatus) -> None:
    """Write the checkpoint that follows the last."""
    if not fs.stat(root):
        fs.mkdir(root)
    final = _folder(root, max(numbers(root, fs), default=-1) + 1)
    draft = f"{final}.tmp"
    fs.delete(draft)
    with _on_this_machine(draft, fs, cache) as folder:
        io.save_persistables(None, folder, program, _VALUES)
        text = json.dumps({"epoch_no": int(status._epoch_no)})
        save_file(Path(folder, _STATUS), lambda file: file.write(text.encode()))
        if folder != draft:
            fs.upload(folder, draft)
    fs.mv(draft, final)


def load(root: str, fs: Any, cache: str, program: Any) -> TrainStatus | None:
    """Load the last checkpoint, if there is one."""
    if not (saved := numbers(root, fs)):
        return None
    last = _folder(root, saved[-1])
    with _on_this_machine(last, fs, cache) as folder:
        if folder != last:
            fs.download(last, folder)
        try:
            status = TrainStatus(int(json.loads(Path(folder, _STATUS).read_bytes())["epoch_no"]))
        except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
            raise EnforceNotMet(
                f"{last}/{_STATUS} is missing or damaged ({error!r:.80}); "
                "remove that folder to resume from the checkpoint before it"
            ) from None
        io.load_persistables(None, folder, program, _VALUES)
    return status


def keep_last(root: str, fs: Any, count: int) -> None:
    """Remove all but the newest checkpoints. One always stays."""
    for number in numbers(root, fs)[: -max(count, 1)]:
        fs.rmr(_folder(root, number))


def _folder(root: str, number: int) -> str:
    return f"{root}/{_PREFIX}.{number}"


@contextmanager
def _on_this_machine(folder: str, fs: Any, cache: str) -> Iterator[str]:
    """The folder itself, or if it is remote, a passing path inside `cache`."""
    if fs.need_upload_download():
        Path(cache).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as temporary:
            yield f"{temporary}/{_PREFIX}"
    else:
        yield folder
