"""The optimizers. Each is a signature, the names of its accumulators, and one operator.

Subclasses written for Fluid look an accumulator up by its `_*_acc_str`.
"""

import warnings
from collections.abc import Callable
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.optimizer.base import Optimizer
from refluid.fluid.updating import Pairs, updating
from refluid.ops import apply


class SGDOptimizer(Optimizer):
    """Plain gradient descent. A sparse gradient costs only its rows."""

    type = "sgd"


class MomentumOptimizer(Optimizer):
    """Descent along a velocity that keeps `momentum` of itself at each step."""

    type = "momentum"
    _velocity_acc_str = "velocity"
    _state = {"Velocity": _velocity_acc_str}

    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        parameter_list: Any = None,
        use_nesterov: bool = False,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._use_nesterov = momentum, use_nesterov

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {"mu": self._momentum, "use_nesterov": self._use_nesterov}


class LarsMomentumOptimizer(Optimizer):
    """Momentum at a rate that follows each parameter's norm over its gradient's."""

    type = "lars_momentum"
    _velocity_acc_str = "velocity"
    _state = {"Velocity": _velocity_acc_str}

    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._lars_coeff = momentum, lars_coeff
        self._lars_weight_decay = lars_weight_decay

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {
            "mu": self._momentum,
            "lars_coeff": self._lars_coeff,
            "lars_weight_decay": self._lars_weight_decay,
        }


class AdagradOptimizer(Optimizer):
    """Each element's rate falls with the sum of its squared gradients."""

    type = "adagrad"
    _moment_acc_str = "moment"
    _state = {"Moment": _moment_acc_str}

    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-6,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self.initial_accumulator_value = epsilon, initial_accumulator_value

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {"epsilon": self._epsilon}

    def _initial_state(self, slot: str) -> dict[str, Any]:
        return {"fill_value": self.initial_accumulator_value}


class DecayedAdagradOptimizer(Optimizer):
    """Adagrad that forgets old gradients."""

    type = "decayed_adagrad"
    _moment_acc_str = "moment"
    _state = {"Moment": _moment_acc_str}

    def __init__(
        self,
        learning_rate: Any,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._decay, self._epsilon = decay, epsilon

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {"decay": self._decay, "epsilon": self._epsilon}


class AdadeltaOptimizer(Optimizer):
    """Steps as large as the recent ones were. The learning rate has no effect."""

    type = "adadelta"
    _avg_squared_grad_acc_str = "_avg_squared_grad"
    _avg_squared_update_acc_str = "_avg_squared_update"
    _state = {
        "AvgSquaredGrad": _avg_squared_grad_acc_str,
        "AvgSquaredUpdate": _avg_squared_update_acc_str,
    }

    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self._rho = epsilon, rho

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {"epsilon": self._epsilon, "rho": self._rho}


class RMSPropOptimizer(Optimizer):
    """Divides by the recent gradients' root mean square, or if `centered` by their deviation."""

    type = "rmsprop"
    _momentum_acc_str = "momentum"
    _mean_square_acc_str = "mean_square"
    _mean_grad_acc_str = "mean_grad"
    _state = {
        "Moment": _momentum_acc_str,
        "MeanSquare": _mean_square_acc_str,
        "MeanGrad": _mean_grad_acc_str,
    }

    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {
            "decay": self._rho,
            "epsilon": self._epsilon,
            "momentum": self._momentum,
            "centered": self._centered,
        }


class FtrlOptimizer(Optimizer):
    """Follow the regularized leader. As in Fluid, `l1` serves as the L2 strength too."""

    type = "ftrl"
    _squared_acc_str = "squared"
    _linear_acc_str = "linear"
    _state = {"SquaredAccumulator": _squared_acc_str, "LinearAccumulator": _linear_acc_str}

    def __init__(
        self,
        learning_rate: Any,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._l1, self._l2, self._lr_power = l1, l2, lr_power
        if l2 not in (0, l1):
            warnings.warn(f"as in Fluid, Ftrl ignores l2={l2} and uses l1={l1}", stacklevel=2)

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {"l1": self._l1, "l2": self._l1, "lr_power": self._lr_power}


class DpsgdOptimizer(Optimizer):
    """Descent for differential privacy: each gradient is bounded in norm, and noise is added."""

    type = "dpsgd"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        clip: float = 0.9,
        batch_size: float = 0.999,
        sigma: float = 1e-8,
        parameter_list: Any = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list)
        self._clip, self._batch_size, self._sigma = clip, batch_size, sigma
        self._seed: int | None = None

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {
            "clip": self._clip,
            "batch_size": self._batch_size,
            "sigma": self._sigma,
            "seed": self._seed,
        }


class AdamOptimizer(Optimizer):
    """Descent along the gradient's running mean, over the root of its running mean square.

    With `lazy_mode`, a sparse gradient changes only its own rows, and costs only those.
    """

    type = "adam"
    _moment1_acc_str = "moment1"
    _moment2_acc_str = "moment2"
    _beta1_pow_acc_str = "beta1_pow_acc"
    _beta2_pow_acc_str = "beta2_pow_acc"
    _state = {
        "Moment1": _moment1_acc_str,
        "Moment2": _moment2_acc_str,
        "Beta1Pow": _beta1_pow_acc_str,
        "Beta2Pow": _beta2_pow_acc_str,
    }

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1, self._beta2, self._epsilon, self._lazy_mode = beta1, beta2, epsilon, lazy_mode

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {
            "beta1": self._beta1,
            "beta2": self._beta2,
            "epsilon": self._epsilon,
            "lazy_mode": self._lazy_mode,
        }

    def _initial_state(self, slot: str) -> dict[str, Any]:
        powers = {"Beta1Pow": (self._beta1, 0.9), "Beta2Pow": (self._beta2, 0.999)}
        if slot not in powers:
            return {}
        beta, usual = powers[slot]
        return {"shape": [1], "fill_value": usual if isinstance(beta, Variable) else beta}


class LambOptimizer(AdamOptimizer):
    """Adam with weight decay, and steps in proportion to each parameter's norm."""

    type = "lamb"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Any], bool] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameter_list, regularization, grad_clip, name
        )
        self._weight_decay = lamb_weight_decay
        self._exclude_from_weight_decay_fn = exclude_from_weight_decay_fn

    def _attributes(self, param: Any) -> dict[str, Any]:
        excluded = self._exclude_from_weight_decay_fn and self._exclude_from_weight_decay_fn(param)
        return {
            "beta1": self._beta1,
            "beta2": self._beta2,
            "epsilon": self._epsilon,
            "weight_decay": 0.0 if excluded else self._weight_decay,
        }


class AdamaxOptimizer(Optimizer):
    """Adam with a decaying maximum in place of the root mean square."""

    type = "adamax"
    _moment_acc_str = "moment"
    _inf_norm_acc_str = "inf_norm"
    _beta1_pow_acc_str = "beta1_pow_acc"
    _state = {
        "Moment": _moment_acc_str,
        "InfNorm": _inf_norm_acc_str,
        "Beta1Pow": _beta1_pow_acc_str,
    }

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon

    def _attributes(self, param: Any) -> dict[str, Any]:
        return {"beta1": self._beta1, "beta2": self._beta2, "epsilon": self._epsilon}

    def _initial_state(self, slot: str) -> dict[str, Any]:
        return {"shape": [1], "fill_value": self._beta1} if slot == "Beta1Pow" else {}

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None:
        for pair in parameters_and_grads:
            power = self._get_accumulator(self._beta1_pow_acc_str, pair[0])
            with updating("optimizer", pair):
                apply("scale", "", power, X=power, scale=self._beta1)
