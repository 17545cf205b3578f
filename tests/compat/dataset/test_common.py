import hashlib
import http.server
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid.compat.dataset import common

BODY = b"samples" * 1000
MD5 = hashlib.md5(BODY).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """The first part of the path chooses how to answer."""

    def do_GET(self):
        self.server.requests.append(self.path)
        kind = self.path.split("/")[1]
        if kind == "flaky":
            kind = "cut" if len(self.server.requests) < 3 else "whole"
        self.send_response({"absent": 404, "moved": 302}.get(kind, 200))
        self.send_header("Location", "/whole/data.bin")
        if kind in ("whole", "cut"):
            self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write({"whole": BODY, "unsized": BODY, "cut": BODY[:99]}.get(kind, b"<html>"))

    def log_message(self, *args):
        pass


@pytest.fixture
def server(reachable):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        reachable.add(server.server_address)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["whole", "unsized", "moved", "flaky"])
def test_a_file_is_downloaded_once(kind, server, home):
    url = f"{server.url}/{kind}/set%2Fdata.bin"
    assert common.download(url, "set", MD5) == str(home / "set/set%2Fdata.bin")
    assert server.requests[0] == f"/{kind}/set%2Fdata.bin"
    assert contents(home / "set") == {"set%2Fdata.bin": BODY}
    server.requests.clear()
    assert common.md5file(common.download(url, "set", MD5)) == MD5
    assert server.requests == []


def test_any_name_and_no_checksum(server, home):
    common.download(f"{server.url}/whole/两 个.bin", "set", None, "mine")
    assert contents(home / "set") == {"mine": BODY}


@pytest.mark.parametrize(
    ("kind", "checksum", "cause"),
    [
        ("absent", MD5, "404"),
        ("cut", MD5, "only 99 of 7,000 bytes"),
        ("cut", None, "only 99 of 7,000 bytes"),
        ("login", MD5, "the server's file has the MD5 checksum"),
    ],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(kind, checksum, cause, server, home):
    url = f"{server.url}/{kind}/data.bin"
    with pytest.raises(RuntimeError, match=cause) as caught:
        common.download(url, "set", checksum)
    assert f"Get {url} " in str(caught.value)
    assert f"save it as {home / 'set/data.bin'}" in str(caught.value)
    assert (contents(home / "set"), len(server.requests)) == ({}, 3)


def test_a_refused_connection_is_an_os_error(reachable):
    with socket.socket() as idle:  # holds a port, and does not listen
        idle.bind(("127.0.0.1", 0))
        reachable.add(idle.getsockname())
        with pytest.raises(OSError, match=r"data\.bin is not in the cache.*refused"):
            common.download(f"http://127.0.0.1:{idle.getsockname()[1]}/data.bin", "set", MD5)


def test_an_interrupted_download_leaves_nothing(server, home, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        common.download(f"{server.url}/whole/data.bin", "set", MD5)
    assert contents(home / "set") == {}


def test_a_file_with_another_checksum_gives_way_only_to_the_right_one(server, home):
    common.must_mkdirs(home / "set")
    (home / "set/data.bin").write_bytes(b"mine")
    message = f"has the MD5 checksum {hashlib.md5(b'mine').hexdigest()} instead of {MD5}"
    for kind in "absent", "cut", "login":
        with pytest.raises(RuntimeError, match=message):
            common.download(f"{server.url}/{kind}/data.bin", "set", MD5)
        assert contents(home / "set") == {"data.bin": b"mine"}
    common.download(f"{server.url}/whole/data.bin", "set", MD5)
    assert contents(home / "set") == {"data.bin": BODY}


def test_split_makes_fluid_s_parts():
    common.split(lambda: range(8), 3, "%d.json", json.dump)
    assert contents(Path()) == {"0.json": b"[0, 1, 2, 3]", "1.json": b"[4, 5, 6]", "2.json": b"[7]"}
    assert list(common.cluster_files_reader("*.json", 2, 0, json.load)()) == [0, 1, 2, 3, 7]


@given(st.integers(0, 12), st.integers(1, 5), st.integers(1, 3))
def test_trainers_share_every_sample_once(count, line_count, trainers):
    with tempfile.TemporaryDirectory() as folder:
        common.split(lambda: range(count), line_count, f"{folder}/%05d.pickle")
        readers = [common.cluster_files_reader(f"{folder}/*", trainers, n) for n in range(trainers)]
        assert sorted(sample for reader in readers for sample in reader()) == list(range(count))


def test_importing_makes_no_folder_and_loads_no_heavy_library(tmp_path):
    script = (
        "import sys, refluid; refluid.install(); import paddle.dataset.mnist;"
        "print(paddle.dataset.common.DATA_HOME);"
        "print({'cv2', 'PIL', 'scipy', 'nltk', 'matplotlib', 'rarfile'} & set(sys.modules))"
    )
    environment = os.environ | {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.splitlines() == [f"{tmp_path}/.cache/paddle/dataset", "set()"]
    assert os.listdir(tmp_path) == []
