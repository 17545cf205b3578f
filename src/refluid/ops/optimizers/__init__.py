"""One step of each optimizer."""

from refluid.ops.optimizers import adam, adaptive, averaging, private, proximal, sgd
