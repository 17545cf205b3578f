"""Weight decay that is applied to the parameters directly, as in AdamW."""

from collections.abc import Callable
from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import Variable, name_scope
from refluid.fluid.optimizer import Optimizer

__all__ = ["extend_with_decoupled_weight_decay"]
__path__: list[str] = []  # a package in Fluid


class DecoupledWeightDecay(Optimizer):
    """Before each update, takes `weight_decay` times a parameter off that parameter.

    `apply_decay_param_fun` is given a parameter's name, and says whether it decays.
    """

    def __init__(
        self,
        weight_decay: float | Variable = 0.0,
        apply_decay_param_fun: Callable[[str], object] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(weight_decay, float | int | Variable):
            raise TypeError(f"weight_decay is a number or a Variable, not {weight_decay!r:.60}")
        super().__init__(**kwargs)
        self._coeff, self._decays = weight_decay, apply_decay_param_fun or (lambda name: True)

    def apply_optimize(self, loss: Any, startup_program: Any, params_grads: Any) -> list[Any]:
        """Decay the parameters that have gradients, then update them."""
        for param, grad in params_grads:
            if grad is not None and self._decays(param.name):
                with loss.block.program._optimized_guard([param, grad]), name_scope("weight decay"):
                    layers.assign(layers.elementwise_sub(param, param * self._coeff), param)
        return super().apply_optimize(loss, startup_program, params_grads)


def extend_with_decoupled_weight_decay(base_optimizer: type[Optimizer]) -> type[Optimizer]:
    """A subclass that takes `weight_decay`, `apply_decay_param_fun` and the base's keywords."""
    if not issubclass(base_optimizer, Optimizer):
        raise TypeError(f"{base_optimizer.__name__} is not a subclass of Optimizer")
    return type("OptimizerWithDecoupledWeightDecay", (DecoupledWeightDecay, base_optimizer), {})
