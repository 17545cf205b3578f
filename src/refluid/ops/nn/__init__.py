"""Network layers: embeddings, convolution, pooling, normalisation."""
