"""Operator lists, names and placement that programs written for Fluid can observe."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers


def op_types(block=0):
    return " ".join(op.type for op in fluid.default_main_program().block(block).ops)


def run(*fetches, **feed):
    return fluid.Executor().run(feed=feed, fetch_list=list(fetches))


def start():
    fluid.Executor().run(fluid.default_startup_program())


def test_a_piecewise_rate_is_chosen_by_branches():
    layers.piecewise_decay([2], [1, 0.5])
    assert op_types() == (
        "increment cast fill_constant fill_constant less_than logical_not conditional_block "
        "fill_constant conditional_block"
    )


def test_switch_case_casts_its_index_and_leaves_its_result_unnamed():
    index = fluid.data("index", [1], "int32")
    chosen = layers.switch_case(index, [lambda: index + 5, lambda: index + 7])
    assert op_types().startswith("cast fill_constant equal conditional_block")
    assert chosen.name.startswith("_generated_var_")
    assert run(chosen, index=[1]) == [8]


def test_while_loop_assigns_a_variable_that_its_body_changed_in_place():
    (count,) = layers.while_loop(lambda i: i < 3, layers.increment, [layers.zeros([1], "int64")])
    assert op_types(1) == "increment fill_constant less_than assign assign"
    assert run(count) == [3]


def test_a_slice_taken_inside_a_step_can_start_a_memory():
    x, first = fluid.data("x", [3, 1, 1]), fluid.data("first", [2, 1, 1])
    rnn = layers.StaticRNN()
    with rnn.step():
        total = rnn.memory(init=first[1])
        after = total + rnn.step_input(x)
        rnn.update_memory(total, after)
        rnn.output(after)
    assert op_types() == "slice recurrent"
    (totals,) = run(rnn(), x=np.ones((3, 1, 1), "float32"), first=[[[0]], [[10]]])
    assert totals.ravel().tolist() == [11, 12, 13]


def test_the_backward_pass_has_fluids_operator_types():
    chances = layers.softmax(layers.create_parameter([1, 2], "float32"))
    label = fluid.data("label", [1, 1], "int64")
    fluid.backward.append_backward(layers.mean(layers.cross_entropy(chances, label)))
    assert op_types().endswith("mean fill_constant mean_grad cross_entropy_grad2 softmax_grad")


@pytest.mark.parametrize(("is_sparse", "padding_row"), [(False, 1), (True, 0)])
def test_only_a_sparse_table_trains_its_padding_row(is_sparse, padding_row):
    attr = fluid.ParamAttr("table", fluid.initializer.Constant(1))
    ids = fluid.data("ids", [2], "int64")
    rows = fluid.embedding(ids, [2, 1], is_sparse, padding_idx=0, param_attr=attr)
    fluid.optimizer.SGD(1).minimize(layers.reduce_sum(rows))
    start()
    assert run("table", ids=[0, 1])[0].tolist() == [[padding_row], [0]]


def minimize_in_branches(outside):
    one = fluid.initializer.Constant(1)
    weight = layers.create_parameter([1], "float32", attr="weight", default_initializer=one)
    hidden = outside(weight)

    def train(factor):
        fluid.optimizer.SGD(0.1).minimize(layers.mean(hidden * factor))

    layers.cond(fluid.data("flag", [1], "bool"), lambda: train(1), lambda: train(2))


def test_a_loss_inside_a_branch_trains_what_is_computed_outside():
    minimize_in_branches(lambda weight: layers.square(weight) + 3)
    start()
    weights = [run("weight", flag=[flag])[0].item() for flag in (True, False)]
    assert weights == pytest.approx([0.8, 0.48])


def test_a_loss_inside_a_branch_cannot_reach_through_dropout_outside():
    with pytest.raises(NotImplementedError, match="which dropout computes outside"):
        minimize_in_branches(lambda weight: layers.dropout(weight, 0.5))
