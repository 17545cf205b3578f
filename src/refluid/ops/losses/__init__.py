"""Losses and metrics."""

from refluid.ops.losses import classes, distances, hierarchical, labels, metrics, pointwise
