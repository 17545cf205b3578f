"""`sgd`, `momentum` and `adam` in one pass over memory."""

from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.optimizers.adam import adam
from refluid.ops.optimizers.sgd import momentum, sgd
from refluid.values import Array, SparseRows, Spec

SMALLEST = 1 << 14  # elements. On fewer, NumPy is quick enough, and Numba need not load


def _worth_it(self: Any, param: Spec) -> bool:
    return size(param.shape) >= SMALLEST


@tuned_kernel("sgd", when=_worth_it)
def _sgd(self: sgd, param: Array, learning_rate: Array, grad: Any) -> Array:
    param, rate = np.ascontiguousarray(param), learning_rate.item()
    if isinstance(grad, SparseRows):
        kernels.optimizers.sparse_sgd(param, grad.rows, grad.values, rate)
    else:
        kernels.optimizers.sgd(param, np.ascontiguousarray(grad), rate)
    return param


@tuned_kernel("momentum", when=_worth_it)
def _momentum(
    self: momentum, param: Array, grad: Array, velocity: Array, learning_rate: Array
) -> Any:
    param, grad, velocity = map(np.ascontiguousarray, (param, grad, velocity))
    rate = learning_rate.item()
    kernels.optimizers.momentum(param, grad, velocity, rate, self.mu, self.use_nesterov)
    return param, velocity


@tuned_kernel("adam", when=_worth_it)
def _adam(
    self: adam,
    param: Array,
    grad: Any,
    learning_rate: Array,
    moment1: Array,
    moment2: Array,
    beta1_pow: Array,
    beta2_pow: Array,
) -> Any:
    param, mean, square = map(np.ascontiguousarray, (param, moment1, moment2))
    rate = self.advance(grad, learning_rate, beta1_pow, beta2_pow)
    numbers = rate, self.beta1, self.beta2, self.epsilon
    if isinstance(grad, SparseRows):
        rows, values = grad.rows, grad.values
        kernels.optimizers.sparse_adam(param, rows, values, mean, square, self.lazy_mode, *numbers)
    else:
        kernels.optimizers.adam(param, np.ascontiguousarray(grad), mean, square, *numbers)
    return param, mean, square, beta1_pow, beta2_pow
