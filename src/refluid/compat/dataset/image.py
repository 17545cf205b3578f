"""Loads, crops and flips images. They are HWC arrays in OpenCV's BGR order, until `to_chw`."""

import os
import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from refluid.compat.dataset._archives import tar_files
from refluid.compat.dataset._libraries import require
from refluid.fluid.reader_decorators import chunks
from refluid.formats.folder import StrPath, save_file
from refluid.values import Array

__all__ = [
    "batch_images_from_tar",
    "center_crop",
    "left_right_flip",
    "load_and_transform",
    "load_image",
    "load_image_bytes",
    "random_crop",
    "resize_short",
    "simple_transform",
    "to_chw",
]


def load_image(file: StrPath, is_color: bool = True) -> Any:
    """The image in a file, or None if OpenCV cannot read it."""
    return require("cv2").imread(os.fspath(file), int(bool(is_color)))


def load_image_bytes(bytes: Any, is_color: bool = True) -> Any:
    """The image in a file's contents, or None if OpenCV cannot decode them."""
    return require("cv2").imdecode(np.frombuffer(bytearray(bytes), np.uint8), int(bool(is_color)))


def resize_short(im: Array, size: int) -> Array:
    """Scale an image, bicubically, so that its shorter side is `size`."""
    cv2 = require("cv2")
    height, width = (size * side // min(im.shape[:2]) for side in im.shape[:2])
    return cv2.resize(im, (width, height), interpolation=cv2.INTER_CUBIC)


def to_chw(im: Array, order: Sequence[int] = (2, 0, 1)) -> Array:
    """Move the channels to the front."""
    assert im.ndim == len(order), f"the order {order} does not fit an image of the shape {im.shape}"
    return im.transpose(order)


def center_crop(im: Array, size: int, is_color: bool = True) -> Array:
    """The square of `size` pixels a side in the middle."""
    top, left = (margin // 2 for margin in _margins(im, size))
    return im[top : top + size, left : left + size]


def random_crop(im: Array, size: int, is_color: bool = True) -> Array:
    """A square of `size` pixels a side, placed by NumPy's global generator."""
    top, left = (np.random.randint(margin + 1) for margin in _margins(im, size))
    return im[top : top + size, left : left + size]


def _margins(im: Array, size: int) -> list[int]:
    height, width = im.shape[:2]
    if size > min(height, width):
        raise ValueError(f"cannot crop {size}x{size} from a {height}x{width} image; resize it")
    return [height - size, width - size]


def left_right_flip(im: Array, is_color: bool = True) -> Array:
    """The mirror image."""
    return im[:, ::-1]


def simple_transform(
    im: Array,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: Any = None,
) -> Array:
    """Resize and crop to a float32 CHW array, less `mean` (one per channel, or per element).

    For training, the crop is random and half of the images are mirrored.
    """
    im = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    if is_train and np.random.randint(2) == 0:
        im = left_right_flip(im)
    im = (to_chw(im) if im.ndim == 3 else im).astype(np.float32)
    if mean is not None:
        mean = np.asarray(mean, np.float32)
        im -= mean[:, None, None] if is_color and (mean.ndim, im.ndim) == (1, 3) else mean
    return im


def load_and_transform(
    filename: StrPath,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: Any = None,
) -> Array:
    """`simple_transform` of the image in a file."""
    if (im := load_image(filename, is_color)) is None:
        raise OSError(f"cannot load {filename}: it is missing, or not an image that OpenCV reads")
    return simple_transform(im, resize_size, crop_size, is_train, is_color, mean)


def batch_images_from_tar(
    data_file: StrPath, dataset_name: str, img2label: Mapping[str, Any], num_per_batch: int = 1024
) -> str:
    """Pickle the archive's labelled files in batches beside it, unless that is done already.

    A batch is `{"label": [...], "data": [bytes, ...]}`. The result is the path of a text file that
    lists the batches' paths.
    """
    folder = f"{data_file}_batch/{dataset_name}"
    listing = f"{folder}.txt"
    if not (os.path.isdir(folder) and os.path.exists(listing)):
        paths = []
        images = tar_files(data_file, lambda name: name in img2label)
        for index, batch in enumerate(chunks(images, num_per_batch)):
            names, data = zip(*batch)
            contents = {"label": [img2label[name] for name in names], "data": list(data)}
            paths.append(os.path.abspath(f"{folder}/batch_{index}"))
            save_file(paths[-1], partial(pickle.dump, contents, protocol=2))
        # Written last, so that an interrupted call starts again.
        save_file(listing, lambda file: file.writelines(os.fsencode(f"{p}\n") for p in paths))
    return listing
