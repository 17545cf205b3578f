import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from refluid.formats import folder as folders
from refluid.formats.folder import list_files, load_files, save_file, save_files
from refluid.ir import EnforceNotMet

NAMES = ["a", "encoder/层 1", "z"]


def save(folder, content):
    save_files(folder, dict.fromkeys(NAMES, lambda file: file.write(content)))


def contents(snapshot, folder):
    found = set()
    for name in NAMES:
        with snapshot.open(folder, name) as file:
            found.add(file.read())
    return found


def load(folder):
    return load_files(lambda snapshot: contents(snapshot, folder))


def test_a_save_leaves_plain_files_and_keeps_the_others(tmp_path):
    (tmp_path / "notes").write_text("mine")
    save(tmp_path, b"old")
    (tmp_path / "a").chmod(0o600)
    save(tmp_path, b"new")
    assert sorted(os.listdir(tmp_path)) == ["a", "encoder", "notes", "z"]
    assert {(tmp_path / name).read_bytes() for name in NAMES} == {b"new"}
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_a_failed_write_raises_and_changes_nothing(tmp_path):
    def fail(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path, b"old")
    with pytest.raises(OSError, match="nothing was saved") as caught:
        save_files(tmp_path, {"a": lambda file: file.write(b"new"), "z": fail})
    assert caught.value.errno == errno.ENOSPC
    assert load(tmp_path) == {b"old"} and len(os.listdir(tmp_path)) == 3


def test_a_folder_in_a_files_place_stops_the_save_before_any_change(tmp_path):
    (tmp_path / "z").mkdir()
    with pytest.raises(OSError, match="z is in the way"):
        save(tmp_path, b"new")
    assert list_files(tmp_path) == []


def test_a_committed_save_counts_before_its_files_have_moved(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(folders, "_move_committed", lambda folder: None)
        save(tmp_path, b"new")
    assert load(tmp_path) == {b"new"} and list_files(tmp_path) == NAMES
    save_file(tmp_path / "other", lambda file: file.write(b""))
    assert (tmp_path / "a").read_bytes() == b"new" and not list(tmp_path.glob(".*"))


def test_a_load_that_a_save_overtakes_starts_again(tmp_path):
    pending = [b"new"]

    def read(snapshot):
        with snapshot.open(tmp_path, "a") as first:
            if pending:
                save(tmp_path, pending.pop())
            with snapshot.open(tmp_path, "z") as last:
                return first.read(), last.read()

    save(tmp_path, b"old")
    assert load_files(read) == (b"new", b"new")


def test_savers_and_loaders_may_run_at_once(tmp_path):
    def save_and_load(generation):
        save(tmp_path, bytes([generation]))
        return len(load(tmp_path))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(save_and_load, range(30))) == {1}


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "..\\x", "", ".", "a\0b"])
def test_a_name_cannot_lead_outside(tmp_path, name):
    with pytest.raises(EnforceNotMet, match="does not lead to a file inside"):
        save_files(tmp_path / "model", {name: lambda file: None})
    with pytest.raises(EnforceNotMet, match="does not lead to a file inside"):
        load_files(lambda snapshot: snapshot.open(tmp_path / "model", name))
    assert not os.listdir(tmp_path)
