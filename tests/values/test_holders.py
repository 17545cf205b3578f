import copy

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid.reader.batches import as_tensors
from refluid.values import LoDTensor, Scope


def tensor_of(array):
    tensor = LoDTensor()
    tensor.set(array)
    return tensor


def test_an_index_keeps_its_axis():
    tensor = tensor_of(np.arange(6).reshape(3, 2))
    assert [np.array(row).tolist() for row in tensor] == [[[0, 1]], [[2, 3]], [[4, 5]]]
    assert np.array(tensor[-1, 0]).tolist() == [[4]]


@pytest.mark.parametrize(
    "take",
    [copy.copy, copy.deepcopy, np.asarray, lambda t: t[:], lambda t: as_tensors([t])[0]],
)
def test_nothing_taken_from_a_parameter_shares_its_array(take):
    weight = fluid.layers.create_parameter([2], "float32")
    fluid.optimizer.SGD(1.0).minimize(fluid.layers.mean(weight))
    fluid.Executor().run(fluid.default_startup_program())
    stored = fluid.global_scope().find_var(weight.name).get_tensor()
    before, taken = np.array(stored), take(stored)
    fluid.Executor().run()
    assert np.array_equal(taken, before) and not np.array_equal(stored, before)


def test_setting_an_element_drops_what_was_derived():
    tensor = tensor_of(np.float32([1, 2]))
    tensor.read().cache["packed"] = 1
    tensor._set_float_element(1, 5)
    assert tensor.read().data.tolist() == [1, 5] and not tensor.read().cache


def test_a_scope_holds_plain_numbers():
    variable = Scope().var("step")
    variable.set_int(3)
    assert (variable.is_int(), variable.is_float(), variable.get_int()) == (True, False, 3)
