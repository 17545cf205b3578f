"""Gradient descent, plain and with momentum."""

from typing import Any

from refluid.ops import floats, sparse
from refluid.ops.optimizers.step import Update, check_step, norm, touched
from refluid.values import Array, SparseRows, Spec


class sgd(Update):
    """Param less LearningRate times Grad. A sparse Grad costs only its rows."""

    inputs = {"Param": floats, "LearningRate": floats, "Grad": sparse(floats)}
    updates = {"ParamOut": "Param"}

    def infer(self, param: Spec, learning_rate: Spec, grad: Spec) -> Spec:
        check_step(param, learning_rate, Grad=grad)
        return param

    def run(self, param: Array, learning_rate: Array, grad: Any) -> Array:
        if isinstance(grad, SparseRows):
            rows, grad = touched(grad)
            param[rows] -= learning_rate.item() * grad
        else:
            param -= learning_rate.item() * grad
        return param


class momentum(Update):
    """Descend along a velocity, which keeps `mu` of itself and gains the gradient."""

    inputs = {"Param": floats, "Grad": floats, "Velocity": floats, "LearningRate": floats}
    updates = {"ParamOut": "Param", "VelocityOut": "Velocity"}
    mu: float
    use_nesterov: bool = False

    def infer(self, param: Spec, grad: Spec, velocity: Spec, learning_rate: Spec) -> Any:
        check_step(param, learning_rate, Grad=grad, Velocity=velocity)
        return param, velocity

    def run(self, param: Array, grad: Array, velocity: Array, learning_rate: Array) -> Any:
        velocity *= self.mu
        velocity += grad
        direction = grad + self.mu * velocity if self.use_nesterov else velocity
        param -= learning_rate.item() * direction
        return param, velocity


class lars_momentum(Update):
    """Momentum with weight decay, at a rate that follows the ratio of Param's norm to Grad's."""

    inputs, updates, infer = momentum.inputs, momentum.updates, momentum.infer
    mu: float
    lars_coeff: float = 0.001
    lars_weight_decay: float = 0.0005

    def run(self, param: Array, grad: Array, velocity: Array, learning_rate: Array) -> Any:
        rate, param_norm, grad_norm = learning_rate.item(), norm(param), norm(grad)
        if param_norm > 0 and grad_norm > 0:
            rate *= self.lars_coeff * param_norm / (grad_norm + self.lars_weight_decay * param_norm)
        velocity *= self.mu
        velocity += rate * (grad + self.lars_weight_decay * param)
        param -= velocity
        return param, velocity
