"""CIFAR-10 and CIFAR-100. A sample is 3,072 float32 pixels in [0, 1], in CHW order, and a class."""

import io
from collections.abc import Iterator

import numpy as np

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import tar_files
from refluid.compat.python2 import to_text
from refluid.fluid.background import Reader
from refluid.formats.damage import DamagedFile
from refluid.formats.folder import StrPath
from refluid.formats.pickles import read_state
from refluid.values import Array

__all__ = ["test10", "test100", "train10", "train100"]

URL_PREFIX = "https://dataset.bj.bcebos.com/cifar/"
CIFAR10_URL = URL_PREFIX + "cifar-10-python.tar.gz"
CIFAR100_URL = URL_PREFIX + "cifar-100-python.tar.gz"
CIFAR10_MD5 = "c58f30108f718f92721af3b95e74349a"
CIFAR100_MD5 = "eb9058c3a382ffc7106e4002c42a8d85"


def train10(cycle: bool = False) -> Reader:
    """A reader of CIFAR-10's training set. With `cycle`, it never ends."""
    return reader_creator(_cifar10(), "data_batch", cycle)


def test10(cycle: bool = False) -> Reader:
    """A reader of CIFAR-10's test set. With `cycle`, it never ends."""
    return reader_creator(_cifar10(), "test_batch", cycle)


def train100() -> Reader:
    """A reader of CIFAR-100's training set, with the fine labels."""
    return reader_creator(_cifar100(), "train")


def test100() -> Reader:
    """A reader of CIFAR-100's test set, with the fine labels."""
    return reader_creator(_cifar100(), "test")


def fetch() -> None:
    """Fill the cache."""
    _cifar10()
    _cifar100()


def reader_creator(filename: StrPath, sub_name: str, cycle: bool = False) -> Reader:
    """A reader of the archive's pickled batches that have `sub_name` in their names."""

    def reader() -> Iterator[tuple[Array, int]]:
        while True:
            for name, data in tar_files(filename, lambda name: sub_name in name):
                for pixels, label in _read_batch(data, f"{name} in {filename}"):
                    yield (pixels / 255.0).astype(np.float32), int(label)
            if not cycle:
                return

    return reader


def _read_batch(data: bytes, source: str) -> Iterator[tuple[Array, int]]:
    state = read_state(io.BytesIO(data), source)  # pickle.load could run code from the file
    batch = {to_text(key): value for key, value in state.items()}
    labels = batch.get("labels", batch.get("fine_labels"))
    if labels is None or "data" not in batch:
        raise DamagedFile(f"{source} is not a CIFAR batch: it lacks the data or the labels")
    return zip(batch["data"], labels)


def _cifar10() -> str:
    return common.download(CIFAR10_URL, "cifar", CIFAR10_MD5)


def _cifar100() -> str:
    return common.download(CIFAR100_URL, "cifar", CIFAR100_MD5)
