"""What Windows and macOS do differently, acted out here. `make wine` runs the real thing."""

import os
import subprocess
import sys

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid.dataset.slots import Slot, read_columns
from refluid.formats import folder, pending


@pytest.fixture(params=["win32", "darwin"])
def no_fork(request, monkeypatch):
    monkeypatch.setattr(sys, "platform", request.param)
    monkeypatch.delattr(os, "fork", raising=False)
    with pytest.warns(UserWarning, match="is read in this process"):
        yield


def test_loaders_with_workers_warn_and_use_one_process(no_fork):
    samples = [[np.float32([i])] for i in range(4)]
    with fluid.dygraph.guard():
        generated = fluid.io.DataLoader.from_generator(capacity=2, use_multiprocess=True)
        generated.set_sample_generator(lambda: iter(samples), 2)
        for loader in generated, fluid.io.DataLoader(samples, batch_size=2, num_workers=2):
            assert [x.numpy().ravel().tolist() for [x] in loader] == [[0, 1], [2, 3]]
    assert [*fluid.io.multiprocess_reader([lambda: "abc", lambda: "x"])()] == [*"axbc"]


def test_a_pipe_command_goes_to_the_system_s_own_shell_on_windows(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("1 7\n")
    shells, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: shells.append(k) or start(*a, **k))
    monkeypatch.setattr(sys, "platform", "win32")
    [[column]] = read_columns(str(tmp_path / "a"), "sort", [Slot("ids", np.dtype("int64"))])
    assert column.values.tolist() == [7] and shells[0]["executable"] is None


def held_open(monkeypatch, times):
    """As Windows does, refuse to replace the file `b` while a reader has it."""
    refusals, replace = iter(range(times)), os.replace

    def refusing(source, target):
        if target.name == "b" and next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)


def save(path, text):
    folder.save_files(path, dict.fromkeys("abc", lambda file: file.write(text)))


def loaded(path):
    def read(snapshot, name):
        with snapshot.open(path, name) as file:
            return file.read()

    return folder.load_files(lambda snapshot: {read(snapshot, name) for name in "abc"})


def test_a_save_waits_for_a_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(pending, "PATIENCE_SECONDS", 60)
    held_open(monkeypatch, 5)
    save(tmp_path, b"new")
    assert {file.read_bytes() for file in tmp_path.iterdir()} == {b"new"}


def test_a_committed_save_never_raises_and_the_next_finishes_it(tmp_path, monkeypatch):
    save(tmp_path, b"old")
    monkeypatch.setattr(pending, "PATIENCE_SECONDS", 0)
    held_open(monkeypatch, 2)
    with pytest.warns(UserWarning, match="is complete"):
        save(tmp_path, b"new")
    with pytest.raises(PermissionError, match="nothing was saved"):
        save(tmp_path, b"refused")
    assert loaded(tmp_path) == {b"new"}
    save(tmp_path, b"last")
    assert {file.read_bytes() for file in tmp_path.iterdir()} == {b"last"}
