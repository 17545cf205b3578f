"""Pointwise groups and epilogues give what their operators give one by one."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid import fluid
from refluid.backends.cpu import pointwise, pool
from refluid.compiler import unsupported
from refluid.fluid import layers
from refluid.ops import Context, Op, apply
from refluid.ops.math.activations import FUNCTIONS
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan

pytestmark = pytest.mark.usefixtures("forced")


def data(name, shape):
    made = fluid.data(name, shape)
    made.stop_gradient = False
    return made


def planned(fetches, feed, optimize=True):
    return Plan(fluid.default_main_program().ir, list(feed), [v.name for v in fetches], optimize)


def run(plan, feed):
    tensors = {name: feed_value(name, value, None) for name, value in feed.items()}
    return [tensor.data for tensor in plan.run(tensors, Context())]


def kernels(plan):
    """Of each instruction that ran."""
    bindings = [each.step.latest for each in plan.routines[-1].instructions]
    return [binding.kernel.name if binding.kernel else binding.op.type for binding in bindings]


def compared(fetches, feed, tolerance=2e-5):
    plan = planned(fetches, feed)
    for fused, plain in zip(run(plan, feed), run(planned(fetches, feed, False), feed), strict=True):
        assert (fused.shape, fused.dtype) == (plain.shape, plain.dtype)
        scale = np.abs(plain[np.isfinite(plain)].astype(float)).max(initial=1)
        np.testing.assert_allclose(fused, plain, rtol=tolerance, atol=tolerance * scale)
    return plan


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def test_a_chain_and_its_gradient_are_one_loop():
    x, y, d_out = data("x", [None, 37]), data("y", [37]), data("d_out", [None, 37])
    z = x + y
    out = 0.5 * z * (1 + layers.tanh(0.8 * (z + 0.04 * layers.pow(z, 3.0)))) * layers.sigmoid(x)
    fetches = [out, *fluid.gradients(out, [x, y], d_out)]
    pointwise.codegen.compiled.cache_clear()
    for rows in (5, 9):
        feed = {"x": normal(rows, 37), "y": normal(37), "d_out": normal(rows, 37) + 1}
        assert kernels(compared(fetches, feed)) == ["assign", "generated_loops"]
    assert pointwise.codegen.compiled.cache_info().misses == 1


EDGES = [0, -0.0, 1e-42, 1e-30, 1e-8, 0.5, 1, 10, 50, 87, 88.7, 89, 1e30, np.inf, np.nan]


@pytest.mark.parametrize("name", [*FUNCTIONS, "exp", "sqrt", "elu", "gelu", "swish", "abs"])
def test_each_function_is_right_to_a_few_units_in_the_last_place(name):
    values = np.concatenate([EDGES, np.logspace(-7, 2, 1999), np.linspace(0, 1, 200)])
    values = np.concatenate([values, -values]).astype("float32")
    out, feed = apply(name, X=fluid.data("x", [None])), {"x": values}
    plan = planned([out], feed)
    (got,), (want,) = run(plan, feed), run(planned([out], feed, False), feed)
    assert kernels(plan) == ["generated_loops"]
    cancels = name in ("tanh_shrink", "gelu")
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=6e-7 if cancels else 3e-36)


def test_equal_squares_cancel_exactly():
    a, b = data("a", [99]), data("b", [99])
    feed = {"a": normal(99), "b": normal(99)}
    assert not run(planned([layers.sqrt(a * a - b * b)], feed), feed)[0].any()


def test_a_new_number_compiles_nothing():
    compiled = pointwise.codegen.compiled
    with fluid.dygraph.guard():
        x, misses = fluid.dygraph.to_variable(normal(64)), []
        for beta in (1.5, 2.5, 3.5):
            want = normal(64) / (1 + np.exp(-beta * normal(64)))
            np.testing.assert_allclose(layers.swish(x, beta).numpy(), want, rtol=1e-5)
            misses.append(compiled.cache_info().misses)
    assert misses[0] == misses[2]


class bent(Op, pointwise=True):
    knee: float = 1.0

    def infer(self, x):
        return x

    def run(self, x):
        return np.where(x > self.knee, np.log1p(x * x), x)


class sorted_rows(bent):
    def run(self, x):
        return np.sort(x)


def test_a_user_s_own_formula_fuses_and_one_that_cannot_says_why():
    x, feed = fluid.data("x", [3, 20]), {"x": normal(3, 20)}
    assert kernels(compared([apply("bent", X=x * 2) + x], feed)) == ["generated_loops"]
    (group,) = compared([apply("sorted_rows", X=x * 2) + x], feed).routines[-1].instructions
    assert group.step.latest.refusals == [
        "generated_loops: sorted_rows: the pointwise IR has no np.sort"
    ]


def test_an_error_in_a_group_names_the_user_s_operator():
    out = layers.tanh(fluid.data("x", [None, None]) + fluid.data("y", [5]))
    feed = {"x": normal(2, 3), "y": normal(5)}
    for _ in range(3):
        with pytest.raises(fluid.core.EnforceNotMet, match=r"(?s)^elementwise_add.*'y'"):
            fluid.Executor().run(feed=feed, fetch_list=[out])


UNARY = [
    layers.relu,
    layers.softsign,
    layers.gelu,
    layers.hard_swish,
    layers.zeros_like,
    lambda x: layers.clip(x, -0.5, 0.7),
    lambda x: layers.dropout(x, 0.25, seed=3),
    lambda x: layers.cast(x > 0.1, "float32") * x,
    lambda x: layers.reduce_sum(x, -1, keep_dim=True),
    lambda x: layers.reduce_sum(x, 0, keep_dim=True),
    lambda x: layers.reverse(x, 0),
    lambda x: 1 - x,
]
BINARY = [layers.elementwise_add, layers.elementwise_sub, layers.elementwise_mul]
BINARY += [layers.elementwise_max, lambda x, y: layers.elementwise_div(x, layers.square(y) + 1)]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([1, 2, 3, 17, 40]), min_size=1, max_size=4),
    st.lists(st.integers(0, 15), min_size=2, max_size=2),
    st.lists(st.tuples(st.sampled_from(UNARY + BINARY), st.integers(0, 9)), min_size=2, max_size=5),
    st.sampled_from([1, 3]),
)
def test_random_chains_with_broadcasts_and_sums(shape, masks, steps, threads):
    shape = shape[: 3 if math.prod(shape) > 50_000 else 4]
    shapes = [shape, *([1 if m >> i & 1 else n for i, n in enumerate(shape)] for m in masks)]
    with fluid.program_guard(fluid.Program()), pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "shares", lambda work: threads)
        values = inputs = [data(f"x{i}", each) for i, each in enumerate(shapes)]
        for function, other in steps:
            operands = [values[-1], values[other % len(values)]][: 1 + (function in BINARY)]
            values = [*values, function(*operands)]
        gradients = fluid.gradients(layers.sin(values[-1]), inputs)
        feed = {x.name: normal(*x.shape) + i for i, x in enumerate(inputs)}
        compared([values[-1], values[-2], *filter(None, gradients)], feed, 1e-3)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("rows", "depth", "width"), [(70, 600, 45), (7, 20, 1100)])
@pytest.mark.parametrize("fetches_inner", [False, True])
def test_a_product_runs_its_epilogue(rows, depth, width, fetches_inner, threads, monkeypatch):
    monkeypatch.setattr(pool, "PART_GRAIN", 1000)
    monkeypatch.setattr(pool, "shares", lambda work: threads)
    x, skip = data("x", [None, depth]), data("skip", [None, width])
    inner = layers.fc(x, width, param_attr="w", bias_attr="b")
    out = layers.swish(inner + skip) * data("gain", [None, 1])
    feed = {"x": normal(rows, depth), "skip": normal(rows, width), "gain": normal(rows, 1)}
    feed |= {"w": normal(depth, width) / 20, "b": normal(width)}
    assert kernels(compared([out, inner][: 1 + fetches_inner], feed)) == ["product_with_epilogue"]


def test_a_small_group_runs_part_by_part(monkeypatch):
    monkeypatch.setattr(unsupported, "force_kernels", False)
    out = layers.tanh(fluid.data("x", [2, 3]) * 2)
    (group,) = compared([out], {"x": normal(2, 3)}).routines[-1].instructions
    assert group.step.latest.runs_parts
