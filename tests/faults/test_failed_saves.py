"""Whatever stops a save, a load afterwards gives one whole generation."""

import errno
import os
import resource
import signal
import sys

import numpy as np
import pytest
from saved_models import WAYS_TO_SAVE, Tagger, in_child

from refluid import fluid

FILE_CALLS = {"chmod", "flush", "mkdir", "open", "rename", "replace", "rmdir", "write"}


def generation(tagger, load, folder):
    """The one number that every loaded value holds."""
    with fluid.scope_guard(scope := fluid.Scope()):
        load(tagger, folder)
    values = [np.ravel(scope.var(name).get_tensor()) for name in scope.local_var_names()]
    [number] = np.unique(np.concatenate(values))
    return number


def count_file_calls(save, fatal=-1):
    """Run `save`, and die at the file call of that number, just before or after it."""
    count = 0

    def watch(frame, event, function):
        nonlocal count
        if event in ("c_call", "c_return") and function.__name__ in FILE_CALLS:
            if count == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            count += 1

    sys.setprofile(watch)
    try:
        save()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_kill_at_any_moment(way, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)  # slow, and only a power cut needs it
    (save, load), tagger = WAYS_TO_SAVE[way], Tagger()
    (tmp_path / "notes").write_text("mine")
    outcomes = []
    save(tagger, tmp_path)
    calls = count_file_calls(lambda: save(tagger, tmp_path))
    for moment in np.linspace(0, calls - 1, 50, dtype=int):
        tagger.fill(1)
        save(tagger, tmp_path)
        assert not list(tmp_path.glob(".*")), "a save clears away what a killed one left"
        tagger.fill(2)
        code = in_child(lambda at=moment: count_file_calls(lambda: save(tagger, tmp_path), at))
        assert code == -signal.SIGKILL
        outcomes.append(generation(tagger, load, tmp_path))
    assert outcomes == sorted(outcomes) and set(outcomes) == {1, 2}
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("limit", [0, 2000], ids=["no space", "midway"])
@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_failed_write_raises_and_keeps_the_old_files(way, limit, tmp_path):
    def save_within_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(OSError, match="earlier files are intact") as caught:
            save(tagger, tmp_path)
        return caught.value.errno

    (save, load), tagger = WAYS_TO_SAVE[way], Tagger()
    tagger.fill(1)
    save(tagger, tmp_path)
    tagger.fill(2)
    assert in_child(save_within_limit) == errno.EFBIG
    assert generation(tagger, load, tmp_path) == 1 and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_links_at_the_destination_are_replaced_and_not_followed(way, tmp_path):
    (save, load), tagger, folder = WAYS_TO_SAVE[way], Tagger(), tmp_path / "模型 1"
    (tmp_path / "elsewhere").write_text("mine")
    save(tagger, folder)
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        path.unlink()
        path.symlink_to(tmp_path / "elsewhere")
    tagger.fill(2)
    save(tagger, folder)
    assert generation(tagger, load, folder) == 2
    assert (tmp_path / "elsewhere").read_text() == "mine"
