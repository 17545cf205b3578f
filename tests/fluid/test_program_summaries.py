import numpy as np

from refluid import fluid
from refluid.fluid import debugger, default_scope_funcs, dygraph_utils, layers


def small_network():
    features = layers.conv2d(fluid.data("image", [None, 4, 6, 6]), 8, 3, groups=2, act="relu")
    return layers.fc(layers.pool2d(layers.batch_norm(features), 2, pool_stride=2), 5, act="relu")


def test_a_summary_counts_parameters_and_operations_for_one_example(capsys):
    small_network()
    fluid.contrib.summary(fluid.default_main_program())
    printed = capsys.readouterr().out
    assert f"Total PARAMs: {8 * 2 * 9 + 16 + 32 * 5}(" in printed
    assert f"Total FLOPs: {128 * 36 + 128 + 256 + 32 * 4 + 160 + 5}(" in printed


def test_operators_and_their_pairs_are_ranked():
    small_network()
    singles, pairs = fluid.contrib.op_freq_statistic(fluid.default_main_program())
    assert singles[:2] == [("elementwise_add", 2), ("relu", 2)]
    assert pairs[0] == ("elementwise_add->relu", 2)


def test_a_block_is_shown_as_code_and_as_a_graph(tmp_path):
    x = fluid.data("x", [2])
    x.stop_gradient = False
    y = layers.tanh(x)
    fluid.gradients(y, x)
    assert f"{y.name} = tanh(X=x)" in debugger.pprint_program_codes(x.block.program)
    assert "tanh_grad" not in debugger.pprint_block_codes(x.block)
    assert "tanh_grad" in debugger.pprint_block_codes(x.block, show_backward=True)
    debugger.draw_block_graphviz(x.block, ["tanh$"], tmp_path / "graph.dot")
    graph = (tmp_path / "graph.dot").read_text()
    assert 'op0 [label="tanh" shape=box color=red]\n  var0 -> op0\n  op0 -> var1' in graph


def test_a_local_scope_sees_the_outer_one_and_is_dropped():
    default_scope_funcs.var("outer").set_int(3)

    def inside():
        default_scope_funcs.var("inner")
        assert default_scope_funcs.find_var("outer").get_int() == 3

    default_scope_funcs.scoped_function(inside)
    assert default_scope_funcs.find_var("inner") is None


def test_a_hand_written_layer_can_borrow_the_bias_and_the_activation():
    with fluid.dygraph.guard():
        x, bias = map(fluid.dygraph.to_variable, (np.zeros((1, 2, 1)), np.array([-1.0, 2.0])))
        biased = dygraph_utils._append_bias_in_dygraph(x, bias)
        result = dygraph_utils._append_activation_in_dygraph(biased, "relu")
        assert result.numpy().tolist() == [[[0], [2]]]
