"""Network layers: embeddings, convolution, pooling, normalisation."""

from refluid.ops.nn import (
    batch_norm,
    convolution,
    embedding,
    folding,
    normalization,
    pooling,
    rescaling,
    resizing,
    sampling,
    shuffles,
    softmax,
    units,
)
