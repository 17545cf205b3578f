"""Reading the arguments that convolution and pooling layers share."""

from collections.abc import Collection, Sequence
from typing import Any

from refluid.fluid.layers.utils import convert_to_list

Sizes = int | Sequence[int]
LAYOUTS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def one_of(name: str, value: Any, options: Collection[Any]) -> None:
    """Refuse an argument that is none of the options."""
    if value not in options:
        raise ValueError(f"{name} is {value!r:.80}, but must be one of {list(options)}")


def channel_axis(layout: str, rank: int) -> int:
    """Where images with `rank` sizes have their channels."""
    one_of("data_format", layout, LAYOUTS[rank])
    return 1 if layout.startswith("NC") else rank + 1


def padding_attrs(padding: Any, layout: str, rank: int) -> dict[str, Any]:
    """From "SAME", "VALID", one number, one or two for each size, or a pair for every axis."""
    if isinstance(padding, str):
        one_of("padding", padding.upper(), ("SAME", "VALID"))
        return {"paddings": [0] * rank, "padding_algorithm": padding.upper()}
    listed = list(padding) if isinstance(padding, list | tuple) else []
    if len(listed) == rank + 2 and isinstance(listed[0], list | tuple):
        if any([*listed.pop(channel_axis(layout, rank)), *listed.pop(0)]):
            raise ValueError(f"the padding {padding} must be [0, 0] for the batch and the channels")
        padding = listed = [side for pair in listed for side in pair]
    sides = convert_to_list(padding, 2 * rank if len(listed) > rank else rank, "padding")
    symmetric = len(sides) > rank and sides[::2] == sides[1::2]
    return {"paddings": sides[::2] if symmetric else sides}
