"""The two last steps of a layer, which hand-written imperative layers borrow."""

from typing import Any

from refluid.fluid.framework import dygraph_only
from refluid.ops import apply


@dygraph_only
def _append_bias_in_dygraph(input: Any, bias: Any = None, axis: int = 1) -> Any:
    return input if bias is None else apply("elementwise_add", X=input, Y=bias, axis=axis)


@dygraph_only
def _append_activation_in_dygraph(
    input: Any, act: str | None = None, use_cudnn: Any = None, use_mkldnn: Any = None
) -> Any:
    return input if act is None else apply(act, X=input)
