"""Gradient descent with differential privacy."""

import math

from refluid.ops import floats, need
from refluid.ops.optimizers.sgd import sgd
from refluid.ops.optimizers.step import Update, norm
from refluid.ops.random.generators import generator
from refluid.values import Array


class dpsgd(Update):
    """Descend along Grad, scaled down to the norm `clip`, plus noise of `sigma / batch_size`.

    As in Fluid, a step draws one number and adds it to every element.
    """

    inputs, updates, infer = sgd.inputs | {"Grad": floats}, sgd.updates, sgd.infer
    random = True
    clip: float = 10.0
    batch_size: float = 16.0
    sigma: float = 1.0
    seed: int = 0

    def run(self, param: Array, grad: Array, learning_rate: Array) -> Array:
        need(self.clip > 0 and self.batch_size > 0, "clip and batch_size must be positive")
        source, square = generator(self.seed), 0.0
        while not 0 < square < 1:  # Marsaglia's polar method
            x, y = (2 * source.uniform(2, param.dtype) - 1).tolist()
            square = x * x + y * y
        noise = self.sigma * x * math.sqrt(-2 * math.log(square) / square)
        bounded = grad / max(norm(grad) / self.clip, 1)
        param -= learning_rate.item() * (bounded + noise / self.batch_size)
        return param
