import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import data_feeder, layers


@pytest.fixture
def feeder():
    layers.data("words", [1], dtype="int64", lod_level=2)
    return fluid.DataFeeder(["words", layers.data("image", [2, 2])], fluid.CPUPlace())


SAMPLES = [([[1, 2], [3]], [1, 2, 3, 4]), ([[]], np.zeros(4))]


def test_samples_take_their_variables_shapes_and_lod(feeder):
    feed = feeder.feed(SAMPLES)
    assert feed["words"].recursive_sequence_lengths() == [[2, 1], [2, 1, 0]]
    np.testing.assert_array_equal(feed["words"], np.int64([[1], [2], [3]]), strict=True)
    image = np.float32([[[1, 2], [3, 4]], np.zeros((2, 2))])
    np.testing.assert_array_equal(feed["image"], image, strict=True)
    assert feeder.feed([])["image"].shape() == [0, 2, 2]


def test_several_places(feeder):
    [feeds] = feeder.decorate_reader(lambda: [SAMPLES] * 3, True, 2)()
    assert [feed["image"].shape() for feed in feeds] == [[2, 2, 2]] * 2
    assert len(list(feeder.decorate_reader(lambda: [SAMPLES] * 3, False)())) == 3
    with pytest.raises(ValueError, match="1 batches are given for 2 places"):
        list(feeder.feed_parallel([SAMPLES], 2))


def test_samples_that_do_not_fit_name_their_variable(feeder):
    with pytest.raises(AssertionError, match="1 fields"):
        feeder.feed([([[1]],)])
    with pytest.raises(ValueError, match="'image'"):
        feeder.feed([([[1]], [1, 2, 3])])
    with pytest.raises(TypeError, match=r"'words'.*lod_level=2"):
        feeder.feed([([1], [1, 2, 3, 4])])


def test_argument_checks():
    x = fluid.data("x", [1], "int32")
    data_feeder.check_variable_and_dtype(x, "x", ["int32"], "mine")
    with pytest.raises(TypeError, match="mine: x holds int32"):
        data_feeder.check_variable_and_dtype(x, "x", ["float32"], "mine")
    with pytest.raises(TypeError, match="must be a Variable, not a list"):
        data_feeder.check_variable_and_dtype([], "x", ["int32"], "mine")
