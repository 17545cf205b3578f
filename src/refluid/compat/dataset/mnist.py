"""MNIST digits. A sample is 784 float32 pixels in [-1, 1], and the digit."""

import gzip
import math
from collections.abc import Iterator

import numpy as np

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import reporting_damage
from refluid.fluid.background import Reader
from refluid.formats.damage import DamagedFile
from refluid.formats.folder import StrPath
from refluid.values import Array

__all__ = ["test", "train"]

URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
TRAIN_IMAGE_URL = URL_PREFIX + "train-images-idx3-ubyte.gz"
TRAIN_LABEL_URL = URL_PREFIX + "train-labels-idx1-ubyte.gz"
TEST_IMAGE_URL = URL_PREFIX + "t10k-images-idx3-ubyte.gz"
TEST_LABEL_URL = URL_PREFIX + "t10k-labels-idx1-ubyte.gz"
TRAIN_IMAGE_MD5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873"
TRAIN_LABEL_MD5 = "d53e105ee54ea40749a09fcbcd1e9432"
TEST_IMAGE_MD5 = "9fb629c4189551a2d022fa330f9573f3"
TEST_LABEL_MD5 = "ec29112dd5afa0611ce80d1b7f02629c"


def train() -> Reader:
    """A reader of the 60,000 training images."""
    images = common.download(TRAIN_IMAGE_URL, "mnist", TRAIN_IMAGE_MD5)
    return reader_creator(images, common.download(TRAIN_LABEL_URL, "mnist", TRAIN_LABEL_MD5), 100)


def test() -> Reader:
    """A reader of the 10,000 test images."""
    images = common.download(TEST_IMAGE_URL, "mnist", TEST_IMAGE_MD5)
    return reader_creator(images, common.download(TEST_LABEL_URL, "mnist", TEST_LABEL_MD5), 100)


def fetch() -> None:
    """Fill the cache."""
    train()
    test()


def reader_creator(image_filename: StrPath, label_filename: StrPath, buffer_size: int) -> Reader:
    """A reader of two gzipped IDX files, which converts `buffer_size` images at a time."""

    def reader() -> Iterator[tuple[Array, int]]:
        images, labels = _read_idx(image_filename, rank=3), _read_idx(label_filename, rank=1)
        if len(images) < len(labels):
            raise DamagedFile(
                f"{image_filename} has {len(images)} images, but {label_filename} has "
                f"{len(labels)} labels; the files do not belong together"
            )
        for start in range(0, len(labels), buffer_size):
            part = slice(start, start + buffer_size)
            pixels = images[part].astype(np.float32) / 255 * 2 - 1
            yield from zip(pixels.reshape(len(pixels), -1), labels[part].tolist())

    return reader


def _read_idx(path: StrPath, rank: int) -> Array:
    """An IDX file is a magic number, `rank` big-endian sizes, and then a byte per element."""
    with reporting_damage(path), gzip.open(path) as file:
        data = file.read()
    shape = [int.from_bytes(data[4 * axis : 4 * axis + 4]) for axis in range(1, rank + 1)]
    header, size = 4 + 4 * rank, math.prod(shape)
    if len(data) < header + size:
        raise DamagedFile(
            f"{path} is too short for an IDX file of the shape {shape}. Copy or download it again"
        )
    return np.frombuffer(data, np.uint8, size, header).reshape(shape)
