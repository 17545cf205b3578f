"""What the recurrent operators share: their activations, their checks and their walk in time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.ops import shapes_fit
from refluid.values import Array, Level, Spec


class Activation(NamedTuple):
    """A function, and its derivative in terms of its result."""

    of: Callable[[Array], Array]
    derivative: Callable[[Array], Array | int]


ACTIVATIONS = {  # in the order of Fluid's codes for them
    "identity": Activation(lambda x: x, lambda y: 1),
    "sigmoid": Activation(lambda x: 1 / (1 + np.exp(-x)), lambda y: y * (1 - y)),
    "tanh": Activation(np.tanh, lambda y: 1 - y * y),
    "relu": Activation(lambda x: np.maximum(x, 0), lambda y: y > 0),
}

# In Fluid's operators over sequences, a saturated gate stops at 1 - 2.3e-6, so a state decays.
CLAMPED_SIGMOID = ACTIVATIONS["sigmoid"]._replace(of=lambda x: 1 / (1 + np.exp(-x.clip(-40, 13))))


def activation(name: str, clamped: bool = False) -> Activation:
    """The activation of this name. No name means the identity."""
    if clamped and name == "sigmoid":
        return CLAMPED_SIGMOID
    if name and name not in ACTIVATIONS:
        raise EnforceNotMet(f"an activation must be one of {', '.join(ACTIVATIONS)}, not {name!r}")
    return ACTIVATIONS[name or "identity"]


def need_shape(slot: str, spec: Spec | None, *shape: int) -> None:
    """Refuse an input, if it is given, unless it has this shape. -1 stands for any size."""
    if spec and not shapes_fit(spec.shape, shape):
        raise EnforceNotMet(f"{slot} must have the shape {list(shape)}, not {list(spec.shape)}")


def count_of(x: Spec) -> int:
    """How many sequences an input has, or -1 if that is not known."""
    return x.lod[-1].count if x.lod else -1


def steps(level: Level, reverse: bool = False) -> list[tuple[Array, Array]]:
    """For each step in time, the sequences that are still going and the row that each is at."""
    order = level.by_length
    firsts = (level.ends - 1 if reverse else level.starts)[order]
    going = np.searchsorted(-level.lengths[order], -np.arange(level.longest))
    return [(order[:n], firsts[:n] + (-t if reverse else t)) for t, n in enumerate(going)]


def starting(first: Array | None, level: Level, like: Array) -> Array:
    """A state for each sequence, as wide as `like`: a copy of the given ones, or zeros."""
    shape = level.count, like.shape[1]
    return np.zeros(shape, like.dtype, like=like) if first is None else first.copy()


def earlier(states: Array, first: Array | None, level: Level, reverse: bool) -> Array:
    """For each row, the state that its step began with."""
    result, present = np.empty(states.shape, states.dtype, like=states), level.lengths > 0
    if reverse:
        result[:-1], openings = states[1:], level.ends - 1
    else:
        result[1:], openings = states[:-1], level.starts
    result[openings[present]] = 0 if first is None else first[present]
    return result
