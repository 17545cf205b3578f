"""Adam and its relatives, which keep running moments of the gradient."""

from typing import Any

import numpy as np

from refluid.ops import floats, need, sparse, stands_for
from refluid.ops.optimizers.step import Update, blend, check_numbers, check_step, norm, touched
from refluid.values import Array, SparseRows, Spec

_MOMENTS = dict.fromkeys(["LearningRate", "Moment1", "Moment2", "Beta1Pow", "Beta2Pow"], floats)


class adam(Update):
    """Descend along the gradient's mean over the root of its mean square.

    Rows that a sparse Grad lacks have a gradient of zero, or with `lazy_mode` are left alone.
    """

    inputs = {"Param": floats, "Grad": sparse(floats), **_MOMENTS}
    inputs |= {"Beta1Tensor": stands_for("beta1"), "Beta2Tensor": stands_for("beta2")}
    updates = {f"{s}Out": s for s in ("Param", "Moment1", "Moment2", "Beta1Pow", "Beta2Pow")}
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    lazy_mode: bool = False

    def infer(
        self,
        param: Spec,
        grad: Spec,
        learning_rate: Spec,
        moment1: Spec,
        moment2: Spec,
        beta1_pow: Spec,
        beta2_pow: Spec,
    ) -> Any:
        check_step(param, learning_rate, Grad=grad, Moment1=moment1, Moment2=moment2)
        check_numbers(Beta1Pow=beta1_pow, Beta2Pow=beta2_pow)
        return param, moment1, moment2, beta1_pow, beta2_pow

    def run(
        self,
        param: Array,
        grad: Any,
        learning_rate: Array,
        moment1: Array,
        moment2: Array,
        beta1_pow: Array,
        beta2_pow: Array,
    ) -> Any:
        rate = self.advance(grad, learning_rate, beta1_pow, beta2_pow)
        if not isinstance(grad, SparseRows):
            self.descend(param, grad, moment1, moment2, rate)
        elif not self.lazy_mode:
            self.descend(param, grad.to_dense(), moment1, moment2, rate)
        else:
            rows, grad = touched(grad)
            part, part1, part2 = param[rows], moment1[rows], moment2[rows]
            self.descend(part, grad, part1, part2, rate)
            param[rows], moment1[rows], moment2[rows] = part, part1, part2
        return param, moment1, moment2, beta1_pow, beta2_pow

    def advance(self, grad: Any, learning_rate: Array, beta1_pow: Array, beta2_pow: Array) -> float:
        """Count a step, and return its rate, corrected for the moments' start at zero."""
        power1, power2 = beta1_pow.item(), beta2_pow.item()
        beta1_pow.fill(power1 * self.beta1)
        beta2_pow.fill(power2 * self.beta2)
        if isinstance(grad, SparseRows):  # Fluid corrects these steps by the next step's powers
            power1, power2 = beta1_pow.item(), beta2_pow.item()
        need(power1 != 1 and power2 <= 1, "beta1 and beta2, and their powers, must be below 1")
        return float(learning_rate.item() * (1 - power2) ** 0.5 / (1 - power1))

    def descend(
        self, param: Array, grad: Array, moment1: Array, moment2: Array, rate: float
    ) -> None:
        direction = _direction(self, grad, moment1, moment2)
        direction *= rate
        param -= direction


def _direction(op: Any, grad: Array, moment1: Array, moment2: Array) -> Array:
    """Update both moments, and return the first over the root of the second."""
    work = grad * (1 - op.beta1)
    moment1 *= op.beta1
    moment1 += work
    np.multiply(grad, grad, work)
    work *= 1 - op.beta2
    moment2 *= op.beta2
    moment2 += work
    np.sqrt(moment2, work)
    work += op.epsilon
    return np.divide(moment1, work, work)


class lamb(Update):
    """Adam's direction plus weight decay, scaled to Param's norm. It ignores the powers."""

    inputs = {"Param": floats, "Grad": floats, **_MOMENTS}
    updates = {f"{slot}Out": slot for slot in ("Param", "Moment1", "Moment2")}
    infer = adam.infer
    weight_decay: float
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-6

    def run(
        self, param: Array, grad: Array, learning_rate: Array, moment1: Array, moment2: Array
    ) -> Any:
        direction = _direction(self, grad, moment1, moment2)
        direction += self.weight_decay * param
        param_norm, direction_norm = norm(param), norm(direction)
        trust = param_norm / direction_norm if param_norm > 0 and direction_norm > 0 else 1.0
        direction *= learning_rate.item() * trust
        param -= direction
        return param, moment1, moment2


class adamax(Update):
    """Adam with a decaying maximum in place of the root mean square."""

    inputs = dict.fromkeys(
        ["Param", "Grad", "LearningRate", "Moment", "InfNorm", "Beta1Pow"], floats
    )
    updates = {f"{slot}Out": slot for slot in ("Param", "Moment", "InfNorm")}
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def infer(
        self,
        param: Spec,
        grad: Spec,
        learning_rate: Spec,
        moment: Spec,
        inf_norm: Spec,
        beta1_pow: Spec,
    ) -> Any:
        check_step(param, learning_rate, Grad=grad, Moment=moment, InfNorm=inf_norm)
        check_numbers(Beta1Pow=beta1_pow)
        return param, moment, inf_norm

    def run(
        self,
        param: Array,
        grad: Array,
        learning_rate: Array,
        moment: Array,
        inf_norm: Array,
        beta1_pow: Array,
    ) -> Any:
        blend(moment, self.beta1, grad)
        np.maximum(np.abs(grad), self.beta2 * inf_norm + self.epsilon, out=inf_norm)
        param -= (learning_rate / (1 - beta1_pow)).item() * (moment / inf_norm)
        return param, moment, inf_norm
