"""The exporters, by family. Importing them fills the table."""

from refluid.onnx.exporters import images, math, network, recurrent, sequence, tensor

__all__ = ["images", "math", "network", "recurrent", "sequence", "tensor"]
