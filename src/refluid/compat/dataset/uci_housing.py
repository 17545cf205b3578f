"""Boston house prices. A sample is 13 normalised features and `[price]`, as float64 arrays."""

import os
from collections.abc import Iterator
from contextlib import suppress
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import tar_files
from refluid.compat.dataset._libraries import require
from refluid.fluid.background import Reader
from refluid.formats.damage import DamagedFile
from refluid.formats.folder import StrPath, save_files
from refluid.values import Array

__all__ = ["test", "train"]

URL = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data"
MD5 = "d4accdce7a25600298819f8e28e8d593"
_MODEL_ARCHIVE = "fit_a_line.fluid.tar"
FLUID_URL_MODEL = (
    f"https://github.com/PaddlePaddle/book/raw/develop/01.fit_a_line/fluid/{_MODEL_ARCHIVE}"
)
FLUID_MD5_MODEL = "6e6dd637ccd5993961f68bfbde46090b"

feature_names = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT".split()  # noqa: SIM905

# Matrices with the price in the last column, once the first use has loaded them.
UCI_TRAIN_DATA: Any = None
UCI_TEST_DATA: Any = None


def train() -> Reader:
    """A reader of the first 80% of the houses."""
    load_data(_table())
    return lambda: _samples(UCI_TRAIN_DATA)


def test() -> Reader:
    """A reader of the last 20% of the houses."""
    load_data(_table())
    return lambda: _samples(UCI_TEST_DATA)


def predict_reader() -> tuple[Array]:
    """The features of the first test sample."""
    return (next(iter(test()()))[0],)


def fetch() -> None:
    """Fill the cache."""
    _table()


def load_data(filename: StrPath, feature_num: int = 14, ratio: float = 0.8) -> None:
    """Load rows of `feature_num` numbers, once. Features get a mean of 0 and a range of 1."""
    global UCI_TRAIN_DATA, UCI_TEST_DATA
    if UCI_TRAIN_DATA is not None and UCI_TEST_DATA is not None:
        return
    try:
        numbers = Path(filename).read_text("utf-8-sig").split()
        table = np.array(numbers, np.float64).reshape(-1, feature_num)
        highest, lowest = table.max(0)[:-1], table.min(0)[:-1]
    except ValueError as error:
        raise DamagedFile(f"{filename} is not rows of {feature_num} numbers: {error}") from None
    # Fluid draws this picture too, and its tutorial saves another in the folder that this makes.
    with suppress(ModuleNotFoundError, OSError):
        feature_range(highest, lowest)
    table[:, :-1] = (table[:, :-1] - table.mean(0)[:-1]) / (highest - lowest)
    UCI_TRAIN_DATA, UCI_TEST_DATA = np.split(table, [int(len(table) * ratio)])


def feature_range(maximums: Array, minimums: Array) -> None:
    """Draw a bar for each feature's range in `image/ranges.png`, under the current folder."""
    figure = require("matplotlib.figure").Figure(figsize=(10, 6))
    axes = figure.subplots(subplot_kw={"title": "feature scale"})
    axes.bar(range(len(maximums)), maximums - minimums, color="red")
    if len(maximums) == len(feature_names):
        axes.set_xticks(range(len(maximums)), feature_names)
    os.makedirs("image", exist_ok=True)
    figure.savefig("image/ranges.png", dpi=48)


def fluid_model() -> str:
    """The folder, in the cache, of a linear model that was trained on this data."""
    path = common.download(FLUID_URL_MODEL, "uci_housing", FLUID_MD5_MODEL, _MODEL_ARCHIVE)
    folder = path.removesuffix(".tar")
    files = tar_files(path, lambda name: True)
    # This writes only plain files, and refuses a name that leads out of the folder.
    save_files(folder, {name: methodcaller("write", data) for name, data in files})
    return folder


def _table() -> str:
    return common.download(URL, "uci_housing", MD5)


def _samples(table: Array) -> Iterator[tuple[Array, Array]]:
    return ((row[:-1], row[-1:]) for row in table)
