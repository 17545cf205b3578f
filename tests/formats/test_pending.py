"""What the user does to a folder after a killed save counts, as if that save had finished."""

import os
import shutil
import time

import pytest

from refluid.formats.folder import list_files, load_files, save_file, save_files
from refluid.formats.pending import COMMITTED, RECORD

NAMES = "abcd"


def save(folder, content):
    save_files(folder, dict.fromkeys(NAMES, lambda file: file.write(content)))


def load(folder, names=NAMES):
    def read(snapshot, name):
        with snapshot.open(folder, name) as file:
            return file.read()

    return load_files(lambda snapshot: [read(snapshot, name) for name in names])


def save_another(folder):
    save_file(folder / "other", lambda file: None)
    return [(folder / name).read_bytes() for name in NAMES]


@pytest.fixture
def killed(tmp_path, monkeypatch):
    def kill(moves, before=b"old"):
        def replace(source, target, replace=os.replace, left=iter(range(moves))):  # noqa: B008
            if next(left, None) is None:
                raise KeyboardInterrupt
            replace(source, target)

        folder = tmp_path / "latest"
        if before:
            save(folder, before)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", replace)
            save(folder, b"new")
        time.sleep(0.02)  # file times are coarse
        return folder

    return kill


@pytest.mark.parametrize("moves", [0, 2])
@pytest.mark.parametrize("before", [None, b"old"])
@pytest.mark.parametrize("restored", [b"old", b"best"])
def test_restored_files_are_neither_hidden_nor_overwritten(killed, moves, before, restored):
    folder = killed(moves, before)
    for name in NAMES:
        (folder / name).write_bytes(restored)
    with pytest.warns(UserWarning, match="have been changed since"):
        assert load(folder) == [restored] * 4
    with pytest.warns(UserWarning, match="existed twice"):
        assert save_another(folder) == [restored] * 4


@pytest.mark.filterwarnings("ignore")
def test_one_file_can_be_replaced_and_another_removed(killed):
    folder = killed(0)
    (folder / "a").write_bytes(b"mine")
    (folder / "b").unlink()
    assert list_files(folder) == ["a", "c", "d"]
    assert load(folder, "acd") == [b"mine", b"new", b"new"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
def test_a_copy_of_the_folder_holds_the_killed_save(killed, tmp_path, copy):
    folder = shutil.copytree(killed(2), tmp_path / "copy", copy_function=copy)
    assert load(folder) == save_another(folder) == [b"new"] * 4
    assert not list(folder.glob(".*"))


@pytest.mark.filterwarnings("ignore")
def test_the_old_files_can_be_restored_in_a_copy(killed, tmp_path):
    folder = shutil.copytree(killed(2), tmp_path / "copy")
    for name in NAMES:
        (folder / name).write_bytes(b"old")
    assert load(folder) == [b"old"] * 4


def test_a_save_with_no_record_still_counts_and_loses_nothing(killed):
    folder = killed(0)
    [record] = (folder / COMMITTED).glob(f"{RECORD}*")
    record.unlink()
    assert load(folder) == [b"new"] * 4
    (folder / "a").write_bytes(b"mine")
    with pytest.warns(UserWarning, match="remove that folder to use yours"):
        assert load(folder) == [b"new"] * 4
    with pytest.warns(UserWarning, match="existed twice"):
        assert save_another(folder) == [b"new"] * 4
    assert [path.read_bytes() for path in folder.glob(".*/*")] == [b"mine"]
