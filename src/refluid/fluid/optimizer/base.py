"""What all optimizers do alike, in static and in imperative mode."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.backward import append_backward, variable_names
from refluid.fluid.clip import GradientClipBase, append_gradient_clip_ops, error_clip_callback
from refluid.fluid.dygraph.learning_rate_scheduler import LearningRateDecay, _HeldRate, as_number
from refluid.fluid.framework import (
    Program,
    Variable,
    default_main_program,
    in_dygraph_mode,
    program_guard,
)
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.regularizer import append_regularization_ops
from refluid.fluid.updating import Pairs, state_variable, updating
from refluid.ir import to_dtype
from refluid.ir.attributes import unwrapped
from refluid.ops import apply, apply_all, lookup


class Optimizer:
    """Clips gradients, adds weight decay, and applies one operator to each parameter.

    A subclass names that operator in `type`, the accumulator for each of its state slots in
    `_state`, and its attributes in `_attributes`. Or it overrides `_create_accumulators` and
    `_append_optimize_op`.
    """

    type: str
    _state: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        learning_rate: Any,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(learning_rate, np.ndarray):
            learning_rate = unwrapped(learning_rate)
        kinds = (Real, Variable, LearningRateDecay) if in_dygraph_mode() else (Real, Variable)
        if not isinstance(learning_rate, kinds):
            raise TypeError(
                f"the learning rate is a float, or a schedule made in the same mode as the "
                f"optimizer, not a {type(learning_rate).__name__}"
            )
        if in_dygraph_mode() and parameter_list is None:
            raise AttributeError("in imperative mode, pass parameter_list=model.parameters()")
        if not isinstance(grad_clip, GradientClipBase | None):
            raise TypeError(f"grad_clip must come from fluid.clip, not be {grad_clip!r:.60}")
        self._learning_rate: Any = learning_rate
        self._parameter_list = None if parameter_list is None else list(parameter_list)
        self.regularization, self._grad_clip, self._name = regularization, grad_clip, name
        self._dtype: Any = None
        self.helper: LayerHelper | None = None
        self._learning_rate_map: dict[Program, Any] = {}
        if isinstance(learning_rate, Variable):
            self._learning_rate_map[default_main_program()] = learning_rate
        self._accumulators: dict[str, dict[str, Any]] = defaultdict(dict)
        self._accumulators_holder: Mapping[str, Any] = {}  # loaded before the first step

    def minimize(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Any], Pairs]:
        """Train on a loss: `backward`, then `apply_optimize`. Returns what each of them gave.

        In imperative mode this takes one step, from the gradients that `loss.backward()` left.
        """
        assert isinstance(loss, Variable), f"the loss is a {type(loss).__name__}, not a Variable"
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        if not in_dygraph_mode():
            return self.apply_optimize(loss, startup_program, pairs), pairs
        with updating("optimizer"):  # a subclass may compute with the parameters
            return self.apply_optimize(loss, startup_program, pairs), pairs

    def backward(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """Each parameter that the loss depends on, with its gradient."""
        self._dtype = loss.dtype
        if in_dygraph_mode():
            trained = dict.fromkeys(p for p in self._parameter_list or () if p.trainable)
            return [(p, grad) for p in trained if (grad := p._grad_ivar()) is not None]
        assert tuple(loss.shape) == (1,), (
            f"the loss {loss.name!r} has the shape {list(loss.shape)}, but must be one number; "
            "take layers.mean of it"
        )
        if isinstance(parameter_list, str | Variable):  # its items would match no parameter
            raise TypeError("parameter_list takes a list; put the one parameter in brackets")
        chosen = list(parameter_list or ()) or self._parameter_list
        with program_guard(loss.block.program, startup_program):
            callbacks = [error_clip_callback] if callbacks is None else callbacks
            return append_backward(
                loss, chosen, self._get_no_grad_set(loss, no_grad_set), callbacks
            )

    def _get_no_grad_set(self, loss: Any, no_grad_set: Any = None) -> set[str]:
        """The names in `no_grad_set`, and those of the frozen parameters."""
        frozen = [
            param.name for param in loss.block.program.all_parameters() if not param.trainable
        ]
        return {*frozen, *variable_names("no_grad_set", no_grad_set or ())}

    def apply_optimize(
        self, loss: Any, startup_program: Program | None, params_grads: Pairs
    ) -> list[Any]:
        """`apply_gradients`, in the loss's program."""
        if in_dygraph_mode():
            return self._update(params_grads)
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """Update each parameter from the gradient beside it, and return the operators that do."""
        return self._update(sorted(params_grads, key=lambda pair: pair[0].name))

    def _update(self, pairs: Pairs) -> list[Any]:
        pairs = [(param, grad) for param, grad in pairs if param.trainable]
        pairs = (self._grad_clip or append_gradient_clip_ops)(pairs)
        return self._create_optimization_pass(append_regularization_ops(pairs, self.regularization))

    def _create_optimization_pass(self, parameters_and_grads: Pairs) -> list[Any]:
        block = default_main_program().current_block()
        start = len(block.ops)
        self.helper = LayerHelper(type(self).__name__)
        self._create_accumulators(block, [param for param, _ in parameters_and_grads])
        self._create_global_learning_rate()
        parameters_and_grads = [pair for pair in parameters_and_grads if pair[1] is not None]
        for pair in parameters_and_grads:
            with updating("optimizer", pair):
                self._append_optimize_op(block, pair)
        self._finish_update(block, parameters_and_grads)
        return block.ops[start:]

    def _create_accumulators(self, block: Any, parameters: Sequence[Any]) -> None:
        for param in parameters:
            for slot, name in self._state.items():
                self._add_accumulator(name, param, **self._initial_state(slot))

    def _initial_state(self, slot: str) -> dict[str, Any]:
        """The `fill_value` and `shape` of an accumulator that is not zeros like its parameter."""
        return {}

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {}

    def _append_optimize_op(self, block: Any, param_and_grad: Sequence[Any]) -> Any:
        param, grad = param_and_grad
        op, given = lookup(self.type), {"Param": param, "Grad": grad}
        given |= {slot: self._get_accumulator(name, param) for slot, name in self._state.items()}
        if "LearningRate" in op.inputs:
            given["LearningRate"] = self._create_param_lr(param_and_grad)
        out = {output: given[slot] for output, slot in op.updates.items()}
        attrs = {name: unwrapped(value) for name, value in self._attributes(param).items()}
        apply_all(self.type, "", out, **given, **attrs)
        return next(reversed(block.ops), None)

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None:
        """For what must follow the updates of all the parameters."""

    def _add_accumulator(
        self,
        name: str,
        param: Any,
        dtype: Any = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
        type: Any = None,
        device: str | None = None,
    ) -> Any:
        name = f"{self._name}_{name}" if self._name else name
        known = self._accumulators[name].get(param.name)
        if known is not None and in_dygraph_mode():
            return known
        if known is not None:
            raise RuntimeError(f"this optimizer already trains {param.name!r}; make a second one")
        variable = state_variable(
            unique_name.generate(f"{param.name}_{name}"),
            fill_value,
            dtype or param.dtype,
            shape or param.shape,
            belong_to_optimizer=True,
        )
        if self._accumulators_holder:
            variable.set_value(_stored_value(self._accumulators_holder, variable))
        self._accumulators[name][param.name] = variable
        return variable

    def _get_accumulator(self, name: str, param: Any) -> Any:
        name = f"{self._name}_{name}" if self._name else name
        if param.name not in self._accumulators[name]:
            raise RuntimeError(f"{param.name!r} has no accumulator {name!r}; call minimize first")
        return self._accumulators[name][param.name]

    def get_opti_var_name_list(self) -> list[str]:
        """The names of the accumulators, parameter by parameter."""
        kinds = self._accumulators.values()
        params = dict.fromkeys(param for kind in kinds for param in kind)
        return [kind[param].name for param in params for kind in kinds if param in kind]

    def _global_learning_rate(self, program: Program | None = None) -> Any:
        return self._learning_rate_map.get(program or default_main_program())

    def _create_global_learning_rate(self) -> None:
        rate, program = self._learning_rate, default_main_program()
        if isinstance(rate, LearningRateDecay):
            self._learning_rate_map[program] = rate()
        elif program not in self._learning_rate_map:
            if isinstance(rate, Variable):
                raise TypeError(f"the learning rate {rate.name!r} belongs to another program")
            name = unique_name.generate("learning_rate")
            self._learning_rate_map[program] = state_variable(name, rate, self._dtype or "float32")

    def _create_param_lr(self, param_and_grad: Sequence[Any]) -> Any:
        own = param_and_grad[0].optimize_attr["learning_rate"]
        if isinstance(own, Variable):
            return own
        return self._global_learning_rate() if own == 1 else self._global_learning_rate() * own

    def clear_gradients(self) -> None:
        """Forget the parameters' gradients. For imperative mode."""
        _need_imperative("clear_gradients")
        for param in self._parameter_list or ():
            if param.trainable:
                param.clear_gradient()

    def current_step_lr(self) -> Any:
        """The rate of the last step, or before any that of the first. For imperative mode."""
        _need_imperative("current_step_lr")
        rate = self._global_learning_rate()
        if rate is None:
            rate = self._learning_rate
        if isinstance(rate, LearningRateDecay):
            rate = rate() if isinstance(rate, _HeldRate) else rate.step()
        return rate.numpy()[0] if isinstance(rate, Variable) else rate

    def set_lr(self, value: Any) -> None:
        """Replace a constant rate by a number, or by a variable's. For imperative mode."""
        _need_imperative("set_lr")
        if isinstance(self._learning_rate, LearningRateDecay):
            raise RuntimeError("this optimizer's rate follows a schedule, so it cannot be set")
        self._learning_rate = float(unwrapped(as_number(value)))
        self._learning_rate_map.clear()
        self._create_global_learning_rate()

    def state_dict(self) -> dict[str, Any]:
        """The accumulators by name, and the state of the schedule. For imperative mode."""
        _need_imperative("state_dict")
        state = dict(self._accumulators_holder)
        state |= {v.name: v for kind in self._accumulators.values() for v in kind.values()}
        if isinstance(schedule := self._learning_rate, LearningRateDecay):
            state["LR_Scheduler"] = schedule.state_dict()
            if hasattr(schedule, "step_num"):
                step = apply("fill_constant", shape=[1], dtype="int32", value=schedule.step_num)
                step.name, state["global_step"] = "global_step", step
        return state

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` or `load_dygraph` gave. For imperative mode."""
        _need_imperative("set_dict")
        variables = [v for kind in self._accumulators.values() for v in kind.values()]
        values = [_stored_value(state_dict, variable) for variable in variables]
        if isinstance(schedule := self._learning_rate, LearningRateDecay):
            if "global_step" not in state_dict or "LR_Scheduler" in state_dict:
                schedule.set_dict(state_dict["LR_Scheduler"])
            if "global_step" in state_dict:
                schedule.step_num = int(_as_array(state_dict["global_step"]).item())
        for variable, value in zip(variables, values):
            variable.set_value(value)
        done = {"LR_Scheduler", "global_step", *(variable.name for variable in variables)}
        self._accumulators_holder = {
            name: _as_array(value)
            for name, value in state_dict.items()
            if name not in done and isinstance(value, Variable | np.ndarray)
        }


def _need_imperative(method: str) -> None:
    assert in_dygraph_mode(), f"{method} works only inside fluid.dygraph.guard()"


def _as_array(value: Any) -> Any:
    return value.numpy() if isinstance(value, Variable) else np.array(value)


def _stored_value(state: Mapping[str, Any], variable: Any) -> Any:
    assert variable.name in state, (
        f"the optimizer's state has no {variable.name!r}; "
        "build the model and the optimizer as they were when it was saved"
    )
    value, dtype = _as_array(state[variable.name]), to_dtype(variable.dtype)
    assert (list(value.shape), value.dtype) == (variable.shape, dtype), (
        f"{variable.name!r} is {dtype}{variable.shape}, "
        f"but the state holds {value.dtype}{list(value.shape)}"
    )
    return value
