"""Deep gradient compression, which sent only the largest elements of each gradient."""

import warnings
from collections.abc import Sequence
from typing import Any

from refluid.fluid.optimizer.methods import MomentumOptimizer


class DGCMomentumOptimizer(MomentumOptimizer):
    """Momentum, which compression approximates. Ranks send whole gradients at every step."""

    _velocity_acc_str = "_dgc_u_"
    _state = {"Velocity": _velocity_acc_str}

    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        rampup_begin_step: int,
        rampup_step: int = 1,
        sparsity: Sequence[float] = (0.999,),
        parameter_list: Any = None,
        use_nesterov: bool = False,
        num_trainers: int | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        options = parameter_list, use_nesterov, regularization, grad_clip, name
        super().__init__(learning_rate, momentum, *options)
        warnings.warn("refluid does not compress gradients; this is plain Momentum", stacklevel=2)
