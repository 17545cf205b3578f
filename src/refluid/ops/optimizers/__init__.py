"""One step of each optimizer."""

from refluid.ops.optimizers import sgd
