"""Listing devices inside a program. `fluid.cpu_places` and `fluid.cuda_places` replaced it."""

from refluid.fluid import unique_name
from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper


def get_places(device_count: int | None = None, device_type: str | None = None) -> Variable:
    """A variable that lists `device_count` places, or all, of the type "CPU" or "CUDA"."""
    layer = LayerHelper("get_places")
    out = layer.create_variable(name=unique_name.generate(f"{layer.name}.out"))
    return layer.apply("get_places", out=out, device_count=device_count, device_type=device_type)
