"""Optimizers that change how another one is used."""

from collections.abc import Iterable, Sequence
from typing import Any

from refluid.fluid import layers
from refluid.fluid.backward import append_backward
from refluid.fluid.framework import Program, default_startup_program, program_guard
from refluid.fluid.optimizer.averages import need_static_mode
from refluid.fluid.optimizer.base import Optimizer
from refluid.fluid.updating import Pairs, state_variable, updating
from refluid.ops import apply


class LookaheadOptimizer:
    """Every `k` steps, slow weights move `alpha` of the way to the parameters and replace them."""

    type = "lookahead"

    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5) -> None:
        need_static_mode(self)
        assert inner_optimizer is not None, "Lookahead needs an optimizer to wrap"
        assert 0 <= alpha <= 1, f"alpha is {alpha}, but must be between 0 and 1"
        assert isinstance(k, int) and k > 0, f"k is {k!r}, but must be a positive int"
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    def minimize(self, loss: Any, startup_program: Program | None = None) -> Any:
        """Train on a loss, and return what the inner optimizer's `minimize` did."""
        result = self.inner_optimizer.minimize(loss, startup_program=startup_program)
        program = loss.block.program
        with program_guard(program, startup_program), updating("lookahead"):
            weights = [(param, _slow_copy(param)) for param in program.all_parameters()]
            period = state_variable("lookahead_k", self.k, "int32")
            alpha = state_variable("lookahead_alpha", self.alpha)
            step = state_variable("lookahead_step", 0, "int32")
            apply("increment", X=step, out=step)
            with layers.Switch() as switch, switch.case(step % period == 0):
                for fast, slow in weights:
                    apply("assign", X=fast * alpha + slow * (1 - alpha), out=slow)
                    apply("assign", X=slow, out=fast)
        return result


def _slow_copy(param: Any) -> Any:
    declared = {"name": f"{param.name}@SLOW", "shape": param.shape, "dtype": param.dtype}
    startup = default_startup_program().global_block()
    startup.append_op(
        "assign", {"X": param}, {"Out": startup.create_var(**declared, persistable=True)}
    )
    return param.block.create_var(**declared, persistable=True)


class RecomputeOptimizer(Optimizer):
    """Saves memory: only the checkpoints are kept, and the backward pass computes the rest again.

    Name them with `_set_checkpoints` before `minimize`.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        need_static_mode(self)
        super().__init__(optimizer._learning_rate)
        self._optimizer, self._learning_rate_map = optimizer, optimizer._learning_rate_map
        self._checkpoints: Sequence[Any] | None = None

    def _set_checkpoints(self, checkpoints: Sequence[Any]) -> None:
        self._checkpoints = checkpoints

    def load(self, stat_dict: Any) -> None:
        """Not available, as in Fluid: use `fluid.load`."""
        raise NotImplementedError("RecomputeOptimizer has no state of its own; use fluid.load")

    def minimize(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Any], Pairs]:
        assert self._checkpoints is not None, "name the checkpoints with _set_checkpoints first"
        return super().minimize(loss, startup_program, parameter_list, no_grad_set)

    def backward(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        self._optimizer._dtype = loss.dtype
        chosen = parameter_list or self._optimizer._parameter_list
        with program_guard(loss.block.program, startup_program):
            stopped = self._get_no_grad_set(loss, no_grad_set)
            return append_backward(loss, chosen, stopped, callbacks, self._checkpoints)

    def apply_optimize(
        self, loss: Any, startup_program: Program | None, params_grads: Pairs
    ) -> list[Any]:
        return self._optimizer.apply_optimize(loss, startup_program, params_grads)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        return self._optimizer.apply_gradients(params_grads)


class PipelineOptimizer:
    """Fluid ran the sections of a program on several devices at once. Here they run in turn."""

    def __init__(
        self,
        optimizer: Optimizer,
        cut_list: Any = None,
        place_list: Any = None,
        concurrency_list: Any = None,
        queue_size: int = 30,
        sync_steps: int = 1,
        start_cpu_core_id: int = 0,
    ) -> None:
        need_static_mode(self)
        self._optimizer = optimizer

    def minimize(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
    ) -> None:
        """Train on a loss with the inner optimizer."""
        self._optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)
