import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import core, layers
from refluid.fluid.framework import IrGraph

X = np.array([[1.0, -2.0]], "float32")


def graph_of_main():
    return IrGraph(core.Graph(fluid.default_main_program().desc))


def op_named(graph, name):
    return graph._find_node_by_name(graph.all_op_nodes(), name)


def insert_doubling(graph, op):
    """Have an operator read twice its first input."""
    x = op.inputs[0]
    doubled = graph.create_var_node(f"{x.name()}.doubled", x.type(), x.shape(), x.dtype())
    scale = graph.create_op_node("scale", {"scale": 2.0}, {"X": x}, {"Out": doubled})
    graph.link_to(x, scale)
    graph.link_to(scale, doubled)
    graph.update_input_link(x, doubled, op)
    return scale


def test_a_program_with_a_loop_and_an_optimizer_comes_back_in_order():
    total = layers.fc(fluid.data("x", [1, 2]), 1, param_attr=fluid.initializer.Constant(1))
    step = layers.zeros([1], "int64")
    _, total = layers.while_loop(lambda i, t: i < 3, lambda i, t: [i + 1, t * 2], [step, total])
    loss = layers.mean(total)
    fluid.optimizer.Adam(0.1).minimize(loss)
    main, again = fluid.default_main_program(), graph_of_main().to_program()
    assert [op.type for op in again.global_block().ops] == [
        op.type for op in main.global_block().ops
    ]
    losses = []
    for program in main, again:
        fluid.Executor().run(fluid.default_startup_program())
        losses.append([fluid.Executor().run(program, {"x": X}, [loss])[0] for _ in range(2)])
    np.testing.assert_allclose(losses, [[[-8], [-11.2]]] * 2, atol=1e-5)


def test_a_change_reaches_neither_the_program_nor_a_clone():
    out = layers.relu(fluid.data("x", [1, 2]))
    graph = graph_of_main()
    clone = graph.clone()
    insert_doubling(graph, op_named(graph, "relu"))
    programs = fluid.CompiledProgram(graph.graph), clone.to_program(), None
    got = [fluid.Executor().run(each, {"x": X}, [out])[0].tolist() for each in programs]
    assert got == [[[2, 0]], [[1, 0]], [[1, 0]]]


def test_a_gradient_operator_follows_its_renamed_input():
    x = fluid.data("x", [1, 2])
    x.stop_gradient = False
    (gradient,) = fluid.gradients(layers.square(layers.concat([x, layers.ones_like(x)])), x)
    graph = graph_of_main()
    insert_doubling(graph, op_named(graph, "concat"))
    (got,) = fluid.Executor().run(graph.to_program(), {"x": X}, [gradient])
    np.testing.assert_array_equal(got, 2 * (2 * X))  # the new operator is not differentiated


def test_a_reader_of_an_old_value_runs_before_it_is_overwritten():
    x = layers.assign(X)
    layers.relu(x)
    layers.zeros([1], "float32")
    layers.assign(5 * X, x)
    graph = graph_of_main()
    relu = op_named(graph, "relu")
    relu.node.rank = 99
    order = [op.name() for op in graph.topology_sort()]
    assert order[-2:] == ["relu", "assign_value"]
    assert relu in graph.build_adjacency_list()[graph.topology_sort()[-1]]
    assert graph.graph_num() == 2


def test_a_cycle_is_found_and_refused():
    layers.tanh(layers.relu(fluid.data("x", [1, 2])))
    graph = graph_of_main()
    assert not graph.has_circle()
    control = graph.create_control_dep_var()
    graph.link_to(op_named(graph, "tanh"), control)
    graph.link_to(control, op_named(graph, "relu"))
    assert graph.has_circle()
    with pytest.raises(core.EnforceNotMet, match="cycle"):
        graph.to_program()
    graph.safe_remove_nodes(control)
    assert [op.name() for op in graph.topology_sort()] == ["relu", "tanh"]
    with pytest.raises(AssertionError, match="not in this graph"):
        graph.link_to(control, op_named(graph, "relu"))


def test_a_graph_keeps_attributes():
    graph = graph_of_main().graph
    graph.set("count", 3)
    assert graph.has("count") and graph.get_int("count") == 3
    graph.erase("count")
    with pytest.raises(core.EnforceNotMet, match="count"):
        graph.get_int("count")


def test_a_drawing_shows_nodes_and_edges(tmp_path):
    layers.relu(fluid.data("x", [1, 2]))
    graph = graph_of_main()
    graph.draw(tmp_path / "new", "net", op_named(graph, "relu"))
    text = (tmp_path / "new/net.dot").read_text()
    assert text.count("->") == 2 and 'label="relu", shape=box, style=filled' in text
