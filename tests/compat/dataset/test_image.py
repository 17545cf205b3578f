"""The values are Fluid 1.8.5's, unless a test says otherwise."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from compat.dataset.calls import PIXELS
from compat.dataset.tiny_cache import encoded, tar

from refluid.compat.dataset import image


def test_images_load_as_bgr_or_grey():
    (path := Path("picture.png")).write_bytes(encoded(PIXELS, "PNG"))
    np.testing.assert_array_equal(image.load_image(path), PIXELS[..., ::-1])
    assert image.load_image_bytes(path.read_bytes(), is_color=False).shape == (9, 14)
    assert image.load_and_transform(path, 8, 6, False).shape == (3, 6, 6)
    assert image.load_image("absent.png") is None
    with pytest.raises(OSError, match=r"cannot load absent\.png"):
        image.load_and_transform("absent.png", 8, 6, False)


def test_the_longer_side_is_rounded_down():
    assert image.resize_short(PIXELS, 7).shape == (7, 10, 3)
    assert image.resize_short(PIXELS.swapaxes(0, 1), 7).shape == (10, 7, 3)


def test_crops():
    assert image.center_crop(PIXELS, 4)[0, 0].tolist() == [140, 121, 170]
    np.random.seed(3)
    assert image.random_crop(PIXELS, 3)[0, 0].tolist() == [127, 244, 131]


@pytest.mark.parametrize("crop", [image.center_crop, image.random_crop])
def test_a_crop_larger_than_the_image_is_refused(crop):
    """Fluid's central crop returned a sliver."""
    with pytest.raises(ValueError, match="cannot crop 10x10 from a 9x14 image"):
        crop(PIXELS, 10)


def test_training_transforms_draw_fluid_s_random_numbers():
    np.random.seed(3)
    first, *_ = [image.simple_transform(PIXELS, 9, 4, True, mean=[1, 2, 3]) for _ in range(6)]
    assert (first.dtype, first[:, 0, 0].tolist()) == (np.float32, [126, 242, 128])
    assert np.random.random() == 0.44080984365063647


def test_batching_starts_again_after_an_interruption():
    Path("all.tar").write_bytes(tar({name: name for name in "cabd"}))
    Path("all.tar_batch/train").mkdir(parents=True)  # Fluid takes the folder as proof of success
    listing = image.batch_images_from_tar("all.tar", "train", {"a": 1, "b": 2, "c": 3}, 2)
    assert listing == "all.tar_batch/train.txt"
    paths = Path(listing).read_text().splitlines()
    assert [pickle.loads(Path(path).read_bytes()) for path in paths] == [
        {"label": [3, 1], "data": [b"c", b"a"]},
        {"label": [2], "data": [b"b"]},
    ]
