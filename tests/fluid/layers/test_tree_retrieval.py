import numpy as np
import pytest
from op_table import Case, table_test

from refluid import fluid
from refluid.fluid.contrib.layers import tdm_child, tdm_sampler

TREE = np.int32(
    [[0, 0, 0, 0, 0], [0, 1, 0, 2, 3], [0, 2, 1, 4, 0], [7, 2, 1, 0, 0], [8, 3, 2, 0, 0]]
)
CASES = [
    Case(
        "tdm_child",
        X=np.arange(4),
        TreeInfo=TREE,
        child_nums=2,
        expect={
            "Child": [[0, 0], [2, 3], [4, 0], [0, 0]],
            "LeafMask": [[0, 0], [0, 1], [1, 0], [0, 0]],
        },
    ),
    Case("tdm_child", X=np.array([5]), TreeInfo=TREE, child_nums=2, raises="X holds 5"),
    Case("tdm_child", X=np.array([1]), TreeInfo=TREE, child_nums=3, raises="6 columns"),
]
test_op = table_test(CASES)


def table(rows):
    return fluid.initializer.NumpyArrayInitializer(np.int32(rows))


def run(outputs, ids):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return [x.tolist() for x in executor.run(feed={"x": np.int64(ids)}, fetch_list=outputs)]


def test_children_lie_along_an_added_axis():
    outputs = tdm_child(fluid.data("x", [None, 1], "int64"), 5, 2, table(TREE))
    assert run(outputs, [[1]]) == [[[[2, 3]]], [[[0, 1]]]]


def test_each_layer_gives_the_ancestor_and_then_others():
    x, ancestors = fluid.data("x", [None, 1], "int64"), table([[1, 3], [1, 4], [2, 5], [2, 0]])
    nodes, labels, mask = tdm_sampler(x, [1, 3], [2, 4], 4, ancestors, table(np.c_[1:7]))
    top, bottom, is_ancestor, present = run([*nodes, labels[1], mask[1]], [[1], [3]])
    assert top == [[[1], [2]], [[2], [1]]]
    assert (bottom[0][0], sorted(bottom[0])) == ([4], [[3], [4], [5], [6]])
    assert is_ancestor == [[[1], [0], [0], [0]], [[0]] * 4]
    assert present == [[[1]] * 4, [[0]] * 4]
    with pytest.raises(ValueError, match="below each of"):
        tdm_sampler(x, [2, 1], [2, 4], 4)
