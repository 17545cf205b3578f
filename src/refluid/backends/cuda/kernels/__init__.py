"""The GPU's kernels, by operator. Importing a module registers its own."""

from refluid.backends.cuda.kernels import (
    convolution,
    embedding,
    normalization,
    optimizers,
    pointwise,
    pooling,
    products,
    rearranging,
    recurrences,
    sequences,
    softmax,
    sources,
    tagging,
    tensor_arrays,
)
