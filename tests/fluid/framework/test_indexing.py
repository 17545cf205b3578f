"""Subscripts on variables agree with NumPy's."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from refluid import fluid

X = np.arange(24, dtype="float32").reshape(2, 3, 4)


def static(index, shape=(-1, 3, 4)):
    with fluid.program_guard(fluid.Program()):
        part = index(fluid.data("x", shape))
        (value,) = fluid.Executor().run(feed={"x": X}, fetch_list=[part])
    assert all(
        declared in (-1, size) for declared, size in zip(part.shape, value.shape, strict=True)
    )
    return value


def eager(index):
    with fluid.dygraph.guard():
        return index(fluid.dygraph.to_variable(X)).numpy()


def runs_back_to_minus_one(item):
    spans = [s for s in (item if isinstance(item, tuple) else [item]) if isinstance(s, slice)]
    return any(span.stop == -1 and (span.step or 1) < 0 for span in spans)


@given(basic_indices(X.shape, allow_newaxis=True), st.sampled_from([static, eager]))
def test_any_basic_subscript(item, evaluate):
    assume(not runs_back_to_minus_one(item))
    np.testing.assert_array_equal(evaluate(lambda x: x[item]), np.atleast_1d(X[item]), strict=True)


@pytest.mark.parametrize("evaluate", [static, eager])
@pytest.mark.parametrize(
    "index",
    [
        lambda x, n: x[:, n(-1)],
        lambda x, n: x[n(1), ..., n(1) : n(3)],
        lambda x, n: x[..., :: n(2)],
        lambda x, n: x[n(0), ::-1, n(3) :: -2],
        lambda x, n: x[None, 1, 2, 3],
    ],
)
def test_variables_as_bounds(evaluate, index):
    got = evaluate(lambda x: index(x, lambda n: fluid.layers.fill_constant([1], "int64", n)))
    np.testing.assert_array_equal(got, index(X, int), strict=True)


def test_the_gradient_lands_where_the_subscript_read():
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(X)
        x.stop_gradient = False
        x[1, ::-1, 1::2].backward()
        assert (x.gradient() == (X >= 12) * (X % 2)).all()


@pytest.mark.parametrize(
    ("item", "error"),
    [
        ((0, 3), IndexError),
        (2, fluid.core.EnforceNotMet),
        ((0, 0, 0, 0), IndexError),
        ((..., 0, ...), IndexError),
        ([0, 1], TypeError),
        (0.5, TypeError),
    ],
)
@pytest.mark.parametrize("evaluate", [static, eager])
def test_bad_subscripts_are_refused(evaluate, item, error):
    with pytest.raises(error):
        evaluate(lambda x: x[item])


def test_iteration_needs_a_known_length():
    assert [row.shape for row in fluid.data("x", [2, 3])] == [(3,), (3,)]
    with pytest.raises(TypeError, match="not yet known"):
        list(fluid.data("batch", [-1, 3]))
