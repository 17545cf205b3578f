import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.ops import Context
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan

BIAS = fluid.ParamAttr(initializer=fluid.initializer.Normal())
FROZEN = fluid.ParamAttr(trainable=False)


def gru(x, reverse=False, shift=BIAS, projection=None, act=None, width=33, **options):
    gates = layers.fc(x, 3 * width, param_attr=projection, bias_attr=shift, act=act)
    return layers.dynamic_gru(gates, width, bias_attr=BIAS, is_reverse=reverse, **options)


def lstm(x, reverse=False, **options):
    gates = layers.fc(x, 132, bias_attr=BIAS)
    return layers.dynamic_lstm(gates, 132, bias_attr=BIAS, is_reverse=reverse, **options)


def joined(*parts, axis=1):
    return layers.concat(list(parts), axis)


def both(x):
    return joined(gru(x), gru(x, True))


def constant(x):
    x.stop_gradient = True
    return x


def with_gates(x):
    return [gates := layers.fc(x, 99), layers.dynamic_gru(gates, 33)]


def started(x):
    return gru(x, h_0=layers.fc(layers.sequence_pool(x, "sum"), 33))


ONE, TWO = ["trainable_gru"], ["trainable_gru"] * 2
NETS = {
    "one way": (lambda x: [gru(x)], ONE),
    "two ways": (lambda x: [both(x)], ONE),
    "two layers": (lambda x: [both(both(x))], TWO),
    "two pairs on one input": (lambda x: [both(x), both(x)], ONE * 3),
    "LSTM": (lambda x: [lstm(x, use_peepholes=False)[0]], ["trainable_lstm"]),
    "two ways, LSTM": (lambda x: [joined(lstm(x)[0], lstm(x, True)[0])], ["trainable_lstm"]),
    "no shift": (lambda x: [joined(gru(x, shift=False), gru(x, True, shift=False))], ONE),
    "frozen": (lambda x: [joined(gru(x, shift=FROZEN), gru(x, projection=FROZEN))], ONE),
    "constant input": (lambda x: [both(constant(x))], ONE),
    "input read elsewhere": (lambda x: [both(x), layers.tanh(x)], ONE),
    "one shift": (lambda x: [joined(gru(x), gru(x, shift=False))], TWO),
    "unlike": (lambda x: [joined(gru(x), gru(x, origin_mode=True))], TWO),
    "narrower": (lambda x: [joined(gru(x), gru(x, width=32))], TWO),
    "stacked": (lambda x: [joined(gru(x), gru(x), axis=0)], TWO),
    "other inputs": (lambda x: [joined(gru(x), gru(layers.tanh(x)))], TWO),
    "twice": (lambda x: [joined(ahead := gru(x), ahead)], ONE),
    "one way read elsewhere": (lambda x: [joined(ahead := gru(x), gru(x, True)), ahead], TWO),
    "activated": (lambda x: [gru(x, act="tanh")], ["gru"]),
    "gates read": (with_gates, ["gru"]),
    "started": (lambda x: [started(x)], ["gru"]),
    "cell read": (lambda x: list(lstm(x)), ["lstm"]),
}


@pytest.mark.parametrize("net", NETS)
def test_what_is_fused_gives_what_it_did_apart(net):
    build, expected = NETS[net]
    outputs = build(layers.fc(fluid.data("x", [None, 5], lod_level=1), 6))
    loss = layers.sums([layers.reduce_sum(layers.sin(out)) for out in outputs])
    fetches = [loss.name] + [gradient.name for _, gradient in fluid.backward.append_backward(loss)]
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    rows = np.random.default_rng(0).standard_normal((15, 5), "float32")
    x = feed_value("x", fluid.create_lod_tensor(rows, [[9, 0, 6]], fluid.CPUPlace()), None)
    program = fluid.default_main_program().ir
    fused, plain = (Plan(program, ["x"], fetches, optimize) for optimize in (True, False))
    types = [node.op.type for node in fused.graph.nodes]
    assert [name for name in types if name.endswith(("gru", "lstm"))] == expected
    results = (plan.run({"x": x}, Context(fluid.global_scope())) for plan in (fused, plain))
    for got, want in zip(*results, strict=True):
        assert got.spec == want.spec
        np.testing.assert_allclose(got.data, want.data, rtol=1e-4, atol=1e-4)
