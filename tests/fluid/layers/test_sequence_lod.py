"""Each sequence layer passes its arguments on. The operators' tables test the arithmetic."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.contrib import layers as contrib

ONES = fluid.ParamAttr(initializer=fluid.initializer.Constant(1.0))
INPUTS = {  # rows, and lengths
    "x": (np.float32([[1], [2], [3]]), [[2, 1]]),
    "ids": (np.int64([[1], [0], [1]]), [[2, 1]]),
    "pair": (np.float32([[1, 2], [4, 3]]), []),
    "n": (np.int64([1, 0]), []),
    "offsets": (np.int32([0, 1, 2]), []),
    "image": (np.float32([[[[1, 2], [3, 4]]]]), []),
    "scores": (np.float32([[[0, 9], [0, 9]], [[9, 0], [0, 9]]]), []),
    "padded": (np.int64([[1, 7], [2, 2]]), []),
    "two": (np.int64([2, 2]), []),
    "flat": (np.float32([[1], [2], [3], [4], [5]]), [[4, 1]]),
    "edges": (np.int32([[[1, 2]], [[2, 1]]]), []),
}

CALLS = [  # its parameters name the inputs; then the first result, flattened, and its lengths
    (lambda x: layers.lod_reset(x, target_lod=[0, 3]), [1, 2, 3], [[3]]),
    (lambda pair, offsets: layers.lod_reset(pair, offsets), [1, 2, 4, 3], [[1, 1]]),
    (lambda x: layers.lod_append(x, [0, 1, 2, 3]), [1, 2, 3], [[2, 1], [1, 1, 1]]),
    (lambda pair, offsets: layers.lod_append(pair, offsets), [1, 2, 4, 3], [[1, 1]]),
    (lambda x: layers.sequence_pool(x, "average"), [1.5, 3], []),
    (lambda x: layers.sequence_first_step(x), [1, 3], []),
    (lambda x: layers.sequence_last_step(x), [2, 3], []),
    (lambda x: layers.sequence_softmax(x * 0), [0.5, 0.5, 1], [[2, 1]]),
    (lambda x: layers.sequence_conv(x, 1, 2, param_attr=ONES, bias_attr=ONES), [2, 4, 4], [[2, 1]]),
    (lambda x: layers.row_conv(x, 1, ONES, "square"), [9, 4, 9], [[2, 1]]),
    (lambda image: layers.add_position_encoding(image[0], 2, 1), [2, 5, 6, 9], []),
    (lambda image: layers.im2sequence(image, [1, 2], 2, [0, 1]), [0, 1, 2, 0], [[2]]),
    (lambda pair, x: layers.sequence_expand(pair, x), [1, 2, 1, 2, 4, 3], []),
    (lambda pair, x: layers.sequence_expand_as(pair, x), [1, 2, 1, 2, 4, 3], [[2, 1]]),
    (lambda x: layers.sequence_concat([x, x]), [1, 2, 1, 2, 3, 3], [[4, 2]]),
    (lambda x, n: layers.sequence_slice(x, n, n), [2], [[1, 0]]),
    (lambda x: layers.sequence_reverse(x), [2, 1, 3], [[2, 1]]),
    (lambda x: layers.sequence_reshape(layers.expand(x, [1, 2]), 1), [1, 1, 2, 2, 3, 3], [[4, 2]]),
    (lambda pair, ids, x: layers.sequence_scatter(pair, ids, x), [3, 3, 4, 6], []),
    (lambda ids: layers.sequence_enumerate(ids, 2, 5), [1, 0, 0, 5, 1, 5], [[2, 1]]),
    (lambda x: layers.sequence_pad(x, layers.zeros([1], "float32"), 3), [1, 2, 0, 3, 0, 0], []),
    (lambda pair, n: layers.sequence_unpad(pair, n), [1], [[1, 0]]),
    (lambda n: layers.sequence_mask(n, layers.shape(n)[0], "float32"), [1, 0, 0, 0], []),
    (lambda scores, two: layers.ctc_greedy_decoder(scores, 0, two, 7), [1, 7, 1, 7], []),
    (lambda ids: layers.edit_distance(ids, ids * 0), [0.5, 1], []),
    (lambda padded, two, n: layers.edit_distance(padded, padded, False, [7], two, n), [0, 2], []),
    (
        lambda scores, padded, two, n: layers.warpctc(scores * 0, padded, 0, False, two, n),
        -np.log([0.75, 0.25]),
        [],
    ),
    (lambda ids, x: layers.beam_search(ids + 1, x, None, x, 1, 9), [0, 0], [[2, 1], [0, 1, 1]]),
    (lambda edges: layers.gather_tree(edges, edges * 0), [1, 1, 2, 1], []),
    (lambda ids: contrib.fused_embedding_seq_pool(ids, [2, 1], True, -1, "sum", ONES), [1, 0], []),
    (lambda x: contrib.match_matrix_tensor(x, x, 1, None, ONES), [1, 2, 2, 4, 9], [[4, 1]]),
    (lambda flat, x: contrib.var_conv_2d(flat, x, x, 1, 1, 3, 2, ONES), [10, 5], [[1, 1]]),
    (
        lambda flat, x: contrib.sequence_topk_avg_pooling(flat, x, x, [2], 1),
        [1.5, 3.5, 2.5],
        [[2, 1]],
    ),
    (
        lambda pair, edges: contrib.tree_conv(
            layers.unsqueeze(pair, [2]), edges, 1, 1, 2, None, ONES
        ),
        [1 + 2 * 1.125, 2, 4, 3 + 4 * 1.125],
        [],
    ),
]


def first(results):
    return results[0] if isinstance(results, tuple) else results


def feed_for(call):
    names = call.__code__.co_varnames[: call.__code__.co_argcount]
    feed = {name: fluid.LoDTensor() for name in names}
    for name, tensor in feed.items():
        tensor.set(INPUTS[name][0], fluid.CPUPlace())
        tensor.set_recursive_sequence_lengths(INPUTS[name][1])
    return feed


def declared(name):
    rows, lengths = INPUTS[name]
    return fluid.data(name, [None, *rows.shape[1:]], rows.dtype, len(lengths))


@pytest.mark.parametrize(("call", "values", "lengths"), CALLS)
def test_a_layer_gives_the_same_in_both_modes(call, values, lengths):
    feed, executor = feed_for(call), fluid.Executor()
    out = first(call(*map(declared, feed)))
    executor.run(fluid.default_startup_program())
    (static,) = executor.run(feed=feed, fetch_list=[out], return_numpy=False)
    with fluid.dygraph.guard():
        eager = first(call(*map(fluid.dygraph.to_variable, feed.values()))).value().get_tensor()
    for got in (static, eager):
        np.testing.assert_allclose(np.ravel(got), values, atol=1e-3)
        assert got.recursive_sequence_lengths() == lengths


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: layers.lod_reset(x), ValueError),
        (lambda x: layers.lod_append(x, 3), ValueError),
        (lambda x: layers.sequence_concat(x), TypeError),
        (lambda x: layers.sequence_conv(np.ones((2, 2)), 1), TypeError),
        (lambda x: layers.sequence_softmax(layers.cast(x, "int64")), TypeError),
        (lambda x: layers.im2sequence(x, [1, 2, 3]), ValueError),
    ],
)
def test_wrong_arguments_are_refused_in_fluid_s_classes(call, error):
    with pytest.raises(error):
        call(declared("x"))


def test_click_totals_add_up_over_runs():
    totals = contrib.ctr_metric_bundle(fluid.data("p", [None, 1]), fluid.data("y", [None, 1]))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    feed = {"p": np.float32([[0], [0.5]]), "y": np.float32([[1], [0]])}
    executor.run(feed=feed)
    got = executor.run(feed=feed, fetch_list=list(totals))
    np.testing.assert_allclose(np.ravel(got), [2.5, 3, 1, 2.2449, 2, 4], rtol=1e-4)
