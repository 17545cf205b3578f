import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.ops import Context
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan

BIAS = fluid.ParamAttr(initializer=fluid.initializer.Normal())


def gru(x, reverse=False, shift=BIAS, act=None, width=33, **options):
    gates = layers.fc(x, 3 * width, bias_attr=shift, act=act)
    return layers.dynamic_gru(gates, width, bias_attr=BIAS, is_reverse=reverse, **options)


def lstm(x, reverse=False):
    gates = layers.fc(x, 132, bias_attr=BIAS)
    return layers.dynamic_lstm(gates, 132, bias_attr=BIAS, is_reverse=reverse)


def joined(*parts, axis=1):
    return [layers.concat(list(parts), axis)]


APART = ["projected_gru", "projected_gru", "concat"]
NETS = {
    "two ways": (lambda x: joined(gru(x), gru(x, True)), ["projected_gru"]),
    "two ways, LSTM": (lambda x: joined(lstm(x)[0], lstm(x, True)[0]), ["projected_lstm"]),
    "no bias": (lambda x: [gru(x, shift=False)], ["projected_gru"]),
    "one bias": (lambda x: joined(gru(x), gru(x, shift=False)), APART),
    "unlike": (lambda x: joined(gru(x), gru(x, origin_mode=True)), APART),
    "narrower": (lambda x: joined(gru(x), gru(x, width=32)), APART),
    "stacked": (lambda x: joined(gru(x), gru(x), axis=0), APART),
    "one way fetched": (lambda x: [*joined(ahead := gru(x), gru(x, True)), ahead], APART),
    "activated": (lambda x: [gru(x, act="tanh")], ["with_epilogue", "gru"]),
    "cell fetched": (lambda x: list(lstm(x)), ["fc", "lstm"]),
}


@pytest.mark.parametrize("net", NETS)
def test_what_is_fused_gives_what_it_did_apart(net):
    build, expected = NETS[net]
    fetches = [out.name for out in build(fluid.data("x", [None, 5], lod_level=1))]
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    rows = np.random.default_rng(0).standard_normal((15, 5), "float32")
    feed = {
        "x": feed_value("x", fluid.create_lod_tensor(rows, [[9, 0, 6]], fluid.CPUPlace()), None)
    }
    fused, plain = (
        Plan(fluid.default_main_program().ir, ["x"], fetches, on) for on in (True, False)
    )
    assert [node.op.type for node in fused.graph.nodes] == expected
    results = (plan.run(feed, Context(fluid.global_scope())) for plan in (fused, plain))
    for got, want in zip(*results, strict=True):
        assert got.spec == want.spec
        np.testing.assert_allclose(got.data, want.data, atol=1e-5)


def test_a_fused_embedding_follows_its_table_and_checks_its_ids():
    x = layers.embedding(fluid.data("x", [None, 1], "int64", 1), [20, 5], param_attr="table")
    (out,), place = joined(gru(x), gru(x, True)), fluid.CPUPlace()
    fluid.Executor(place).run(fluid.default_startup_program())
    program = fluid.default_main_program().ir
    fused, plain = (Plan(program, ["x"], [out.name], on) for on in (True, False))
    assert [node.op.type for node in fused.graph.nodes] == ["projected_gru"]

    def run(plan, ids):
        feed = feed_value("x", fluid.create_lod_tensor(ids[:, None], [[len(ids)]], place), None)
        return plan.run({"x": feed}, Context(fluid.global_scope()))[0].data

    for seed in range(2):
        table = np.random.default_rng(seed).standard_normal((20, 5), "float32")
        fluid.global_scope().find_var("table").get_tensor().set(table, place)
        for ids in np.arange(15), np.arange(20):
            np.testing.assert_allclose(run(fused, ids), run(plain, ids), atol=1e-5)
    with pytest.raises(fluid.core.EnforceNotMet, match="Ids holds 20, but the table has 20 rows"):
        run(fused, np.arange(21))
