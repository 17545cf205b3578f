"""Oxford's 102 flowers. By default a sample is a flat float32 3x224x224 image, and a class."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import tar_files
from refluid.compat.dataset._libraries import require
from refluid.compat.dataset.image import load_image_bytes, simple_transform
from refluid.fluid.background import Reader
from refluid.fluid.reader_decorators import map_readers, xmap_readers
from refluid.formats.folder import StrPath
from refluid.values import Array

__all__ = ["test", "train", "valid"]

_URL_PREFIX = "http://paddlemodels.bj.bcebos.com/flowers/"
DATA_URL = _URL_PREFIX + "102flowers.tgz"
LABEL_URL = _URL_PREFIX + "imagelabels.mat"
SETID_URL = _URL_PREFIX + "setid.mat"
DATA_MD5 = "52808999861908f626f3c1f4e79d11fa"
LABEL_MD5 = "e0620be6f572b9609742df49c70aed4d"
SETID_MD5 = "a5357ecc9cb78c4bef273ce3793fc85c"

# Fluid trains on the official test set, which is the largest.
TRAIN_FLAG, TEST_FLAG, VALID_FLAG = "tstid", "trnid", "valid"

Mapper = Callable[[tuple[bytes, int]], Any]
_MEAN_BGR = [103.94, 116.78, 123.68]
_THREADS = 4


def default_mapper(is_train: bool, sample: tuple[bytes, int]) -> tuple[Array, int]:
    """Decode a JPEG file, resize it to 256, crop it to 224 and subtract ImageNet's mean."""
    jpeg, label = sample
    pixels = simple_transform(load_image_bytes(jpeg), 256, 224, is_train, mean=_MEAN_BGR)
    return pixels.flatten(), label


train_mapper = partial(default_mapper, True)
test_mapper = partial(default_mapper, False)


def train(
    mapper: Mapper = train_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """A reader of the training set, with random crops and flips."""
    return reader_creator(*_files(), TRAIN_FLAG, mapper, buffered_size, use_xmap, cycle)


def test(
    mapper: Mapper = test_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """A reader of the test set, with central crops."""
    return reader_creator(*_files(), TEST_FLAG, mapper, buffered_size, use_xmap, cycle)


def valid(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True) -> Reader:
    """A reader of the validation set, with central crops."""
    return reader_creator(*_files(), VALID_FLAG, mapper, buffered_size, use_xmap)


def fetch() -> None:
    """Fill the cache."""
    _files()


def reader_creator(
    data_file: StrPath,
    label_file: StrPath,
    setid_file: StrPath,
    dataset_name: str,
    mapper: Mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """A reader of `mapper((JPEG bytes, class))`, on threads if `use_xmap`, endless if `cycle`."""
    loadmat = require("scipy.io").loadmat
    classes = loadmat(label_file)["labels"][0].tolist()
    numbers = loadmat(setid_file)[dataset_name][0].tolist()  # these and the classes count from 1
    labels = {f"jpg/image_{int(n):05d}.jpg": int(classes[int(n) - 1]) - 1 for n in numbers}

    def reader() -> Iterator[tuple[bytes, int]]:
        while True:
            for name, jpeg in tar_files(data_file, lambda name: name in labels):
                yield jpeg, labels[name]
            if not cycle:
                return

    if use_xmap:
        return xmap_readers(mapper, reader, _THREADS, buffered_size)
    return map_readers(mapper, reader)


def _files() -> tuple[str, str, str]:
    return (
        common.download(DATA_URL, "flowers", DATA_MD5),
        common.download(LABEL_URL, "flowers", LABEL_MD5),
        common.download(SETID_URL, "flowers", SETID_MD5),
    )
