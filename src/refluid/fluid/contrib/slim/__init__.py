"""Making models smaller. PaddleSlim builds on this, and adds pruning and distillation."""

from refluid.fluid.contrib.slim import quantization
