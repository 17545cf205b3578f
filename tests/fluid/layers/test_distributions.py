"""The distributions, against their formulas."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid.layers import Categorical, MultivariateNormalDiag, Normal, Uniform, assign


def value(variable, **feed):
    return fluid.Executor().run(feed=feed, fetch_list=[variable])[0]


def floats(*values):
    return assign(np.array(values, "float32"))


def test_uniform():
    uniform = Uniform([1.0, 2.0], 4.0)
    drawn = value(uniform.sample([2000], seed=1))
    np.testing.assert_allclose([drawn.min(0), drawn.max(0)], [[1, 2], [4, 4]], atol=0.01)
    assert value(uniform.entropy()) == pytest.approx(np.log([3, 2]))
    assert value(uniform.log_prob(floats(1.5, 1.5))) == pytest.approx([-math.log(3), -math.inf])
    assert value(Uniform(0.0, 1.0).sample([2, 3])).shape == (2, 3)
    with pytest.raises(NotImplementedError, match="Uniform has no kl_divergence"):
        uniform.kl_divergence(uniform)


def test_normal():
    normal = Normal(1.0, 2.0)
    drawn = value(normal.sample([4000], seed=1))
    assert (drawn.shape, drawn.mean().round(), drawn.std().round()) == ((4000,), 1, 2)
    assert value(normal.entropy()) == pytest.approx(math.log(2 * math.pi * math.e * 4) / 2)
    assert value(normal.log_prob(floats(0))) == pytest.approx(math.log(NormalDist(1, 2).pdf(0)))
    assert value(normal.kl_divergence(Normal(0.0, 1.0))) == pytest.approx(2 - math.log(2))


def test_each_row_of_a_batch_is_sampled_from_its_own_parameters():
    loc, means = fluid.data("loc", [-1, 2]), np.arange(6, dtype="float32").reshape(3, 2)
    drawn = Normal(loc, floats(0.01, 0.01)).sample([5], seed=1)
    assert drawn.shape == (5, -1, 2)
    assert (value(drawn, loc=means).round() == means).all()


def test_categorical():
    p, q = np.array([[0.2, 0.8]]), np.array([[0.5, 0.5]])
    first, second = Categorical(np.log(p) + 50), Categorical(np.log(q))
    assert value(first.entropy()).item() == pytest.approx(-(p * np.log(p)).sum(), rel=1e-4)
    divergence = value(first.kl_divergence(second))
    assert divergence.item() == pytest.approx((p * np.log(p / q)).sum(), rel=1e-4)


def test_a_diagonal_normal_is_its_axes_added_up():
    loc, scale = [1.0, -1.0], np.array([2.0, 0.5])
    joint, axes = MultivariateNormalDiag(loc, np.diag(scale**2)), Normal(loc, scale)
    divergence = joint.kl_divergence(MultivariateNormalDiag([0.0, 0.0], np.eye(2)))
    assert value(joint.entropy()) == pytest.approx(value(axes.entropy()).sum())
    assert value(divergence) == pytest.approx(value(axes.kl_divergence(Normal(0.0, 1.0))).sum())


def test_mismatched_arguments_are_refused():
    with pytest.raises(ValueError, match="all must be"):
        Normal(floats(0), 1.0)
    with pytest.raises(TypeError, match="must be a Normal"):
        Normal(0.0, 1.0).kl_divergence(Uniform(0.0, 1.0))
