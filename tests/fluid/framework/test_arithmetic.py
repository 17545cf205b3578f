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


def reloaded(program):
    return fluid.Program.parse_from_string(program.desc.serialize_to_string())


OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.lt]


@given(st.sampled_from(OPERATORS), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_operands_line_up_on_the_first_axis_if_the_right_one_has_a_batch(f, x_rank, y_rank, known):
    rng, rank = np.random.default_rng(0), max(x_rank, y_rank)
    x, y = (rng.uniform(1, 2, [2] * n) for n in (x_rank, y_rank))
    got = evaluate(f, x=([None, *x.shape[1:]], x), y=([2 if known else None, *y.shape[1:]], y))
    if not (known or (f is operator.lt and x_rank < y_rank)):  # Fluid refuses that comparison
        x, y = (each.reshape(each.shape + (1,) * (rank - each.ndim)) for each in (x, y))
    np.testing.assert_allclose(got, f(x, y))


def test_the_last_axes_line_up_if_only_they_can():
    x, y = np.ones((1, 2, 3)), np.array([[1.0, 2, 3]])
    assert (
        evaluate(operator.mul, x=([None, 2, 3], x), y=([None, 3], y)).tolist() == (x * y).tolist()
    )


@pytest.mark.parametrize("copy", [lambda program: program, reloaded])
@pytest.mark.parametrize("width", [3, 300])  # the wider one is fused
def test_the_last_axes_line_up_for_a_batch_that_the_first_do_not_fit(width, copy):
    with fluid.program_guard(program := fluid.Program()):
        w, x = fluid.data("w", [width]), fluid.data("x", [None, width])
        w.stop_gradient = x.stop_gradient = False
        out = layers.square(w * x)
        (d_w,) = fluid.gradients(out, w)
        names = [out.name, d_w.name, fluid.gradients(d_w, x)[0].name]
    program, executor, rng = copy(program), fluid.Executor(), np.random.default_rng(0)
    assert program.global_block().ops[0].attr("axis") == 0  # all that Fluid reads
    for rows in [width + 2, width, 2, width] * 3:
        w, x = rng.random(width, "float32"), rng.random((rows, width), "float32")
        got = executor.run(program, {"w": w, "x": x}, names)
        w, summed = (w[:, None], 1) if rows == width else (w, 0)
        for each, expected in zip(got, [(w * x) ** 2, (2 * w * x * x).sum(summed), 4 * w * x]):
            np.testing.assert_allclose(each, expected, rtol=1e-4)


def test_an_axis_that_is_asked_for_must_fit():
    with pytest.raises(fluid.core.EnforceNotMet, match="from axis 0"):
        evaluate(
            lambda w, x: layers.elementwise_mul(w, x, axis=0),
            w=([3], np.ones(3)),
            x=([None, 3], np.ones((5, 3))),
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
