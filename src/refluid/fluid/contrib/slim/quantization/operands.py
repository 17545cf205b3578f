"""Which operators can be quantised, and which of their slots hold the numbers in question."""

from collections.abc import Iterable
from typing import Any

CONVOLUTIONS = ["conv2d", "depthwise_conv2d"]
WITH_WEIGHTS = [*CONVOLUTIONS, "mul", "matmul"]
ACTIVATIONS = ["leaky_relu", "relu", "relu6", "swish", "tanh"]
_BINARY = """elementwise_add elementwise_sub equal greater_equal greater_than less_equal less_than
    matmul mul not_equal"""
_UNARY = """argmax bilinear_interp concat gather mean nearest_interp pool2d reshape reshape2 slice
    softmax squeeze transpose trilinear_interp"""
_MEASURED = """batch_norm concat elementwise_add elementwise_mul pool2d prelu reshape2 scale sigmoid
    softmax transpose2"""
WITHOUT_WEIGHTS = [*_UNARY.split(), *_BINARY.split(), *ACTIVATIONS]
WITH_OUT_SCALE = [*WITH_WEIGHTS, *ACTIVATIONS, *_MEASURED.split()]

_INPUTS = dict.fromkeys(_BINARY.split(), "X Y") | dict.fromkeys(CONVOLUTIONS, "Input Filter")
_INPUTS["slice"] = "Input"
_OUTPUT = dict.fromkeys(CONVOLUTIONS, "Output") | {"batch_norm": "Y"}


def input_names(op: Any) -> list[str]:
    """The operands of a `core.OpDesc`, without its shapes, indices and the like."""
    return [name for slot in _INPUTS.get(op.type(), "X").split() for name in op.input(slot)]


def output_name(op: Any) -> str:
    """The result of a `core.OpDesc`."""
    return op.output(_OUTPUT.get(op.type(), "Out"))[0]


def need_among(argument: str, given: Iterable[Any], allowed: list[Any]) -> None:
    """Refuse a choice that does not exist, as Fluid does, with an AssertionError."""
    for choice in given:
        assert choice in allowed, f"{argument} cannot be {choice!r}; choose from {allowed}"
