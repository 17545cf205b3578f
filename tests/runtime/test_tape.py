"""An imperative backward pass gives the same whether it is walked or compiled."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import dygraph, layers
from refluid.runtime import node_gradients, tape
from refluid.runtime.step import Step

RUNS = tape.IN_A_ROW + 3


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The compiled tapes that ran."""
    ran, run = [], tape._CompiledTape.run
    monkeypatch.setattr(tape._CompiledTape, "run", lambda *a: ran.append(a[0]) or run(*a))
    tape._structures.cache_clear(), tape._sightings.cache_clear()
    return ran


def recurrence(x, weight, table, ids):
    h = layers.reduce_sum(table(ids), 1)
    for t in range(x.shape[1]):
        a, b = layers.split(layers.matmul(h + x[:, t], weight), 2, 1)
        h = layers.sigmoid(a) * layers.tanh(b) + table(ids[:, t])
    return layers.reduce_mean(h * h)


def trained(batches, width=8):
    """The gradients of each step. Every batch is a size and whether its input is frozen."""
    rng, found = np.random.default_rng(0), []

    def initial(*shape):
        return fluid.initializer.NumpyArrayInitializer(rng.normal(0, 0.2, shape).astype("f"))

    with dygraph.guard():
        table = dygraph.Embedding([9, width], is_sparse=True, param_attr=initial(9, width))
        weight = dygraph.Linear(width, 2 * width, initial(width, 2 * width)).weight
        optimizer = fluid.optimizer.SGD(0.5, parameter_list=[weight, table.weight])
        for size, is_frozen in batches:
            x = dygraph.to_variable(rng.normal(0, 1, (size, 3, width)).astype("f"))
            x.stop_gradient = is_frozen
            loss = recurrence(x, weight, table, dygraph.to_variable(rng.integers(0, 9, (size, 3))))
            loss.backward()
            optimizer.minimize(loss)
            found += [weight.gradient(), table.weight.numpy(), 0 if is_frozen else x.gradient()]
            optimizer.clear_gradients()
    return found


@pytest.mark.reaches("product_by_weights")
def test_a_tape_that_repeats_is_compiled_once_for_every_batch_size(compiled, forced, monkeypatch):
    batches = [(2 + i % 3, False) for i in range(RUNS)] + [(2, True)]
    found = trained(batches)
    assert len(compiled) == RUNS - tape.IN_A_ROW and len({*compiled}) == 1
    monkeypatch.setenv("REFLUID_OPTIMIZE", "0")
    for got, want in zip(found, trained(batches), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-6)


def test_a_compiled_pass_frees_or_retains_the_graph_as_asked(compiled):
    with dygraph.guard():
        for _ in range(RUNS):
            x = dygraph.to_variable(np.float32([1, 2]))
            x.stop_gradient = False
            y = layers.reduce_sum(x * x)
            for retain_graph in True, False:
                assert dygraph.grad(y, x, retain_graph=retain_graph)[0].numpy().tolist() == [2, 4]
            with pytest.raises(fluid.core.EnforceNotMet, match="freed this graph"):
                dygraph.grad(y, x)
    assert compiled


def test_tapes_that_differ_only_in_an_attribute_or_a_wire_are_told_apart():
    with dygraph.guard():
        for factor, squares in [(2.0, True)] * RUNS + [(3.0, True), (2.0, False)]:
            x, y = (dygraph.to_variable(np.float32([value])) for value in (5, 7))
            x.stop_gradient = y.stop_gradient = False
            layers.scale(x * y * (x if squares else y), factor).backward()
            assert x.gradient() == factor * (70 if squares else 49)


def test_tapes_that_never_repeat_share_their_compiled_rules(compiled, monkeypatch):
    def gradients():
        with dygraph.guard():
            for length in range(1, 9):
                x = h = dygraph.to_variable(np.linspace(-1, 1, 3 * length, dtype="f"))
                x.stop_gradient = False
                for _ in range(length):
                    h = layers.tanh(h) * x + h
                h.backward()
                yield x.gradient()

    ran, run = [], node_gradients.CompiledRule.run
    monkeypatch.setattr(node_gradients.CompiledRule, "run", lambda *a: ran.append(a[0]) or run(*a))
    found = [*gradients()]
    assert not compiled and len(ran) > 60 and len({*ran}) <= 3
    monkeypatch.setenv("REFLUID_OPTIMIZE", "0")
    for got, want in zip(found, gradients(), strict=True):
        np.testing.assert_allclose(got, want, 1e-5)


def test_tapes_that_take_turns_are_compiled_later(compiled):
    with dygraph.guard():
        x = dygraph.to_variable(np.float32([1, 2]))
        x.stop_gradient = False
        for _ in range(tape.SIGHTINGS + 1):
            assert not compiled
            (x * x).backward(), (x + x).backward()
    assert len({*compiled}) == 2 and x.gradient().tolist() == [2, 2]


def test_a_rule_that_reads_only_shapes_is_specialised_too(monkeypatch):
    with dygraph.guard():
        x, bias = (dygraph.to_variable(np.ones(shape, "f")) for shape in ((2, 3), 3))
        x.stop_gradient = bias.stop_gradient = False
        for _ in range(node_gradients.USES + 3):
            (x + bias).backward()
        bound, bind = [], Step.bind
        monkeypatch.setattr(
            Step, "bind", lambda step, given: bound.append(step) or bind(step, given)
        )
        (x + bias).backward()
    assert [step.op.type for step in bound] == ["elementwise_add"]
    assert bias.gradient().tolist() == [2, 2, 2]
