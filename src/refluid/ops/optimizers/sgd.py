"""Plain gradient descent."""

from typing import Any

from refluid.ops import Op, floats, need, same_dtype, shapes_fit, size, sparse
from refluid.values import Array, SparseRows, Spec


class sgd(Op):
    """Param less LearningRate times Grad. A sparse Grad costs only its rows."""

    inputs = {"Param": floats, "LearningRate": floats, "Grad": sparse(floats)}
    outputs = {"ParamOut": floats}
    updates = {"ParamOut": "Param"}
    differentiable = False

    def infer(self, param: Spec, learning_rate: Spec, grad: Spec) -> Spec:
        need(size(learning_rate.shape) == 1, "LearningRate must be one number")
        need(shapes_fit(grad.shape, param.shape), "Grad must be shaped like Param")
        same_dtype(param, grad)
        return param

    def run(self, param: Array, learning_rate: Array, grad: Any) -> Array:
        if isinstance(grad, SparseRows):
            grad = grad.merged()
            param[grad.rows] -= learning_rate.item() * grad.values
        else:
            param -= learning_rate.item() * grad
        return param
