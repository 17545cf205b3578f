"""`sgd`, `momentum` and `adam` in one pass over memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cpu import rows
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.ops import size
from refluid.ops.optimizers.adam import adam
from refluid.ops.optimizers.sgd import momentum, sgd
from refluid.values import Array, SparseRows, Spec

SMALLEST = 1 << 14  # elements


@kernel_for("sgd")
def fused_sgd(op: sgd, param: Spec) -> Callable[..., Array]:
    require_work(size(param.shape), SMALLEST)
    updates = rows.optimizers

    def run(param: Array, learning_rate: Array, grad: Any) -> Array:
        param, rate = np.ascontiguousarray(param), learning_rate.item()
        if isinstance(grad, SparseRows):
            updates.sparse_sgd(param, grad.rows, grad.values, rate)
        else:
            updates.sgd(param, np.ascontiguousarray(grad), rate)
        return param

    return run


@kernel_for("momentum")
def fused_momentum(op: momentum, param: Spec) -> Callable[..., Any]:
    require_work(size(param.shape), SMALLEST)
    update = rows.optimizers.momentum

    def run(param: Array, grad: Array, velocity: Array, learning_rate: Array) -> Any:
        param, grad, velocity = map(np.ascontiguousarray, (param, grad, velocity))
        update(param, grad, velocity, learning_rate.item(), op.mu, op.use_nesterov)
        return param, velocity

    return run


@kernel_for("adam")
def fused_adam(op: adam, param: Spec) -> Callable[..., Any]:
    require_work(size(param.shape), SMALLEST)
    updates = rows.optimizers

    def run(
        param: Array,
        grad: Any,
        learning_rate: Array,
        moment1: Array,
        moment2: Array,
        beta1_pow: Array,
        beta2_pow: Array,
    ) -> Any:
        param, mean, square = map(np.ascontiguousarray, (param, moment1, moment2))
        rate = op.advance(grad, learning_rate, beta1_pow, beta2_pow)
        numbers = rate, op.beta1, op.beta2, op.epsilon
        if isinstance(grad, SparseRows):
            updates.sparse_adam(param, grad.rows, grad.values, mean, square, op.lazy_mode, *numbers)
        else:
            updates.adam(param, np.ascontiguousarray(grad), mean, square, *numbers)
        return param, mean, square, beta1_pow, beta2_pow

    return run
