"""Averages of the parameters over training, to stand in for them during evaluation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.executor import Executor
from refluid.fluid.framework import Program, default_main_program, in_dygraph_mode, program_guard
from refluid.fluid.layers.learning_rate_scheduler import autoincreased_step_counter
from refluid.fluid.optimizer.base import Optimizer
from refluid.fluid.updating import state_variable, updating
from refluid.ops import apply, apply_all


def need_static_mode(wrapper: object) -> None:
    """Refuse a wrapper in imperative mode."""
    if in_dygraph_mode():
        raise NotImplementedError(f"{type(wrapper).__name__} works only on static programs")


def _averaged_parameters() -> list[Any]:
    parameters = default_main_program().global_block().all_parameters()
    return [param for param in parameters if param.do_model_average is not False]


def _here(variable: Any) -> Any:
    """A persistable variable of the training program, declared in the one being built."""
    block = default_main_program().global_block()
    return block.vars.get(variable.name) or block._clone_variable(variable)


class _StandIn:
    """Two programs: one sets the parameters aside and puts averages in, and one undoes that."""

    def _build_programs(self, params: list[Any], average_of: Callable[[Any], Any]) -> None:
        self.apply_program, self.restore_program = Program(), Program()
        for param in params:
            name = unique_name.generate(f"{param.name}.set_aside")
            aside = self.apply_program.global_block().create_var(
                name=name, shape=param.shape, dtype=param.dtype, persistable=True
            )
            with program_guard(self.apply_program):
                apply("assign", X=_here(param), out=aside)
                apply("assign", X=average_of(_here(param)), out=_here(param))
            with program_guard(self.restore_program):
                apply("assign", X=_here(aside), out=_here(param))

    @contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """Put the averages in the parameters' place, for a `with` block or until `restore`."""
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Executor) -> None:
        """Put the trained values back."""
        executor.run(self.restore_program)


class ModelAverage(_StandIn, Optimizer):
    """The mean of each parameter over recent steps. Make it after `minimize`.

    A window is `average_window_rate` of the steps so far, kept between the two bounds. The mean
    is over the last whole window and the open one.
    """

    _SUMS = ("sum_1", "sum_2", "sum_3")
    _COUNTS = ("num_accumulates", "old_num_accumulates", "num_updates")

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Any = None,
        name: str | None = None,
    ) -> None:
        need_static_mode(self)
        super().__init__(0.0, regularization=regularization, name=name)
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        params = _averaged_parameters()
        for param in params:
            with updating("move_average", [param]):
                self._accumulate(param)
        self._build_programs(params, self._average)

    def _accumulate(self, param: Any) -> None:
        state = {name: self._add_accumulator(name, param) for name in self._SUMS}
        state |= {
            name: self._add_accumulator(name, param, "int64", 0, [1]) for name in self._COUNTS
        }
        apply_all(
            "average_accumulates",
            out={f"out_{name}": variable for name, variable in state.items()},
            param=param,
            **{f"in_{name}": variable for name, variable in state.items()},
            average_window=self.average_window,
            min_average_window=self.min_average_window,
            max_average_window=self.max_average_window,
        )

    def _average(self, param: Any) -> Any:
        total, steps = (
            apply("sum", X=[_here(self._get_accumulator(name, param)) for name in names])
            for names in (self._SUMS, self._COUNTS[:2])
        )
        # Before the first step there is nothing to average, so the parameter stays.
        untrained = (steps < 1).astype(param.dtype)
        return (total + param * untrained) / (untrained + steps)


class ExponentialMovingAverage(_StandIn):
    """Averages that keep `decay` of themselves at each step, corrected for their start at zero.

    With `thres_steps`, a float variable t, the decay is at most `(t + 1) / (t + 10)`.
    """

    _COUNTER = "@EMA_STEP_COUNTER@"

    def __init__(
        self, decay: float = 0.999, thres_steps: Any = None, name: str | None = None
    ) -> None:
        need_static_mode(self)
        self._decay_var = state_variable("scheduled_ema_decay_rate", decay)
        if thres_steps is not None:
            with default_main_program()._lr_schedule_guard():
                steps = thres_steps.astype("float32")
                early = (steps + 1) / (steps + 10)
                apply("clip", X=early, min=0.0, max=decay, out=self._decay_var)
        self._params = _averaged_parameters()
        self._ema_vars = {
            param.name: state_variable(
                unique_name.generate(f"{name or ''}{param.name}_ema"), 0, param.dtype, param.shape
            )
            for param in self._params
        }
        self._build_programs(self._params, self._average)

    def update(self) -> None:
        """Add the operators that move the averages on. Call it once, after `minimize`."""
        with updating("moving_average"):
            autoincreased_step_counter(self._COUNTER)
            decay, gain = self._decay_var, 1 - self._decay_var
            for param in self._params:
                average = self._ema_vars[param.name]
                apply("assign", X=average * decay + param * gain, out=average)

    def _average(self, param: Any) -> Any:
        block = default_main_program().global_block()
        steps = block.create_var(name=self._COUNTER, shape=[1], dtype="int64", persistable=True)
        untrained = (steps < 1).astype("float32")
        weight = 1 - _here(self._decay_var) ** steps
        return (_here(self._ema_vars[param.name]) + param * untrained) / (weight + untrained)
