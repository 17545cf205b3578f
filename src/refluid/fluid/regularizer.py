"""Weight decay: a pull toward zero that is added to each parameter's gradient."""

from typing import Any

from refluid.fluid.framework import in_dygraph_mode
from refluid.fluid.framework.state import in_program_of
from refluid.fluid.updating import Pairs, updating
from refluid.ir import VarType
from refluid.ir.attributes import unwrapped
from refluid.ops import apply

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


class WeightDecayRegularizer:
    """Called with a parameter, its gradient and their block, it gives the term to add."""

    def __call__(self, param: Any, grad: Any, block: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class L2DecayRegularizer(WeightDecayRegularizer):
    """Add the coefficient times the parameter."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._regularization_coeff = float(unwrapped(regularization_coeff))

    def __call__(self, param: Any, grad: Any, block: Any) -> Any:
        return apply("scale", "decay", X=param, scale=self._regularization_coeff)

    def __str__(self) -> str:
        return f"L2Decay, regularization_coeff={self._regularization_coeff:f}"


class L1DecayRegularizer(WeightDecayRegularizer):
    """Add the coefficient times the parameter's sign."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._regularization_coeff = float(unwrapped(regularization_coeff))

    def __call__(self, param: Any, grad: Any, block: Any) -> Any:
        sign = apply("sign", "decay", X=param)
        return apply("scale", "decay", X=sign, scale=self._regularization_coeff)

    def __str__(self) -> str:
        return f"L1Decay, regularization_coeff={self._regularization_coeff:f}"


L1Decay, L2Decay = L1DecayRegularizer, L2DecayRegularizer


def append_regularization_ops(parameters_and_grads: Pairs, regularization: Any = None) -> Pairs:
    """Add decay to each gradient, by its parameter's own regularizer or else by the given one.

    Decay reaches every row, so a sparse gradient becomes dense.
    """
    return [
        (param, _decayed(param, grad, param.regularizer or regularization))
        for param, grad in parameters_and_grads
    ]


def _decayed(param: Any, grad: Any, regularizer: Any) -> Any:
    if grad is None or regularizer is None:
        return grad
    with in_program_of(grad), updating("regularization", (param, grad)):
        term = regularizer(param, grad, grad.block)
        keeps_name = grad.type == VarType.LOD_TENSOR and not in_dygraph_mode()
        return apply("sum", "decay", grad if keeps_name else None, X=[grad, term])
