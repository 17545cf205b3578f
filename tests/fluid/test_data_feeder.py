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


def test_a_reader_may_fill_one_list_again():
    def samples():
        ids = []
        for number in range(3):
            ids.append(number)
            yield (ids,)

    feeder = fluid.DataFeeder([fluid.data("x", [None, 1], "int64", 1)], fluid.CPUPlace())
    tensor = feeder.feed(samples())["x"]
    assert (np.ravel(tensor).tolist(), tensor.lod()) == ([0, 0, 1, 0, 1, 2], [[0, 1, 3, 6]])


def test_numbers_and_arrays_of_one_may_be_mixed():
    feeder = fluid.DataFeeder([fluid.data("x", [None, 1], "int64")], fluid.CPUPlace())
    assert np.array(feeder.feed([(1,), (np.array([2]),)])["x"]).tolist() == [[1], [2]]


@pytest.mark.parametrize("values", [[1.5, 2.5], np.int32([1, 2]), np.float32([0.5, 1]), [1, 2]])
def test_a_list_of_sequences_keeps_its_dtype(values):
    array = np.array(fluid.create_lod_tensor([values], [[2]], fluid.CPUPlace()))
    assert array.dtype == np.array(values).dtype and array.ravel().tolist() == list(values)


@pytest.mark.parametrize("lengths", [np.float32([1, 2]), np.array([[1], [2]]), [1, np.array([2])]])
def test_lengths_may_be_any_whole_numbers(lengths):
    assert fluid.create_lod_tensor(np.zeros(3), [lengths], fluid.CPUPlace()).lod() == [[0, 1, 3]]
