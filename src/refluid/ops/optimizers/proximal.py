"""Optimizers with built-in L1 and L2 penalties, which set small weights to exactly zero."""

from typing import Any

import numpy as np

from refluid.ops import floats
from refluid.ops.optimizers.adaptive import adagrad
from refluid.ops.optimizers.sgd import sgd
from refluid.ops.optimizers.step import Update, check_step
from refluid.values import Array, Spec


class Penalized(Update):
    l1: float = 0.0
    l2: float = 0.0

    def shrink(self, param: Array, rate: float) -> None:
        if self.l1 > 0:
            param -= np.clip(param, -rate * self.l1, rate * self.l1)
        param /= 1 + rate * self.l2


class proximal_gd(Penalized):
    """A step of `sgd`, then a shrinking toward zero."""

    inputs, updates, infer = sgd.inputs | {"Grad": floats}, sgd.updates, sgd.infer

    def run(self, param: Array, grad: Array, learning_rate: Array) -> Array:
        param -= learning_rate.item() * grad
        self.shrink(param, learning_rate.item())
        return param


class proximal_adagrad(Penalized):
    """A step of `adagrad`, then a shrinking toward zero."""

    inputs, updates, infer = adagrad.inputs | {"Grad": floats}, adagrad.updates, adagrad.infer

    def run(self, param: Array, grad: Array, moment: Array, learning_rate: Array) -> Any:
        moment += grad * grad
        param -= learning_rate.item() * grad / np.sqrt(np.where(moment == 0, 1, moment))
        self.shrink(param, learning_rate.item())
        return param, moment


class ftrl(Penalized):
    """Follow the regularized leader: Param is the best answer to all the gradients so far."""

    inputs = dict.fromkeys(
        ["Param", "SquaredAccumulator", "LinearAccumulator", "Grad", "LearningRate"], floats
    )
    updates = {
        "ParamOut": "Param",
        "SquaredAccumOut": "SquaredAccumulator",
        "LinearAccumOut": "LinearAccumulator",
    }
    lr_power: float = -0.5

    def infer(
        self,
        param: Spec,
        squared_accumulator: Spec,
        linear_accumulator: Spec,
        grad: Spec,
        learning_rate: Spec,
    ) -> Any:
        state = {"SquaredAccumulator": squared_accumulator, "LinearAccumulator": linear_accumulator}
        check_step(param, learning_rate, Grad=grad, **state)
        return param, squared_accumulator, linear_accumulator

    def run(
        self,
        param: Array,
        squared_accumulator: Array,
        linear_accumulator: Array,
        grad: Array,
        learning_rate: Array,
    ) -> Any:
        squared, linear, rate = squared_accumulator, linear_accumulator, learning_rate.item()
        before = squared**-self.lr_power
        squared += grad * grad
        after = squared**-self.lr_power
        linear += grad - (after - before) / rate * param
        best = (self.l1 * np.sign(linear) - linear) / (after / rate + 2 * self.l2)
        param[...] = np.where(np.abs(linear) > self.l1, best, 0)
        return param, squared, linear
