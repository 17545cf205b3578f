from collections import namedtuple

import pytest

from refluid.fluid.layers import utils

Pair = namedtuple("Pair", "left right")
NEST = {"b": [1, (2, "three")], "a": Pair(4, [])}


def test_leaves_come_out_by_sorted_key_and_go_back_in_place():
    assert utils.flatten(NEST) == [4, 1, 2, "three"]
    doubled = utils.map_structure(lambda a, b: a + b, NEST, NEST)
    assert doubled == {"b": [2, (4, "threethree")], "a": Pair(8, [])}
    assert (list(doubled), doubled["a"].left) == (["b", "a"], 8)
    assert utils.pack_sequence_as(None, [5]) == 5


def test_a_copy_has_branches_of_its_own():
    copy = utils.copy_mutable_vars(NEST)
    assert copy == NEST
    assert copy["b"] is not NEST["b"]
    assert [utils.hold_mutable_vars(nest) for nest in ([1, [2]], [1, "2"])] == [True, False]


@pytest.mark.parametrize(
    ("other", "error"),
    [([1], ValueError), ([[1], 2], ValueError), ((1, 2), TypeError), ({1: 1, 2: 2}, TypeError)],
)
def test_different_structures_are_told_apart(other, error):
    utils.assert_same_structure([1, 2], (3, 4), check_types=False)
    with pytest.raises(error):
        utils.assert_same_structure([1, 2], other)


def test_one_number_stands_for_a_list():
    assert utils.convert_to_list(3, 2, "size") == utils.convert_to_list((3, 3), 2, "size") == [3, 3]
    for wrong in ([1], 1.5, ["a", "b"]):
        with pytest.raises(ValueError, match="size must be"):
            utils.convert_to_list(wrong, 2, "size")
