import numpy as np
import pytest
from differences import check_gradients, sequences, variable

from refluid import fluid
from refluid.fluid import layers

ALSO_COVERS = """
    array_to_lod_tensor branch_steps count_steps entry_or_absent first_entries if_selected
    join_rows join_steps lod_rank_table lod_tensor_to_array loop max_sequence_len only_entry
    or_zeros pad_rows read_from_array reorder_lod_tensor_by_rank select_input shrink_rnn_memory
    split_steps step_numbers tensor_array_to_tensor with_entries without_entry write_to_array
    gru_weight_gradient select_output shape_only
""".split()  # noqa: SIM905


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def count(value):
    return layers.fill_constant([1], "int64", value)


def dense(x, width=3):
    return layers.fc(x, width, act="tanh")


def with_dropout(x):
    return layers.dropout(dense(x), 0.4, seed=3)


BODIES = pytest.mark.parametrize("body", [dense, with_dropout])


def repeats(rng, *counts):
    return [{"x": rng.standard_normal((2, 3)), "n": np.array([n])} for n in counts]


@BODIES
def test_while_that_overwrites_its_state(rng, body):
    x, n, i = variable("x", [2, 3]), fluid.data("n", [1], "int64"), count(0)
    state, going = layers.assign(x), i < n
    with layers.While(going).block():
        layers.assign(body(state) * x, state)
        layers.less_than(layers.increment(i), n, cond=going)
    check_gradients(state, repeats(rng, 3, 1, 0))


def test_while_whose_state_starts_as_a_constant(rng):
    x, n = variable("x", [2, 3]), fluid.data("n", [1], "int64")
    start = [count(0), layers.zeros([2, 3], "float64")]
    _, total = layers.while_loop(lambda i, s: i < n, lambda i, s: [i + 1, dense(s + x)], start)
    check_gradients(total, repeats(rng, 3, 0))


def test_while_through_an_array_that_is_overwritten_and_joined(rng):
    x, n, i = variable("x", [2, 3]), fluid.data("n", [1], "int64"), count(0)
    array, going = layers.array_write(x, i), i < n
    with layers.While(going).block():
        state = dense(layers.array_read(array, i) + layers.array_read(array, count(0)))
        layers.array_write(state * state, i, array)
        layers.array_write(state, layers.increment(i), array)
        layers.less_than(i, n, cond=going)
    joined = [layers.tensor_array_to_tensor(array, 1, use_stack=stack)[0] for stack in (0, 1)]
    check_gradients(layers.mean(joined[0] ** 2) + layers.mean(joined[1]), repeats(rng, 3, 0))


def test_loop_variables_that_trade_places(rng):
    x, n = variable("x", [2, 3]), fluid.data("n", [1], "int64")
    start = [count(0), dense(x), x * x]
    _, a, b = layers.while_loop(lambda i, a, b: i < n, lambda i, a, b: [i + 1, b * a, a], start)
    check_gradients(a - 2 * b, repeats(rng, 3, 2))


@BODIES
def test_cond_inside_nested_loops(rng, body):
    x, n = variable("x", [2, 3]), fluid.data("n", [1], "int64")

    def inner(j, state):
        return j + 1, layers.cond(j % 2 == 0, lambda: body(state), lambda: state * x)

    def outer(i, state):
        _, state = layers.while_loop(lambda j, _: j < i, inner, [count(0), dense(state)])
        return i + 1, state

    _, state = layers.while_loop(lambda i, _: i < n, outer, [count(0), layers.assign(x)])
    check_gradients(state, repeats(rng, 4, 1, 0))


@BODIES
def test_cond_gives_zeros_to_the_branch_not_taken(rng, body):
    x, n = variable("x", [2, 3]), fluid.data("n", [1], "int64")
    first, second = layers.cond(n > 0, lambda: (body(x), x), lambda: (x * x, dense(x)))
    check_gradients(first * second, repeats(rng, 1, 0))


def test_switch_that_writes_an_outer_variable(rng):
    x, n = variable("x", [2, 3]), fluid.data("n", [1], "int64")
    out = layers.assign(x)
    with layers.Switch() as switch:
        with switch.case(n == 0):
            layers.assign(dense(out), out)
        with switch.case(n == 1):
            layers.assign(out * out, out)
    check_gradients(out, repeats(rng, 0, 1, 2))


def test_if_else(rng):
    x, side = variable("x", [None, 3]), fluid.data("side", [None, 1], "bool")
    branch = layers.IfElse(side)
    with branch.true_block():
        branch.output(dense(branch.input(x)))
    with branch.false_block():
        branch.output(branch.input(x) * branch.input(x))
    masks = [[True], [False], [True]], [[True]] * 3
    check_gradients(branch()[0], [{"x": rng.random((3, 3)), "side": np.array(m)} for m in masks])


def static_rnn(x, first, body):
    rnn = layers.StaticRNN()
    with rnn.step():
        state = rnn.memory(first)
        new = body(layers.fc([rnn.step_input(x), state], 3) * (first + 1))
        rnn.update_memory(state, new)
        rnn.output(new, state)
    return rnn()[0] * rnn()[1]


@BODIES
def test_static_rnn(rng, body):
    out = static_rnn(variable("x", [None, 2, 4]), variable("first", [2, 3]), body)
    feeds = [{"x": rng.random((n, 2, 4)), "first": rng.random((2, 3))} for n in (4, 1, 0)]
    check_gradients(out, feeds)


def test_static_rnn_inside_static_rnn(rng):
    x, rnn = variable("x", [3, 2, 2, 4]), layers.StaticRNN()
    with rnn.step():
        part = rnn.step_input(x)
        state = rnn.memory(shape=[-1, 3], batch_ref=part, ref_batch_dim_idx=2, init_value=0.5)
        new = layers.reduce_sum(static_rnn(part, state, dense), 0)
        rnn.update_memory(state, new)
        rnn.step_output(new)
    check_gradients(rnn(), [{"x": rng.random((3, 2, 2, 4))}])


def test_second_derivative_through_static_rnn(rng):
    x = variable("x", [3, 2, 4])
    (gradient,) = fluid.gradients(static_rnn(x, variable("first", [2, 3]), dense), x)
    check_gradients(gradient, [{"x": rng.random((3, 2, 4)), "first": rng.random((2, 3))}])


def test_second_derivative_through_while_and_cond(rng):
    x, n = variable("x", [2, 3]), fluid.data("n", [1], "int64")

    def step(i, state):
        return i + 1, layers.cond(i == 1, lambda: state * x, lambda: dense(state))

    _, state = layers.while_loop(lambda i, _: i < n, step, [count(0), x * x])
    check_gradients(fluid.gradients(state, x)[0], repeats(rng, 3, 0))


@BODIES
def test_dynamic_rnn(rng, body):
    x, keys = variable("x", [None, 3], 1), variable("keys", [None, 3], 1)
    first, rnn = variable("first", [None, 3]), layers.DynamicRNN()
    with rnn.block():
        now, seen = rnn.step_input(x), layers.sequence_pool(rnn.static_input(keys), "sum")
        state, total = rnn.memory(first, need_reorder=True), rnn.memory(shape=[3], dtype="float64")
        new = body(layers.fc([now, state, seen], 3) + total)
        rnn.update_memory(state, new)
        rnn.update_memory(total, total + now)
        rnn.output(new)
    feeds = [
        {"x": sequences(rng, n), "keys": sequences(rng, [2, 1, 3]), "first": rng.random((3, 3))}
        for n in ([2, 4, 1], [0, 2, 0], [0, 0, 0])
    ]
    check_gradients(rnn(), feeds)


def test_gru_unit_in_a_loop(rng):
    x, rnn = variable("x", [None, 3], 1), layers.DynamicRNN()
    with rnn.block():
        now, state = rnn.step_input(x), rnn.memory(shape=[2], dtype="float64")
        new = layers.gru_unit(layers.fc(now, 6), state, 6)[0]
        rnn.update_memory(state, new)
        rnn.output(new)
    check_gradients(rnn(), [{"x": sequences(rng, n)} for n in ([2, 4, 1], [0])])


def test_dynamic_rnn_inside_dynamic_rnn(rng):
    x, outer = variable("x", [None, 3], 2), layers.DynamicRNN()
    with outer.block():
        sentence, inner = outer.step_input(x), layers.DynamicRNN()
        with inner.block():
            word, state = inner.step_input(sentence), inner.memory(shape=[3], dtype="float64")
            new = dense([word, state])
            inner.update_memory(state, new)
            inner.output(new)
        outer.output(inner())
    check_gradients(outer(), [{"x": sequences(rng, [1, 0, 3], [2, 3, 0, 1])}])


def test_sparse_embedding_inside_a_loop():
    ids, rnn = fluid.data("ids", [None, 1], "int64", 1), layers.DynamicRNN()
    with rnn.block():
        rnn.output(layers.embedding(rnn.step_input(ids), [5, 3], is_sparse=True, dtype="float64"))
    feed = fluid.create_lod_tensor([[1, 4, 1], [1]], [[3, 1]], fluid.CPUPlace())
    check_gradients(rnn(), [{"ids": feed}])


def test_stop_gradient_inside_a_loop_holds():
    x = variable("x", [1])

    def step(i, total):
        frozen = x * 1.0
        frozen.stop_gradient = True
        return i + 1, total + frozen * x

    _, total = layers.while_loop(lambda i, _: i < 2, step, [count(0), x * 0.0])
    (found,) = fluid.Executor().run(feed={"x": [3.0]}, fetch_list=fluid.gradients(total, x))
    assert found.tolist() == [6.0]
