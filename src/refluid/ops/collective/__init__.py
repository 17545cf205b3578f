"""Operators that exchange values among the ranks of a job. One rank alone keeps what it has."""

from refluid.ops.collective import fills, gradients, routing, tensors, workers
