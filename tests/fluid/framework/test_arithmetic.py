import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid import fluid
from refluid.fluid import layers


def evaluate(formula, **inputs):
    """Each input is its declared shape and its value."""
    with fluid.program_guard(fluid.Program()):
        feed = {name: np.asarray(value) for name, (_, value) in inputs.items()}
        variables = [fluid.data(n, shape, feed[n].dtype) for n, (shape, _) in inputs.items()]
        return fluid.Executor().run(feed=feed, fetch_list=[formula(*variables)])[0]


OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.lt]


@given(st.sampled_from(OPERATORS), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_operands_line_up_on_the_first_axis_if_the_right_one_has_a_batch(f, x_rank, y_rank, known):
    rng, rank = np.random.default_rng(0), max(x_rank, y_rank)
    x, y = (rng.uniform(1, 2, [2] * n) for n in (x_rank, y_rank))
    got = evaluate(f, x=([None, *x.shape[1:]], x), y=([2 if known else None, *y.shape[1:]], y))
    if not known:
        x, y = (each.reshape(each.shape + (1,) * (rank - each.ndim)) for each in (x, y))
    np.testing.assert_allclose(got, f(x, y))


def test_the_last_axes_line_up_if_only_they_can():
    x, y = np.ones((1, 2, 3)), np.array([[1.0, 2, 3]])
    assert (
        evaluate(operator.mul, x=([None, 2, 3], x), y=([None, 3], y)).tolist() == (x * y).tolist()
    )


def test_the_gradient_follows_the_first_axis():
    def gradient(x, y):
        y.stop_gradient = False
        return fluid.gradients(x * y, y)[0]

    assert evaluate(gradient, x=([None, 2], [[1.0, 2], [3, 4]]), y=([None], [1.0, 1])).tolist() == [
        3,
        7,
    ]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: x * np.array([2.0]), [8, 10]),
        (lambda x: np.array(9) - x, [5, 4]),
        (lambda x: x == np.array([4]), [True, False]),
        (lambda x: x > 4.5, [False, True]),
        (lambda x: x < 4.5, [True, False]),
    ],
)
def test_numbers_may_be_arrays_of_one_element_or_fractional_bounds(formula, expected):
    assert evaluate(formula, x=([None], [4, 5])).tolist() == expected


def test_an_operator_joins_the_program_of_its_variable():
    program = fluid.Program()
    with fluid.program_guard(program):
        x = fluid.data("x", [None, 2])
    y = (x * 2 + x).astype("int64")[0]
    assert not fluid.default_main_program().global_block().ops
    assert fluid.Executor().run(program, {"x": [[1, 2]]}, [y])[0].tolist() == [3, 6]


MEANS = np.array([[0.0, 10], [20, 30]], "float32")


@pytest.mark.parametrize("draws", [[], [1], [2], [3, 2]])
def test_every_draw_follows_its_own_parameters(draws):
    def normal(loc):
        return layers.Normal(loc, loc * 0 + 1e-3).sample(draws)

    def uniform(low):
        return layers.Uniform(low, low + 1e-2).sample(draws)

    for sample in (normal, uniform):
        got = evaluate(sample, loc=([None, 2], MEANS))
        np.testing.assert_allclose(got, np.broadcast_to(MEANS, [*draws, 2, 2]), atol=0.02)


@pytest.mark.parametrize(
    ("loc", "value"),
    [
        (([None, 2], MEANS), ([2, None, 2], np.stack([MEANS, MEANS]))),
        (([None], MEANS[:, 0]), ([None, 2], MEANS[:, [0, 0]])),
        (([2], MEANS[0]), ([None, 2], MEANS[[0, 0, 0]])),
    ],
)
def test_a_density_lines_up_the_batch_axes(loc, value):
    got = evaluate(lambda m, v: layers.Normal(m, m * 0 + 1).log_prob(v), loc=loc, value=value)
    np.testing.assert_allclose(got, np.full(value[1].shape, -0.9189385), rtol=1e-6)
