"""The CPU's kernels, by operator. Importing a module registers its own."""

from refluid.backends.cpu.kernels import (
    attention,
    convolution,
    dense,
    detection,
    epilogues,
    frozen_convolution,
    normalization,
    optimizers,
    pointwise,
    pooling,
    products,
    rearranging,
    recurrences,
    recurrent_layers,
    regions,
    scans,
    sequences,
    small,
    softmax,
    tagging,
)
