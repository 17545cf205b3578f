"""Optimizers that give each element a rate of its own, from its past squared gradients."""

from typing import Any

import numpy as np

from refluid.ops import floats, need, optional, sparse
from refluid.ops.optimizers.step import Update, blend, check_step, touched
from refluid.values import Array, Spec


class adagrad(Update):
    """Divide by the root of the sum of all squared gradients. A sparse Grad costs only its rows."""

    inputs = {"Param": floats, "Grad": sparse(floats), "Moment": floats, "LearningRate": floats}
    updates = {"ParamOut": "Param", "MomentOut": "Moment"}
    epsilon: float = 1e-6

    def infer(self, param: Spec, grad: Spec, moment: Spec, learning_rate: Spec) -> Any:
        check_step(param, learning_rate, Grad=grad, Moment=moment)
        return param, moment

    def run(self, param: Array, grad: Any, moment: Array, learning_rate: Array) -> Any:
        rows, grad = touched(grad)
        moment[rows] += grad * grad
        param[rows] -= learning_rate.item() * grad / (np.sqrt(moment[rows]) + self.epsilon)
        return param, moment


class decayed_adagrad(adagrad):
    """Adagrad with a running mean in place of the sum."""

    inputs = adagrad.inputs | {"Grad": floats}
    decay: float = 0.95

    def run(self, param: Array, grad: Array, moment: Array, learning_rate: Array) -> Any:
        blend(moment, self.decay, grad * grad)
        param -= learning_rate.item() * grad / (np.sqrt(moment) + self.epsilon)
        return param, moment


class adadelta(Update):
    """Scale the gradient by the size of recent steps over the size of recent gradients."""

    inputs = dict.fromkeys(["Param", "Grad", "AvgSquaredGrad", "AvgSquaredUpdate"], floats)
    updates = {f"{slot}Out": slot for slot in ("Param", "AvgSquaredGrad", "AvgSquaredUpdate")}
    rho: float = 0.95
    epsilon: float = 1e-6

    def infer(
        self, param: Spec, grad: Spec, avg_squared_grad: Spec, avg_squared_update: Spec
    ) -> Any:
        state = {"AvgSquaredGrad": avg_squared_grad, "AvgSquaredUpdate": avg_squared_update}
        check_step(param, None, Grad=grad, **state)
        return param, avg_squared_grad, avg_squared_update

    def run(
        self, param: Array, grad: Array, avg_squared_grad: Array, avg_squared_update: Array
    ) -> Any:
        blend(avg_squared_grad, self.rho, grad * grad)
        scaled = grad / np.sqrt(avg_squared_grad + self.epsilon)
        blend(avg_squared_update, self.rho, scaled * scaled * (avg_squared_update + self.epsilon))
        # As in Fluid, and unlike the paper, the step is sized by the average that includes it.
        param -= scaled * np.sqrt(avg_squared_update + self.epsilon)
        return param, avg_squared_grad, avg_squared_update


class rmsprop(Update):
    """Divide by the gradient's root mean square, or if `centered` by its standard deviation."""

    inputs = dict.fromkeys(["Param", "Grad", "LearningRate", "Moment", "MeanSquare"], floats)
    inputs |= {"MeanGrad": optional(floats)}
    updates = {f"{slot}Out": slot for slot in ("Param", "Moment", "MeanSquare", "MeanGrad")}
    epsilon: float = 1e-10
    decay: float = 0.9
    momentum: float = 0.0
    centered: bool = False

    def infer(
        self,
        param: Spec,
        grad: Spec,
        learning_rate: Spec,
        moment: Spec,
        mean_square: Spec,
        mean_grad: Spec | None,
    ) -> Any:
        need(mean_grad or not self.centered, "with centered=True, MeanGrad must be given")
        state = {"Moment": moment, "MeanSquare": mean_square, "MeanGrad": mean_grad}
        check_step(param, learning_rate, Grad=grad, **state)
        return param, moment, mean_square, mean_grad

    def run(
        self,
        param: Array,
        grad: Array,
        learning_rate: Array,
        moment: Array,
        mean_square: Array,
        mean_grad: Array,
    ) -> Any:
        blend(mean_square, self.decay, grad * grad)
        spread = mean_square
        if self.centered:
            blend(mean_grad, self.decay, grad)
            spread = mean_square - mean_grad * mean_grad
        moment *= self.momentum
        moment += learning_rate.item() * grad / np.sqrt(spread + self.epsilon)
        param -= moment
        return param, moment, mean_square, mean_grad
