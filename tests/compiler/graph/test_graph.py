"""The printer, the verifier and use-def, on graphs that are traced by hand."""

import pytest

from refluid import fluid
from refluid.compiler import pipeline
from refluid.compiler.graph import Body, Graph, Node, Symbol, UseDef, loop
from refluid.compiler.graph.printer import format_graph
from refluid.compiler.graph.verifier import InvalidGraph, verify
from refluid.compiler.passes.grouping import group_pointwise
from refluid.ops import apply, lookup
from refluid.ops.tracing import tracing


@pytest.fixture
def graph():
    """x = tanh(3x) * tanh(3x) + y"""
    with tracing(made := Graph()):
        squashed = apply("tanh", X=Symbol("x") * 3)
        made.results = [apply("sum", X=[squashed * squashed, Symbol("y")], out=Symbol("x"))]
    return made


@pytest.fixture
def looping():
    """state = state * weight, so many times"""
    state, weight = Symbol("state"), Symbol("weight")
    with tracing(step := Graph()):
        step.results = [state * weight]
    op = loop().replace(body=Body(step, carried=[state], captured=[weight]))
    given = {"Carried": [Symbol("first")], "Captured": [Symbol("w")], "Steps": [Symbol("n")]}
    made = Graph()
    made.results = made.trace(op, given | {"Scanned": []}, {"Final": [Symbol("last")]}, None)[
        "Final"
    ]
    return made


def test_the_printer_names_each_value_once_and_leaves_out_defaults(graph):
    assert format_graph(graph, lambda node: "slow" * (node.op.type == "tanh")).splitlines() == [
        "%0 = scale(X=x, scale=3.0)",
        "%1 = tanh(X=%0)  # slow",
        "%2 = elementwise_mul(X=%1, Y=%1)",
        "x#1 = sum(X=[%2, y])",
        "return x#1",
    ]


def test_the_printer_indents_a_group_s_parts(graph):
    group_pointwise(graph)
    head, *parts, _ = format_graph(graph).splitlines()
    assert head == "x#1 = group(X=[x, y])"
    assert (len(parts), parts[0]) == (4, "    %0 = scale(X=x, scale=3.0)")


def test_the_printer_indents_a_loop_s_body(looping):
    assert format_graph(looping).splitlines() == [
        "last, %0 = loop(Carried=first, Captured=w, Steps=n)",
        "    step(state, weight):",
        "        %1 = elementwise_mul(X=state, Y=weight)",
        "        return %1",
        "return last",
    ]


def test_the_printer_abridges_a_long_attribute():
    with tracing(made := Graph()):
        apply("assign_value", shape=[999], dtype="float32", fp32_values=[0.5] * 999)
    line = format_graph(made).splitlines()[0]
    assert "0.5, 0.5" in line and "..." in line and len(line) < 150


BROKEN = {
    "reads a symbol before it is written": lambda nodes: nodes.reverse(),
    "a second time": lambda nodes: nodes.append(nodes[0]),
    "has an input with no slot": lambda nodes: nodes[1].inputs.update(Z=[]),
    "has an output with no slot": lambda nodes: nodes[1].outputs.update(Z=[]),
}


@pytest.mark.parametrize("is_grouped", [False, True], ids=["flat", "in a group"])
@pytest.mark.parametrize("complaint", BROKEN)
def test_the_verifier_refuses_a_graph_that(complaint, is_grouped, graph):
    if is_grouped:
        group_pointwise(graph)
    verify(graph)
    BROKEN[complaint](graph.nodes[0].parts or graph.nodes)
    with pytest.raises(InvalidGraph, match=complaint):
        verify(graph)


def test_the_verifier_refuses_a_group_that_does_not_write_its_outputs(graph):
    group_pointwise(graph)
    graph.nodes[0].parts.pop()
    with pytest.raises(InvalidGraph, match="are not all written"):
        verify(graph)


BROKEN_LOOPS = {
    "does not match its body": lambda body: body.captured.clear(),
    "does not carry its condition": lambda body: setattr(body, "condition", Symbol()),
    "before it is written": lambda body: body.graph.substitute({body.captured[0]: Symbol()}),
}


@pytest.mark.parametrize("complaint", BROKEN_LOOPS)
def test_the_verifier_refuses_a_loop_that(complaint, looping):
    verify(looping)
    BROKEN_LOOPS[complaint](looping.nodes[0].op.body)
    with pytest.raises(InvalidGraph, match=complaint):
        verify(looping)


def test_the_tests_verify_the_graph_after_every_pass(monkeypatch):
    monkeypatch.setattr(pipeline, "skip_copies", lambda graph: graph.nodes.reverse())
    out = fluid.data("x", [1]) * 2 + 1
    with pytest.raises(InvalidGraph):  # though the pass's second run would mend it
        fluid.Executor().run(feed={"x": [1]}, fetch_list=[out])


def test_use_def_lists_each_reading(graph):
    scale, tanh, square, total = graph.nodes
    uses, (squashed,) = UseDef(graph), tanh.writes
    assert [symbol.name for symbol in graph.parameters] == ["x", "y"]
    assert uses.writer(squashed) is uses.writer(squashed, "tanh") is tanh
    assert uses.writer(squashed, "relu") is uses.writer(scale.reads[0]) is uses.writer(None) is None
    assert uses.readers(squashed) == [square, square]
    assert uses.readers(*square.writes, *total.writes) == [total, None]
    assert uses.reader(squashed, "elementwise_mul", [squashed, squashed]) is square
    assert uses.reader(squashed, "elementwise_mul", [squashed]) is None


def test_use_def_follows_a_replacement_as_a_new_one_would(graph):
    scale, tanh, square, _ = graph.nodes
    uses, new = UseDef(graph), Node(lookup("square")(), {"X": scale.writes}, square.outputs)
    uses.replace([tanh, square], [new])
    graph.replace({tanh: None, square: new})
    for each in uses, UseDef(graph):
        assert (each.writer(*tanh.writes), each.readers(*tanh.writes)) == (None, [])
        assert (each.writer(*square.writes), each.readers(*scale.writes)) == (new, [new])
