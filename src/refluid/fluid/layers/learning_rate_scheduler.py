"""Learning rates that change during training.

In a static program each is a variable, computed from a counter that every run advances. In
imperative mode each is the schedule of the same meaning from `fluid.dygraph`.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

from refluid.fluid.framework import Variable, default_main_program, in_dygraph_mode
from refluid.fluid.layers.control_flow import Switch
from refluid.fluid.updating import state_variable
from refluid.ops import apply

__all__ = [
    "autoincreased_step_counter",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]

Layer = TypeVar("Layer", bound=Callable[..., Any])


def autoincreased_step_counter(
    counter_name: str | None = None, begin: int = 1, step: int = 1
) -> Any:
    """A persistable count that starts at `begin - 1`, and gains `step` as each run starts."""
    name, block = counter_name or "@STEP_COUNTER@", default_main_program().global_block()
    if block.has_var(name):
        return block.var(name)
    counter = state_variable(name, begin - 1, "int64", belong_to_optimizer=True)
    block._prepend_op("increment", {"X": counter}, {"Out": counter}, {"step": float(step)})
    return counter


def _decay_step_counter(begin: int = 0) -> Any:
    counter = autoincreased_step_counter("@LR_DECAY_COUNTER@", begin)
    return apply("cast", X=counter, in_dtype=counter.dtype, out_dtype="float32")


def _schedule(imperative_name: str, **fixed: Any) -> Callable[[Layer], Layer]:
    """Mark a function's operators as a schedule's, and name its class for imperative mode."""

    def decorate(build: Any) -> Any:
        @functools.wraps(build)
        def schedule(*args: Any, **kwargs: Any) -> Any:
            if in_dygraph_mode():
                from refluid.fluid.dygraph import learning_rate_scheduler as imperative

                named = inspect.signature(build).bind(*args, **kwargs).arguments
                return getattr(imperative, imperative_name)(**named, **fixed)
            with default_main_program()._lr_schedule_guard():
                return build(*args, **kwargs)

        return schedule

    return decorate


def _periods(length: float, whole: bool = False) -> Any:
    periods = _decay_step_counter() / length
    return apply("floor", X=periods) if whole else periods


def _constant(value: float) -> Any:
    return apply("fill_constant", shape=[1], value=float(value))


@_schedule("ExponentialDecay")
def exponential_decay(
    learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    """The rate times `decay_rate ** (step / decay_steps)`. `staircase` rounds that ratio down."""
    return learning_rate * decay_rate ** _periods(decay_steps, staircase)


@_schedule("NaturalExpDecay")
def natural_exp_decay(
    learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    """The rate times `exp(-decay_rate * step / decay_steps)`."""
    return learning_rate * apply("exp", X=-decay_rate * _periods(decay_steps, staircase))


@_schedule("InverseTimeDecay")
def inverse_time_decay(
    learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    """The rate over `1 + decay_rate * step / decay_steps`."""
    return learning_rate / (1 + decay_rate * _periods(decay_steps, staircase))


@_schedule("PolynomialDecay")
def polynomial_decay(
    learning_rate: Any,
    decay_steps: int,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Any:
    """Fall to `end_learning_rate` over `decay_steps`; with `cycle`, over each multiple of them."""
    step = _decay_step_counter()
    if cycle:
        cycles, zero, one = apply("ceil", X=step / decay_steps), _constant(0), _constant(1)
        with Switch() as switch, switch.case(step == zero):
            apply("assign", X=one, out=cycles)
        done = step / (decay_steps * cycles)
    else:
        done = apply("elementwise_min", X=step, Y=_constant(decay_steps)) / decay_steps
    return (learning_rate - end_learning_rate) * (1 - done) ** power + end_learning_rate


@_schedule("CosineDecay")
def cosine_decay(learning_rate: Any, step_each_epoch: int, epochs: int) -> Any:
    """Fall to zero along half a cosine wave, one epoch at a time."""
    angle = _periods(step_each_epoch, whole=True) * math.pi / epochs
    return learning_rate * 0.5 * (apply("cos", X=angle) + 1)


@_schedule("NoamDecay")
def noam_decay(d_model: Any, warmup_steps: Any, learning_rate: Any = 1.0) -> Any:
    """The Transformer's schedule: a straight rise, then a fall with the root of the step."""
    step = _decay_step_counter(1)
    factor = apply("elementwise_min", X=step**-0.5, Y=warmup_steps**-1.5 * step)
    return learning_rate * d_model**-0.5 * factor


@_schedule("PiecewiseDecay", begin=0)
def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Any:
    """`values[i]` until step `boundaries[i]`, and the last value from the last boundary on."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}"
        )
    step, rate = _decay_step_counter(), state_variable("learning_rate", 0)
    with Switch() as switch:
        for boundary, value in zip(boundaries, values):
            end, current = _constant(boundary), _constant(value)
            with switch.case(step < end):
                apply("assign", X=current, out=rate)
        last = _constant(values[-1])
        with switch.default() if len(boundaries) else nullcontext():
            apply("assign", X=last, out=rate)
    return rate


@_schedule("LinearLrWarmup")
def linear_lr_warmup(learning_rate: Any, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    """A straight line from `start_lr` to `end_lr`, and after it a rate or another schedule."""
    is_schedule = isinstance(learning_rate, Variable)
    dtype = learning_rate.dtype if is_schedule else "float32"
    rate, step = state_variable("learning_rate_warmup", 0, dtype), _decay_step_counter()
    with Switch() as switch:
        with switch.case(step < warmup_steps):
            steps = step if step.dtype == rate.dtype else step.astype(dtype)
            rising = start_lr + (end_lr - start_lr) * (steps / (warmup_steps or 1))
            apply("assign", X=rising, out=rate)
        with switch.default():
            later = learning_rate if is_schedule else _constant(learning_rate)
            apply("assign", X=later, out=rate)
    return rate
