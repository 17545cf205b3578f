import os
import signal
import threading

import numpy as np
import pytest
from op_table import Case, ragged, randn, table_test

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.core import EnforceNotMet

ALSO_COVERS = ["lod_array_length", "new_array", "print", "py_func"]
MASK = np.array([[True], [False], [True]])
CASES = [
    Case("split_lod_tensor", X=randn(3, 2), Mask=MASK, expect=lambda x, _: x[[0, 2]]),
    Case("split_lod_tensor", X=ragged([2, 1, 0]), Mask=MASK, lod=[[2, 0]]),
    Case("split_lod_tensor", X=randn(2, 2), Mask=MASK, raises="3 entries for 2 rows"),
    Case(
        "merge_lod_tensor",
        X=MASK,
        Mask=MASK,
        InTrue=ragged([1, 2]),
        InFalse=ragged([2]),
        expect=lambda x, mask, true, false: np.concatenate([true[:1], false, true[1:]]),
        lod=[[1, 2, 2]],
    ),
    Case(
        "merge_lod_tensor",
        X=MASK,
        Mask=MASK,
        InTrue=randn(1, 2),
        InFalse=randn(1, 2),
        raises="not 2",
    ),
]
test_op = table_test(CASES)


def count(value):
    return layers.fill_constant([1], "int64", value)


def run(*fetches, **feed):
    return [value.tolist() for value in fluid.Executor().run(feed=feed, fetch_list=list(fetches))]


@pytest.fixture(params=["static", "imperative"])
def value_of(request):
    """Builds in one mode, and gives the function that reads a variable there."""
    if request.param == "static":
        yield lambda variable: run(variable)[0]
    else:
        with fluid.dygraph.guard():
            yield lambda variable: variable.numpy().tolist()


def test_while_loop_with_nested_state(value_of):
    def step(i, pair):
        return i + 1, {"a": pair["b"], "b": pair["a"] + pair["b"]}

    _, pair = layers.while_loop(
        lambda i, _: i < 10, step, [count(0), {"a": count(0), "b": count(1)}]
    )
    assert value_of(pair["a"]) == [55]


@pytest.mark.parametrize("n", range(4))
def test_choices(value_of, n):
    x, give = count(n), lambda value: lambda: count(value)
    assert value_of(layers.cond(x > 1, give(1), give(0))) == [int(n > 1)]
    pairs = [(x < 1, give(10)), (x < 3, give(20))]
    assert value_of(layers.case(pairs, give(30))) == [[10, 20, 20, 30][n]]
    assert value_of(layers.case(pairs)) == [[10, 20, 20, 20][n]]
    assert value_of(layers.switch_case(x, {2: give(2), 1: give(1)})) == [[2, 1, 2, 2][n]]
    assert value_of(layers.switch_case(x, [give(5)], default=give(6))) == [[5, 6, 6, 6][n]]


def test_arrays(value_of):
    array = layers.create_array("int64")
    for i in range(3):
        layers.array_write(layers.fill_constant([1, i + 1], "int64", i), count(i), array)
    joined, sizes = layers.tensor_array_to_tensor(array)
    assert value_of(layers.array_read(array, count(1))) == [[1, 1]]
    assert (value_of(joined), value_of(sizes)) == ([[0, 1, 1, 2, 2, 2]], [1, 2, 3])
    length = layers.array_length(array)
    assert length == 3 if isinstance(length, int) else value_of(length) == [3]


def test_an_array_made_in_a_loop_is_new_in_every_step():
    def step(i, total):
        return i + 1, total + layers.array_length(layers.array_write(i, count(0) + 2 - i))

    _, total = layers.while_loop(lambda i, _: i < 3, step, [count(0), count(0)])
    assert run(total) == [[3 + 2 + 1]]


def test_reading_an_unwritten_entry_names_the_array():
    out = layers.array_read(layers.array_write(count(7), count(0)), count(2))
    with pytest.raises(EnforceNotMet, match=r"(?s)entry 2 of an array of 1.*array_write_0\.out"):
        run(out)


def test_a_branch_not_taken_does_not_run():
    x, n = fluid.data("x", [3], "int64"), fluid.data("n", [1], "int64")
    out = layers.cond(n < 3, lambda: layers.gather(x, n), lambda: count(-1))
    _, last = layers.while_loop(
        lambda i, _: i < 3, lambda i, _: (i + 1, layers.gather(x, n)), [layers.assign(n), count(-1)]
    )
    assert run(out, last, x=[4, 5, 6], n=[9]) == [[-1], [-1]]


def test_dynamic_rnn_keeps_the_order_and_the_lod():
    x, rnn = fluid.data("x", [None, 1], "int64", 1), layers.DynamicRNN()
    with rnn.block():
        now, total = rnn.step_input(x), rnn.memory(shape=[1], value=10, dtype="int64")
        rnn.update_memory(total, total + now)
        rnn.output(total + now)
    ranked = layers.reorder_lod_tensor_by_rank(x, rnn.lod_rank_table)
    feed = fluid.create_lod_tensor([[1], [], [2, 3, 4]], [[1, 0, 3]], fluid.CPUPlace())
    out, ranked = fluid.Executor().run(None, {"x": feed}, [rnn(), ranked], return_numpy=False)
    assert (np.ravel(out).tolist(), out.lod()) == ([11, 12, 15, 19], [[0, 1, 1, 4]])
    assert (np.ravel(ranked).tolist(), ranked.lod()) == ([2, 3, 4, 1], [[0, 3, 4, 4]])


def test_a_saved_program_with_loops_runs_again():
    x, rnn = fluid.data("x", [3, 1, 1]), layers.StaticRNN()
    with rnn.step():
        now = rnn.step_input(x)
        total = rnn.memory(shape=[-1, 1], batch_ref=now)
        new = layers.cond(layers.mean(now) > 1, lambda: total + now, lambda: total)
        rnn.update_memory(total, new)
        rnn.step_output(new)
    x.stop_gradient = False
    names = [rnn().name, fluid.gradients(rnn(), x)[0].name]
    parsed = fluid.Program.parse_from_string(
        fluid.default_main_program().desc.serialize_to_string()
    )
    out, gradient = fluid.Executor().run(parsed, {"x": [[[1]], [[2]], [[3]]]}, names)
    assert (out.ravel().tolist(), gradient.ravel().tolist()) == ([0, 2, 5], [0, 2, 1])


def test_ctrl_c_stops_an_endless_loop_and_the_executor_goes_on():
    i, going = count(0), layers.fill_constant([1], "bool", True)
    endless, executor = layers.While(going), fluid.Executor()
    with endless.block():
        layers.increment(i)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        executor.run(fetch_list=[i])
    with fluid.program_guard(fluid.Program()):
        assert executor.run(fetch_list=[count(4)])[0] == 4


def test_print_shows_the_value_then_its_gradient(capsys):
    x = fluid.data("x", [3])
    x.stop_gradient = False
    out = layers.Print(x, first_n=1, message="look", summarize=2) * 2
    fluid.gradients(out, x)
    assert run(out, x=[1, 2, 3]) == run(out, x=[1, 2, 3]) == [[2, 4, 6]]
    shown = capsys.readouterr().out
    assert shown.count("look") == 2
    assert "Tensor[x]\n\tshape: [3]\n\tdtype: float32\n\tLoD: []\n\tdata: 1.0, 2.0\n" in shown
    assert "Tensor[x@GRAD]" in shown


def test_py_func_forward_backward_and_effect():
    x, seen = fluid.data("x", [2]), []
    x.stop_gradient = False
    out = fluid.default_main_program().current_block().create_var(name="out", shape=[2])
    layers.py_func(np.square, x, out, lambda x, d: 2 * np.array(x) * d, [out])
    layers.py_func(lambda value: seen.append(np.array(value).tolist()), out, None)
    assert run(out, *fluid.gradients(out, x), x=[2, 3]) == [[4, 9], [4, 6]]
    assert seen == [[4, 9]]


def test_an_exception_in_py_func_reaches_the_caller_as_it_is():
    layers.py_func(lambda: int("seven"), None, None)
    with pytest.raises(ValueError, match="seven"):
        run()


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: layers.While(count(1)), TypeError),
        (lambda: layers.while_loop(lambda i: i < 1, lambda i: (i, i), [count(0)]), ValueError),
        (lambda: layers.cond(count(1) > 0, lambda: count(1)), ValueError),
        (lambda: layers.case([(count(1) > 0, 3)]), TypeError),
        (lambda: layers.switch_case(count(1), [(1, print), (1, print)]), ValueError),
        (lambda: layers.StaticRNN().step_input(count(1)), ValueError),
        (lambda: layers.DynamicRNN()(), ValueError),
        (lambda: layers.Switch().case(count(1) > 0), ValueError),
        (lambda: layers.array_read(count(1), count(0)), TypeError),
    ],
)
def test_misuse_is_refused(build, error):
    with pytest.raises(error):
        build()
    assert fluid.default_main_program().current_block_idx == 0


@pytest.mark.parametrize("n, chosen", [(0, 10), (1, 20), (2, 30)])
def test_a_switch_runs_only_the_first_case_that_holds(n, chosen):
    out, given = layers.zeros([1], "float32"), fluid.data("n", [1], "int64")
    with layers.Switch() as switch:
        for limit in 1, 2:
            with switch.case(given < limit):
                layers.increment(out, 10 * limit)
        with switch.default():
            layers.increment(out, 30)
    assert fluid.Executor().run(feed={"n": np.array([n])}, fetch_list=[out])[0] == chosen


def test_a_while_loop_returns_the_last_of_each_variable():
    first = [layers.zeros([1], "int64"), layers.ones([1], "float32")]
    last = layers.while_loop(lambda i, _: i < 3, lambda i, x: [i + 1, x * 2], first)
    assert [each.item() for each in fluid.Executor().run(fetch_list=last)] == [3, 8]
