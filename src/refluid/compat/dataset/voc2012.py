"""PASCAL VOC 2012 segmentation. A sample is a uint8 HWC RGB image, and each pixel's class."""

import tarfile
from collections.abc import Iterator

import numpy as np

from refluid.compat.dataset import common
from refluid.compat.dataset._archives import open_member, reporting_damage
from refluid.compat.dataset._libraries import require
from refluid.fluid.background import Reader
from refluid.formats.folder import StrPath
from refluid.values import Array

__all__ = ["test", "train", "val"]

VOC_URL = "http://host.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
VOC_MD5 = "6cd6e144f989b92b3379bac3b3de84fd"
CACHE_DIR = "voc2012"

_ROOT = "VOCdevkit/VOC2012/"
SET_FILE = _ROOT + "ImageSets/Segmentation/{}.txt"
DATA_FILE = _ROOT + "JPEGImages/{}.jpg"
LABEL_FILE = _ROOT + "SegmentationClass/{}.png"


def train() -> Reader:
    """A reader of the official training and validation sets together."""
    return reader_creator(_archive(), "trainval")


def test() -> Reader:
    """A reader of the official training set, as in Fluid. So `train` includes these images."""
    return reader_creator(_archive(), "train")


def val() -> Reader:
    """A reader of the official validation set, which `train` includes too."""
    return reader_creator(_archive(), "val")


def reader_creator(filename: StrPath, sub_name: str) -> Reader:
    """A reader of the images that the list `sub_name` names."""
    open_image = require("PIL.Image").open

    def reader() -> Iterator[tuple[Array, ...]]:
        with reporting_damage(filename), tarfile.open(filename) as archive:
            for stem in open_member(archive, SET_FILE.format(sub_name)).read().decode().split():
                names = DATA_FILE.format(stem), LABEL_FILE.format(stem)
                yield tuple(np.array(open_image(open_member(archive, name))) for name in names)

    return reader


def _archive() -> str:
    return common.download(VOC_URL, CACHE_DIR, VOC_MD5)
