"""Computing with few bits: simulated quantisation, stored integers, and loss scaling."""

from refluid.ops.quantization import dequantize, loss_scaling, quantize
