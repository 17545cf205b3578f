"""The exporters, by family. Importing them fills the table."""

from refluid.onnx.exporters import (
    detection,
    images,
    math,
    network,
    quantization,
    recurrent,
    sequence,
    tensor,
)

__all__ = [
    "detection",
    "images",
    "math",
    "network",
    "quantization",
    "recurrent",
    "sequence",
    "tensor",
]
