"""Fused attention gives what its steps do, and leaves alone what it does not fit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid import fluid
from refluid.backends.cpu import pool
from refluid.fluid import layers
from refluid.ops import Context
from refluid.runtime.plan import Plan
from refluid.values import dense

ALSO_COVERS = ["attention"]
SWAP = [0, 2, 1, 3]


def attention(q, k, v, mask=None, swaps=(True,) * 4, scaled="query", dropout=None):
    """The weights and the result."""
    q, k, v = (layers.transpose(x, SWAP) if swap else x for x, swap in zip((q, k, v), swaps))
    q = layers.scale(q, 0.3) if scaled == "query" else q
    scores = layers.matmul(q, k, transpose_y=True, alpha=0.4 if scaled == "product" else 1.0)
    scores = scores * 0.2 if scaled == "scores" else scores
    weights = layers.softmax(scores if mask is None else scores + mask)
    kept = layers.dropout(weights, 0.25, True, None, None, dropout) if dropout else weights
    out = layers.matmul(kept, v)
    return weights, layers.transpose(out, SWAP) if swaps[3] else out


def compared(shapes, fetched=slice(1, 2), spoil=None, **options):
    """The types of the optimised plan's operators, once its results are checked."""
    random, program = np.random.default_rng(0), fluid.Program()
    arrays = {n: random.standard_normal(s, np.float32) for n, s in zip("qkvm", shapes) if s}
    if spoil:
        spoil(arrays)
    with fluid.program_guard(program):
        made = attention(*(fluid.data(n, a.shape) for n, a in arrays.items()), **options)
    feeds, names = {n: dense(a) for n, a in arrays.items()}, [v.name for v in made[fetched]]
    plans = [Plan(program.ir, [*feeds], names, optimize) for optimize in (True, False)]
    for got, want in zip(*(plan.run(feeds, Context(fluid.Scope())) for plan in plans), strict=True):
        assert got.spec == want.spec
        np.testing.assert_allclose(got.data, want.data, atol=2e-5)
    return [node.op.type for node in plans[0].graph.nodes]


@pytest.mark.reaches("attention_by_heads")
@settings(max_examples=80)
@given(
    st.tuples(*[st.integers(1, 3)] * 2, *[st.sampled_from([1, 5, 16, 33, 150])] * 4),
    st.tuples(*[st.booleans()] * 4),
    st.sampled_from(["", "b h q k", "b 1 1 k", "1 1 q k", "q k", "k", "b h q 1"]),
    st.sampled_from(["", "query", "product", "scores"]),
    st.sampled_from([None, "upscale_in_train", "downgrade_in_infer"]),
    st.sampled_from([1, 3]),
)
def test_any_sizes_and_spelling(forced, monkeypatch, sizes, swaps, mask, scaled, dropout, threads):
    monkeypatch.setattr(pool, "_configured", lambda: threads)
    monkeypatch.setattr(pool, "PART_GRAIN", 1)
    b, h, q, k, depth, width = sizes
    shapes = [(b, h, q, depth), (b, h, k, depth), (b, h, k, width)]
    shapes = [[s[i] for i in SWAP] if swap else s for s, swap in zip(shapes, swaps)]
    shapes.append([dict(zip("bhqk", sizes)).get(axis, 1) for axis in mask.split()])
    assert compared(shapes, swaps=swaps, scaled=scaled, dropout=dropout) == ["attention"]


def test_weights_that_are_fetched_are_computed(forced):
    assert "attention" not in compared([(2, 9, 3, 8)] * 3, slice(2))


@pytest.mark.parametrize("shapes", [[(3, 9, 8)] * 3, [(2, 3, 9, 8), (2, 1, 9, 8), (2, 1, 9, 8)]])
def test_other_ranks_and_shared_heads_run_step_by_step(shapes, forced):
    assert compared(shapes, swaps=[False] * 4) == ["attention"]


@pytest.mark.parametrize("odd", [np.nan, -np.inf, -1e9])
def test_odd_numbers_in_a_mask(odd, forced):
    def spoil(arrays):
        arrays["m"][0, 0, 2, 3:] = arrays["m"][1, 0, 4] = odd

    assert compared([*[(2, 21, 3, 8)] * 3, (2, 1, 21, 21)], spoil=spoil) == ["attention"]


def test_an_error_names_the_users_operator(forced):
    q, k = (fluid.data(name, [2, 9, 3, None]) for name in "qk")
    feed = {"q": np.ones((2, 9, 3, 8), "f"), "k": np.ones((2, 9, 3, 7), "f")}
    with pytest.raises(fluid.core.EnforceNotMet, match="matmul: X has 8 columns"):
        fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=attention(q, k, k)[1:])
