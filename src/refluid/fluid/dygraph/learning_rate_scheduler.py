"""Learning rates that change during training, for imperative mode."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from refluid.fluid.framework import Variable
from refluid.ops import apply

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LambdaDecay",
    "LinearLrWarmup",
    "MultiStepDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceLROnPlateau",
    "StepDecay",
]


def as_number(value: Any) -> Any:
    """The one number in a variable. Anything else stays as it is."""
    return value.numpy().item() if isinstance(value, Variable) else value


class LearningRateDecay:
    """An optimizer calls it once a step. A subclass defines `step`, from `self.step_num`."""

    def __init__(self, begin: int = 0, step: int = 1, dtype: Any = "float32") -> None:
        self.step_num, self.step_size, self.dtype = begin, step, dtype

    def __call__(self) -> Any:
        rate = self.step()
        self.step_num += self.step_size
        return rate if isinstance(rate, Variable) else self.create_lr_var(rate)

    def step(self) -> Any:
        """The present rate, as a number or a variable. It does not move the schedule on."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def create_lr_var(self, lr: float) -> Any:
        """A number as a variable of the schedule's dtype."""
        return apply("fill_constant", shape=[1], dtype=self.dtype, value=float(lr))

    def state_dict(self) -> dict[str, Any]:
        """How far the schedule has come, as plain numbers."""
        self._state_keys()
        return {key: as_number(vars(self)[key]) for key in self.keys if key in vars(self)}

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        self._state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"{type(self).__name__} needs {missing}, which this state lacks")
        vars(self).update({key: state_dict[key] for key in self.keys})

    def _state_keys(self) -> None:
        self.keys = ["step_num"]


class PiecewiseDecay(LearningRateDecay):
    """`values[i]` until step `boundaries[i]`, and the last value from the last boundary on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        begin: int,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.boundaries, self.values = boundaries, values

    def step(self) -> Any:
        ahead = (value for end, value in zip(self.boundaries, self.values) if self.step_num < end)
        return next(ahead, self.values[-1])


class _PeriodicDecay(LearningRateDecay):
    """The rate times a function of the periods that have passed; whole ones if `staircase`."""

    def __init__(
        self,
        learning_rate: Any,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.decay_steps = learning_rate, decay_steps
        self.decay_rate, self.staircase = decay_rate, staircase

    def step(self) -> Any:
        periods = self.step_num / self.decay_steps
        factor = self._factor(math.floor(periods) if self.staircase else periods)
        return self.create_lr_var(as_number(self.learning_rate) * factor)

    def _factor(self, periods: float) -> float:
        raise NotImplementedError


class ExponentialDecay(_PeriodicDecay):
    """The rate times `decay_rate ** (step / decay_steps)`."""

    def _factor(self, periods: float) -> float:
        return self.decay_rate**periods


class NaturalExpDecay(_PeriodicDecay):
    """The rate times `exp(-decay_rate * step / decay_steps)`."""

    def _factor(self, periods: float) -> float:
        return math.exp(-self.decay_rate * periods)


class InverseTimeDecay(_PeriodicDecay):
    """The rate over `1 + decay_rate * step / decay_steps`."""

    def _factor(self, periods: float) -> float:
        return 1 / (1 + self.decay_rate * periods)


class PolynomialDecay(LearningRateDecay):
    """Fall to `end_learning_rate` over `decay_steps`; with `cycle`, over each multiple of them."""

    def __init__(
        self,
        learning_rate: Any,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.end_learning_rate = learning_rate, end_learning_rate
        self.decay_steps, self.power, self.cycle = decay_steps, power, cycle

    def step(self) -> Any:
        periods = self.step_num / self.decay_steps
        done = periods / max(math.ceil(periods), 1) if self.cycle else min(periods, 1)
        fall = as_number(self.learning_rate) - self.end_learning_rate
        return self.create_lr_var(fall * (1 - done) ** self.power + self.end_learning_rate)


class CosineDecay(LearningRateDecay):
    """Fall to zero along half a cosine wave, one epoch at a time."""

    def __init__(
        self,
        learning_rate: Any,
        step_each_epoch: int,
        epochs: int,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.epochs = learning_rate, epochs
        self.step_each_epoch = step_each_epoch

    def step(self) -> Any:
        angle = self.step_num // self.step_each_epoch * math.pi / self.epochs
        return self.create_lr_var(as_number(self.learning_rate) * (math.cos(angle) + 1) / 2)


class NoamDecay(LearningRateDecay):
    """The Transformer's schedule: a straight rise, then a fall with the root of the step."""

    def __init__(
        self,
        d_model: float,
        warmup_steps: int,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
        learning_rate: Any = 1.0,
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.d_model, self.warmup_steps = learning_rate, d_model, warmup_steps

    def step(self) -> Any:
        factor = self.step_num * max(self.step_num, self.warmup_steps) ** -1.5
        return self.create_lr_var(as_number(self.learning_rate) * self.d_model**-0.5 * factor)


class LinearLrWarmup(LearningRateDecay):
    """A straight rise, then a rate or another schedule, whose steps count from the start.

    As in Fluid's imperative mode, the rise is from zero to `end_lr - start_lr`.
    """

    def __init__(
        self,
        learning_rate: Any,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        _check_type("learning_rate", learning_rate, float, int, LearningRateDecay)
        assert end_lr > start_lr, f"end_lr, {end_lr}, must be above start_lr, {start_lr}"
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.lr_ratio_before_warmup = (end_lr - start_lr) / warmup_steps

    def step(self) -> Any:
        """The present rate. This does move an inner schedule on."""
        later = self.learning_rate() if callable(self.learning_rate) else self.learning_rate
        rising = self.step_num < self.warmup_steps
        return self.lr_ratio_before_warmup * self.step_num if rising else later


class _HeldRate(LearningRateDecay):
    """Stays the same from step to step, until the user moves it on."""

    learning_rate: Any

    def __call__(self) -> Any:
        if not isinstance(self.learning_rate, Variable):
            self.learning_rate = self.create_lr_var(self.learning_rate)
        return self.learning_rate


class ReduceLROnPlateau(_HeldRate):
    """Cut the rate when a loss has not improved for more than `patience` calls of `step`."""

    def __init__(
        self,
        learning_rate: Any,
        mode: str = "min",
        decay_rate: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-8,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        if self.mode not in ("min", "max"):
            raise ValueError(f'mode is "min" or "max", not {mode!r}')
        if self.threshold_mode not in ("rel", "abs"):
            raise ValueError(f'threshold_mode is "rel" or "abs", not {threshold_mode!r}')
        _check_type("learning_rate", learning_rate, float, int, Variable)
        self.learning_rate, self.decay_rate = learning_rate, _below_one(decay_rate)
        self.patience, self.threshold, self.cooldown = patience, threshold, cooldown
        self.verbose, self.min_lr, self.eps = verbose, min_lr, eps
        self.cooldown_counter = self.num_bad_epochs = self.epoch_num = 0
        self.best_loss: float | None = None

    def _state_keys(self) -> None:
        self.keys = ["learning_rate", "epoch_num", "best_loss", "num_bad_epochs"]
        self.keys += ["cooldown_counter"]

    def step(self, loss: Any) -> None:  # type: ignore[override]
        """Take note of an epoch's loss, a variable of one number."""
        _check_type("loss", loss, Variable)
        assert list(loss.shape) == [1], f"the loss has the shape {loss.shape}; take its mean"
        self.epoch_num += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(as_number(loss)):
            self.best_loss, self.num_bad_epochs = as_number(loss), 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            self._cut()

    def _improves(self, loss: float) -> bool:
        if (best := self.best_loss) is None:
            return True
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return loss < best - margin if self.mode == "min" else loss > best + margin

    def _cut(self) -> None:
        rate = as_number(self.learning_rate)
        lower = max(rate * self.decay_rate, self.min_lr)
        if rate - lower > self.eps:
            self.learning_rate = self.create_lr_var(lower)
            if self.verbose:
                print(f"Epoch {self.epoch_num}: the learning rate goes from {rate:g} to {lower:g}")


class _LearningRateEpochDecay(_HeldRate):
    """A function of the epoch, which the user counts by calling `epoch`."""

    def __init__(self, learning_rate: float, dtype: Any = None) -> None:
        self.dtype = dtype or "float32"
        _check_type("learning_rate", learning_rate, float, int)
        if learning_rate < 0:
            raise ValueError(f"the learning rate is {learning_rate}, but cannot be negative")
        self.base_lr = float(learning_rate)
        self.epoch(0)

    def _state_keys(self) -> None:
        self.keys = ["epoch_num", "learning_rate"]

    def epoch(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to the given one."""
        self.epoch_num: int = self.epoch_num + 1 if epoch is None else epoch
        self.learning_rate = self.get_lr()

    def get_lr(self) -> Any:
        """The rate for `self.epoch_num`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")


class StepDecay(_LearningRateEpochDecay):
    """Multiply the rate by `decay_rate` every `step_size` epochs."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        _check_type("step_size", step_size, int)
        self.step_size, self.decay_rate = step_size, _below_one(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        cuts = self.epoch_num // self.step_size
        return self.create_lr_var(self.base_lr * self.decay_rate**cuts)


class MultiStepDecay(_LearningRateEpochDecay):
    """Multiply the rate by `decay_rate` at each of the epochs in `milestones`."""

    def __init__(
        self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1
    ) -> None:
        _check_type("milestones", milestones, list, tuple)
        if any(first >= second for first, second in pairwise(milestones)):
            raise ValueError(f"the milestones must rise, but are {milestones}")
        self.milestones, self.decay_rate = milestones, _below_one(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        cuts = bisect_right(self.milestones, self.epoch_num)
        return self.create_lr_var(self.base_lr * self.decay_rate**cuts)


class LambdaDecay(_LearningRateEpochDecay):
    """The rate times `lr_lambda(epoch)`."""

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"lr_lambda is a function of the epoch, not {lr_lambda!r:.60}")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        return self.base_lr * self.lr_lambda(self.epoch_num)


def _check_type(name: str, value: Any, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be a {wanted}, not a {type(value).__name__}")


def _below_one(decay_rate: float) -> float:
    if decay_rate >= 1:
        raise ValueError(f"decay_rate is {decay_rate}, but must be below 1")
    return decay_rate
