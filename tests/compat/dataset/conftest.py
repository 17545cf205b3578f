import socket

import pytest
from compat.dataset import tiny_cache

from refluid.compat import dataset


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty cache and current folder, and nothing remembered from another test."""
    monkeypatch.setattr(dataset.common, "DATA_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(dataset.movielens, "MOVIE_INFO", None)
    monkeypatch.setattr(dataset.uci_housing, "UCI_TRAIN_DATA", None)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def reachable(monkeypatch):
    """The addresses that a test may connect to: those of the servers that it starts."""
    addresses, connect = set(), socket.create_connection

    def guarded(address, *args, **kwargs):
        if address not in addresses:
            pytest.fail(f"a test tried to reach {address}")
        return connect(address, *args, **kwargs)

    monkeypatch.setattr(socket, "create_connection", guarded)
    monkeypatch.setenv("no_proxy", "*")
    return addresses


@pytest.fixture
def checksums(home, monkeypatch):
    """Fills the cache with the tiny archives, and makes the modules expect them."""
    checksums = tiny_cache.fill(home)
    for constant, checksum in checksums.items():
        monkeypatch.setattr(f"refluid.compat.dataset.{constant}", checksum)
    return checksums
