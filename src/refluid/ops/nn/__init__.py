"""Network layers: embeddings, convolution, pooling, normalisation."""

from refluid.ops.nn import embedding, softmax
