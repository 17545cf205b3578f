"""Probability distributions whose parameters are variables, arrays, lists or numbers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import assign, cast, zeros_like
from refluid.fluid.layers.sampling import gaussian_random, uniform_random
from refluid.fluid.layers.shaping import reshape
from refluid.fluid.layers.shaping import shape as shape_of
from refluid.ops import apply

__all__ = ["Categorical", "MultivariateNormalDiag", "Normal", "Uniform"]

LOG_TWO_PI = math.log(2 * math.pi)


def _log(x: Any) -> Any:
    return apply("log", X=x)


def _row_sums(x: Any) -> Any:
    return apply("reduce_sum", X=x, dim=[-1], keep_dim=True)


def _same_rank(*variables: Any) -> list[Any]:
    """Variables with axes of size 1 added, so that their batch axes meet, or else their last.

    Fluid's operators would line a batch up with the first axis, which in a sample counts the draws.
    """
    if not all(x.shape for x in variables) or all(x.shape[0] != -1 for x in variables):
        return list(variables)
    widest = max((x.shape for x in variables), key=len)
    result = []
    for x in variables:
        missing = len(widest) - len(x.shape)
        before = missing
        if x.shape[0] == -1:
            before = min(widest.index(-1), missing) if -1 in widest else 0
        axes = [*range(before), *range(before + len(x.shape), len(widest))]
        result.append(apply("unsqueeze2", X=x, axes=axes) if axes else x)
    return result


def _variables(*parameters: Any) -> list[Any]:
    """Variables as they are. Anything else becomes float32 variables of one common shape."""
    kinds = {isinstance(each, Variable) for each in parameters}
    if kinds == {True}:
        return _same_rank(*parameters)
    if True in kinds:
        raise ValueError("if one parameter of a distribution is a Variable, all must be")
    arrays = np.broadcast_arrays(*(np.array(each, np.float32, ndmin=1) for each in parameters))
    return list(map(assign, arrays))


class Distribution:
    """The base class. A method that a distribution lacks raises NotImplementedError."""

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Variable:
        """Draw values, in `shape` followed by the parameters' shape."""
        raise self._lacks("sample")

    def entropy(self) -> Variable:
        """The entropy in nats."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: Any) -> Variable:
        """The Kullback-Leibler divergence from another distribution of this class."""
        raise self._lacks("kl_divergence")

    def log_prob(self, value: Variable) -> Variable:
        """The logarithm of the density at `value`."""
        raise self._lacks("log_prob")

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {method}, as in Fluid")

    def _check_peer(self, other: Any) -> None:
        if not isinstance(other, type(self)):
            raise TypeError(f"other must be a {type(self).__name__}, not a {type(other).__name__}")


def _draw(noise: Callable[[Any], Any], shape: Sequence[int], offset: Any, scale: Any) -> Any:
    """`offset + scale * noise`, in `shape` followed by the shape of those two."""
    both, sizes = offset + scale, list(shape)
    if -1 in both.shape:
        run_time = shape_of(both)
        sizes += [run_time[axis] if n < 0 else n for axis, n in enumerate(both.shape)]
        drawn = reshape(noise(sizes), sizes)
    else:
        drawn = noise([*sizes, *both.shape])
    scaled = apply("elementwise_mul", X=drawn, Y=cast(scale, drawn.dtype))
    return apply("elementwise_add", X=scaled, Y=offset)


class Uniform(Distribution):
    """Uniform between `low` and `high`."""

    def __init__(self, low: Any, high: Any) -> None:
        self._is_scalar = np.isscalar(low) and np.isscalar(high)
        self.low, self.high = _variables(low, high)

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:  # type: ignore[override]
        """Draw values, in `shape` followed by the parameters' shape unless they are numbers."""
        noise = partial(uniform_random, dtype=self.low.dtype, min=0.0, seed=seed)
        drawn = _draw(noise, shape, self.low, self.high - self.low)
        return reshape(drawn, shape) if self._is_scalar else drawn

    def log_prob(self, value: Variable) -> Variable:
        """The logarithm of the density at `value`: minus infinity outside the open interval."""
        value, low, high = _same_rank(value, self.low, self.high)
        above, below = cast(value > low, value.dtype), cast(value < high, value.dtype)
        return _log(above * below) - _log(high - low)

    def entropy(self) -> Variable:
        """The entropy in nats."""
        return _log(self.high - self.low)


class Normal(Distribution):
    """Normal, with the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self._is_scalar = np.isscalar(loc) and np.isscalar(scale)
        self.loc, self.scale = _variables(loc, scale)

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:  # type: ignore[override]
        """Draw values, in `shape` followed by the parameters' shape unless they are numbers."""
        noise = partial(gaussian_random, dtype=self.loc.dtype, seed=seed)
        drawn = _draw(noise, shape, self.loc, self.scale)
        return reshape(drawn, shape) if self._is_scalar else drawn

    def entropy(self) -> Variable:
        """The entropy in nats, in the shape of both parameters together."""
        return _log(zeros_like(self.loc) + self.scale) + (1 + LOG_TWO_PI) / 2

    def log_prob(self, value: Variable) -> Variable:
        """The logarithm of the density at `value`."""
        value, loc, scale = _same_rank(value, self.loc, self.scale)
        distance = (value - loc) / scale
        return -0.5 * distance * distance - _log(scale) - LOG_TWO_PI / 2

    def kl_divergence(self, other: "Normal") -> Variable:
        """The Kullback-Leibler divergence from another Normal."""
        self._check_peer(other)
        loc, scale, other_loc, other_scale = _same_rank(
            self.loc, self.scale, other.loc, other.scale
        )
        ratio, distance = scale / other_scale, (loc - other_loc) / other_scale
        return 0.5 * (ratio * ratio + distance * distance - 1) - _log(ratio)


class Categorical(Distribution):
    """Over the classes along the last axis of `logits`."""

    def __init__(self, logits: Any) -> None:
        (self.logits,) = _variables(logits)

    def _log_probabilities(self) -> Any:
        shifted = self.logits - apply("reduce_max", X=self.logits, dim=[-1], keep_dim=True)
        return shifted - _log(_row_sums(apply("exp", X=shifted)))

    def kl_divergence(self, other: "Categorical") -> Variable:
        """The Kullback-Leibler divergence from another Categorical, with a last axis of size 1."""
        self._check_peer(other)
        own, others = _same_rank(self._log_probabilities(), other._log_probabilities())
        return _row_sums(apply("exp", X=own) * (own - others))

    def entropy(self) -> Variable:
        """The entropy in nats, with a last axis of size 1."""
        own = self._log_probabilities()
        return -_row_sums(apply("exp", X=own) * own)


class MultivariateNormalDiag(Distribution):
    """Normal, with the mean vector `loc` and the diagonal covariance matrix `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        (self.loc,), (self.scale,) = _variables(loc), _variables(scale)

    def _variances(self) -> Any:
        return apply("reduce_sum", X=self.scale, dim=[-1])  # a row holds nothing else

    def entropy(self) -> Variable:
        """The entropy in nats."""
        return 0.5 * _row_sums(_log(self._variances()) + (1 + LOG_TWO_PI))

    def kl_divergence(self, other: "MultivariateNormalDiag") -> Variable:
        """The Kullback-Leibler divergence from another such distribution."""
        self._check_peer(other)
        variances, distance = other._variances(), other.loc - self.loc
        ratios = self._variances() / variances
        return 0.5 * _row_sums(distance * distance / variances + ratios - 1 - _log(ratios))
