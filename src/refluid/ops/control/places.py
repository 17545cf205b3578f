"""Listing devices inside a program."""

import os

import numpy as np

from refluid.ir import VarType
from refluid.ops import Context, Op, anything, need
from refluid.values import CPUPlace, CUDAPlace, Spec, Tensor
from refluid.values.device import count_gpus


class get_places(Op):
    """`device_count` places, or all there are. "AUTO" is the kind that the program runs on."""

    inputs, outputs = {}, {"Out": anything}
    differentiable = False
    device_count: int = 0
    device_type: str = "AUTO"

    def infer(self) -> Spec:
        known = self.device_type in ("AUTO", "CPU", "CUDA")
        need(known, f"device_type is {self.device_type!r}, but must be 'AUTO', 'CPU' or 'CUDA'")
        return Spec((), np.dtype("float32"), (), VarType.PLACE_LIST)

    def run(self, ctx: Context) -> Tensor:
        is_auto_gpu = self.device_type == "AUTO" and isinstance(ctx.place, CUDAPlace)
        if self.device_type == "CUDA" or is_auto_gpu:
            return Tensor([*map(CUDAPlace, range(self.device_count or count_gpus()))], self.infer())
        return Tensor([CPUPlace()] * (self.device_count or os.cpu_count() or 1), self.infer())
