"""What the optimizers' operators share."""

from typing import Any

import numpy as np

from refluid.ops import Op, fits, floats, need, same_dtype, shapes_fit, size
from refluid.values import Array, SparseRows, Spec


class Update(Op):
    """Overwrites a parameter, and some state, from a gradient. `updates` names the outputs."""

    differentiable = False

    def __init_subclass__(cls) -> None:
        cls.outputs = dict.fromkeys(cls.updates, floats)
        super().__init_subclass__()


def check_step(param: Spec, learning_rate: Spec | None, **alike: Spec | None) -> None:
    """Refuse a rate that is not one number, and a gradient or state that is not like `param`."""
    check_numbers(LearningRate=learning_rate)
    same_dtype(param, *alike.values())
    for slot, spec in alike.items():
        if spec is not None and not shapes_fit(spec.shape, param.shape):
            need(False, f"{slot} is {list(spec.shape)}, but Param is {list(param.shape)}")


def check_numbers(**numbers: Spec | None) -> None:
    """Refuse inputs that do not hold exactly one number."""
    for slot, spec in numbers.items():
        count = size(spec.shape) if spec else 1
        need(fits(count, 1), f"{slot} must be one number, not {count}")


def touched(grad: Array | SparseRows) -> tuple[Any, Array]:
    """An index to the rows for which there is a gradient, each once, and that gradient."""
    if isinstance(grad, SparseRows):
        grad = grad.merged()
        return grad.rows, grad.values
    return ..., grad


def blend(average: Array, decay: float, value: Array) -> None:
    """Move a running average toward a value."""
    average *= decay
    average += (1 - decay) * value


def norm(x: Array) -> float:
    """The Euclidean norm of all the elements."""
    return float(np.linalg.norm(x.ravel()))
