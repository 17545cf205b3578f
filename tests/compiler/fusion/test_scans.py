"""Loops that run in one compiled call give what they give step by step."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid import fluid
from refluid.backends.cpu import pool
from refluid.backends.cpu.scan import program as scan_program
from refluid.backends.cpu.scan.program import ScanProgram
from refluid.fluid import layers
from refluid.ir import EnforceNotMet
from refluid.ops import Context
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """Loops of any size are compiled, and no operand may reach past its buffer."""
    finished, run, write = [], ScanProgram.run, ScanProgram._write_addresses

    def checked_write(program, views):
        for view in views:
            buffer, counts = view.buffer, program._level_of(view).lengths
            whole, width = program._level_of(buffer), np.prod(buffer.shape[1:], dtype=int)
            last = sum(
                (size - 1) * stride for size, stride in zip(view.shape[1:], view.strides[1:])
            )
            ends = whole.starts * width * buffer.stacked + (counts - 1) * view.strides[0]
            end = (ends + view.offset + last + 1)[counts > 0].max(initial=0)
            vars(program).setdefault("ends", []).append((buffer, end, whole.longest * width))
        write(program, views)

    def checked_run(program, given):
        for buffer, end, capacity in vars(program).get("ends", ()):
            is_scratch = buffer in program._starts
            assert end <= (capacity if is_scratch else program._array(buffer, given).size)
        finished.append(id(program))
        return run(program, given)

    monkeypatch.setattr(scan_program, "SMALLEST", 0)
    monkeypatch.setattr(ScanProgram, "run", checked_run)
    monkeypatch.setattr(ScanProgram, "_write_addresses", checked_write)
    return finished


def data(name, shape, lod_level=0):
    made = fluid.data(name, shape, "float32", lod_level)
    made.stop_gradient = False
    return made


def ragged(lengths, width, seed=0):
    rows = np.random.default_rng(seed).standard_normal((sum(lengths), width), "float32")
    return fluid.create_lod_tensor(rows, [lengths], fluid.CPUPlace())


def results(outs, feed, modes=(True, False)):
    """The outputs and every gradient, in each mode."""
    program, rng = fluid.default_main_program(), np.random.default_rng(0)
    loss = layers.sums([layers.reduce_sum(layers.sin(out + 0.5)) for out in outs])
    varied = [v for v in program.global_block().vars.values() if v.is_data or v.persistable]
    fetches = [v.name for v in (*outs, *filter(None, fluid.gradients(loss, varied)))]
    weights = {v.name: rng.uniform(-0.4, 0.4, v.shape).astype("f") for v in varied if v.persistable}
    feeds = {name: feed_value(name, value, None) for name, value in (weights | feed).items()}
    return [Plan(program.ir, list(feeds), fetches, mode).run(feeds, Context()) for mode in modes]


def assert_same_both_ways(outs, feed):
    for tuned, plain in zip(*results(outs, feed), strict=True):
        assert tuned.spec == plain.spec
        scale = np.abs(plain.data).max(initial=1)
        np.testing.assert_allclose(tuned.data, plain.data, rtol=1e-3, atol=2e-4 * scale)


def width_of(x):
    return x.shape[-1]


def parameter(*shape):
    return layers.create_parameter(shape, "float32")


def lstm(x, h):
    i, f, o, g = layers.split(layers.fc(layers.concat([x, h], 1), 4 * width_of(h)), 4, 1)
    return layers.sigmoid(o) * layers.tanh(layers.sigmoid(f) * h + layers.sigmoid(i) * g)


def halves_swapped(x, h):
    n = width_of(h)
    return layers.concat([layers.slice(x, [1], [1], [n]), layers.slice(h, [1], [0], [1])], 1)


def gru(x, h, **options):
    return layers.gru_unit(layers.fc(x, 3 * width_of(h)), h, 3 * width_of(h), **options)[0]


STEPS = {
    "fc": lambda x, h: layers.fc([x, h], width_of(h), act="tanh"),
    "relu": lambda x, h: layers.fc(x - h, width_of(h), act="relu"),
    "narrow": lambda x, h: layers.fc(layers.fc(h + x, 1, act="sigmoid"), width_of(h)),
    "gru": gru,
    "origin": lambda x, h: gru(x, h, origin_mode=True),
    "lstm": lstm,
    "lstm_unit": lambda x, h: layers.sums(layers.lstm_unit(x, h, x * h, 1.0)),
    "matmul": lambda x, h: layers.matmul(x + h, parameter(width_of(h), width_of(h))),
    "slices": halves_swapped,
    "softmax": lambda x, h: layers.softmax(x * h),
    "gate": lambda x, h: layers.elementwise_mul(x, layers.reduce_sum(h, 1) * 0.1, axis=0),
    "weighted": lambda x, h: layers.tanh(x * parameter(width_of(h)) + h * parameter(1)),
    "formulas": lambda x, h: layers.leaky_relu(x) * layers.hard_sigmoid(h) - layers.stanh(h),
    "roots": lambda x, h: layers.sqrt(layers.square(h) + 1) * layers.exp(0.1 - layers.relu6(x)),
    "reshapes": lambda x, h: layers.squeeze(layers.reshape(x + h, [-1, 1, width_of(h)]), [1]),
    "dropout": lambda x, h: layers.dropout(x * parameter(1) + h, 0.3, seed=5),
    "no dropout": lambda x, h: layers.dropout(x + h, 0.3, is_test=True),
    "layer_norm": lambda x, h: layers.layer_norm(x + h),
    "rare": lambda x, h: layers.softsign(layers.swish(x)) + layers.elu(h) * layers.sin(x),
    "clipped": lambda x, h: layers.gelu(layers.clip(x + h, -1.0, 1.5)),
    "quotients": lambda x, h: layers.elementwise_max(x / (layers.square(h) + 1), h),
    "means": lambda x, h: x - layers.reduce_mean(h, 1, keep_dim=True),
    "zeros": lambda x, h: x + layers.zeros_like(h) + h,
}


def static_rnn(step, width=19, steps=7, batch=3):
    x, rnn = data("x", [steps, batch, width]), layers.StaticRNN()
    boot = data("boot", [batch, width])
    with rnn.step():
        now, before = rnn.step_input(x), rnn.memory(boot)
        rnn.update_memory(before, state := step(now, before))
        rnn.output(state, before)
    rng = np.random.default_rng(1)
    return rnn(), {v.name: rng.standard_normal(v.shape, "float32") for v in (x, boot)}


def dynamic_rnn(step, width=19, lengths=(3, 7, 0, 1, 7)):
    x, rnn = data("x", [None, width], 1), layers.DynamicRNN()
    boot = data("boot", [None, width])
    with rnn.block():
        now, before = rnn.step_input(x), rnn.memory(boot, need_reorder=True)
        rnn.update_memory(before, state := step(now, before))
        rnn.output(state, before)
    first = np.random.default_rng(1).standard_normal((len(lengths), width), "float32")
    return rnn(), {"x": ragged(list(lengths), width), "boot": first}


@pytest.mark.parametrize("rnn", [static_rnn, dynamic_rnn])
@pytest.mark.parametrize("name", STEPS)
@pytest.mark.reaches("compiled_scan")
def test_a_step_and_its_gradient_run_whole(name, rnn, runs):
    assert_same_both_ways(*rnn(STEPS[name]))
    assert len(runs) == 2


UNFIT = [
    lambda x, h: x - layers.reduce_mean(h, 0),
    lambda x, h: layers.reverse(x, 0) + h,
    lambda x, h: layers.tanh(layers.matmul(layers.matmul(x, h, transpose_y=True), h)),
    lambda x, h: layers.reshape(layers.softmax(layers.reshape(x + h, [1, -1])), [-1, width_of(h)]),
    lambda x, h: x / (layers.square(h) + 1),
    lambda x, h: layers.elementwise_max(x, h),
    lambda x, h: layers.matmul(h, parameter(width_of(h), width_of(h)), False, True, 0.5),
    lambda x, h: x,
    lambda x, h: layers.assign(h),
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from([*STEPS.values(), *UNFIT]), st.integers(0, 9)), max_size=3),
    st.integers(2, 40),
    st.lists(st.integers(0, 8), max_size=4),
    st.booleans(),
)
def test_random_bodies_give_the_same_both_ways(parts, width, lengths, is_static):
    def step(x, h):
        values = [x, layers.fc([x, h], width, act="tanh")]
        for part, other in parts:
            values.append(part(values[other % len(values)], values[-1]))
        return layers.tanh(values[-1])

    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        if is_static:
            assert_same_both_ways(*static_rnn(step, width, batch=len(lengths) + 1))
        else:
            assert_same_both_ways(*dynamic_rnn(step, width, [*lengths, 6]))


def attention(pool_type="sum", width=21):
    source, x, rnn = data("source", [None, width], 1), data("x", [None, 5], 1), layers.DynamicRNN()
    keys = layers.fc(source, 9)
    with rnn.block():
        now, values, keys = rnn.step_input(x), rnn.static_input(source), rnn.static_input(keys)
        before = rnn.memory(shape=[9], value=0.25)
        query = layers.sequence_expand(layers.fc(before, 9), keys)
        weights = layers.sequence_softmax(layers.fc(layers.tanh(keys + query), 1))
        weighted = layers.elementwise_mul(values, layers.reshape(weights, [-1]), axis=0)
        state = gru(layers.concat([layers.sequence_pool(weighted, pool_type), now], 1), before)
        rnn.update_memory(before, state)
        rnn.output(state, weights)
    return rnn()


@pytest.mark.parametrize("pool_type", ["sum", "average", "sqrt"])
@pytest.mark.parametrize("sources", [[4, 1, 20, 3], [4, 0, 2, 0], [1, 1, 1, 1]])
def test_attention_over_a_static_input(pool_type, sources, runs):
    feed = {"source": ragged(sources, 21), "x": ragged([2, 8, 8, 5], 5)}
    assert_same_both_ways(attention(pool_type)[:1], feed)
    assert len(runs) == 2


def test_an_output_that_has_sequences_of_its_own():
    assert_same_both_ways(attention(), {"source": ragged([4, 2, 3], 21), "x": ragged([2, 8, 5], 5)})


def test_states_that_trade_places(runs):
    x, rnn = data("x", [8, 2, 5]), layers.StaticRNN()
    with rnn.step():
        now = rnn.step_input(x)
        a, b = (rnn.memory(shape=[-1, 5], batch_ref=now, init_value=v) for v in (0.5, -1.0))
        rnn.update_memory(a, b)
        rnn.update_memory(b, a)
        rnn.output(now * a - b)
    assert_same_both_ways([rnn()], {"x": np.arange(80, dtype="f").reshape(8, 2, 5) / 50})
    assert runs


@pytest.mark.parametrize("cell", [layers.GRUCell, layers.LSTMCell])
@pytest.mark.parametrize("reverse", [False, True])
def test_cells_over_padded_sequences(cell, reverse, runs):
    x, lengths = data("x", [3, 9, 4]), layers.assign(np.array([9, 2, 5], "int32"))
    out, _ = layers.rnn(cell(6), x, sequence_length=lengths, is_reverse=reverse)
    assert_same_both_ways([out], {"x": np.random.default_rng(0).random((3, 9, 4), "float32")})
    assert runs


def test_unseeded_dropout_draws_a_mask_for_each_step_and_keeps_it_for_the_gradient(runs):
    (out, _), feed = static_rnn(lambda x, h: layers.dropout(x, 0.5) + 0 * h)
    ((out, d_x, *_),) = results([out], feed, [True])
    kept = out.data != 0
    assert runs
    assert 0.3 < kept.mean() < 0.7
    assert (kept[0] != kept[1]).any()
    assert ((d_x.data != 0) == kept).all()


def test_a_shape_that_fits_only_the_first_step_is_reported():
    outs, feed = dynamic_rnn(lambda x, h: layers.reshape(x + h, [2, 19]), lengths=[7, 2])
    with pytest.raises(EnforceNotMet, match="cannot hold the 19 elements"):
        results(outs, feed, [True])


def test_a_nan_reaches_the_same_places():
    outs, feed = static_rnn(lambda x, h: STEPS["formulas"](x, layers.softmax(layers.relu(x + h))))
    feed["x"][4, 1, 2] = np.nan
    for tuned, plain in list(zip(*results(outs, feed)))[:2]:
        assert (np.isnan(tuned.data) == np.isnan(plain.data)).all()


def test_a_long_run_is_cut_so_that_ctrl_c_is_heard(monkeypatch, runs):
    monkeypatch.setattr(pool, "LONGEST", 20_000)
    assert_same_both_ways(*dynamic_rnn(gru))
    assert len(runs) == 2


def test_a_product_that_threads_can_share_is_left_to_them(monkeypatch, runs):
    monkeypatch.setattr(pool, "_configured", lambda: 2)
    monkeypatch.setattr(pool, "GRAIN", 100)
    monkeypatch.setattr(pool, "PART_GRAIN", 100)
    assert_same_both_ways(*static_rnn(STEPS["fc"]))
    assert not runs


@pytest.mark.parametrize("rnn", [static_rnn, partial(dynamic_rnn, lengths=[9])])
@pytest.mark.parametrize("name", ["gru", "lstm_unit", "narrow", "weighted", "dropout"])
def test_a_program_serves_again_for_other_values_of_the_same_specs(name, rnn, runs):
    fluid.default_startup_program().random_seed = 1
    (out, _), feed = rnn(STEPS[name])
    fluid.optimizer.SGD(0.5).minimize(layers.mean(layers.sin(out)))
    outs = []
    for optimize in (True, False):
        plan, context = Plan(out.block.program.ir, list(feed), [out.name], optimize), Context()
        fluid.Executor().run(fluid.default_startup_program(), scope=context.scope)
        tensors = {name: feed_value(name, value, None) for name, value in feed.items()}
        feeds = [{n: x._replace(data=x.data * k) for n, x in tensors.items()} for k in (1, -1, 0.5)]
        outs.append([plan.run(each, context)[0].data for each in feeds])
    np.testing.assert_allclose(*outs, rtol=1e-3, atol=1e-4)
    assert runs == runs[:2] * 3


def test_a_batch_is_not_held_on_to(runs):
    out, x = attention()[0], ragged([2, 8], 5)
    executor, feed = fluid.Executor(), {"source": ragged([4000, 2000], 21), "x": x}
    fluid.optimizer.SGD(0.1).minimize(layers.mean(out))
    executor.run(fluid.default_startup_program())
    executor.run(feed=feed)
    gc.disable()
    tracemalloc.start()
    try:
        executor.run(feed=feed)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert runs
    assert held < peak / 20
