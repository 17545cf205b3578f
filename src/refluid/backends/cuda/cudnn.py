"""Two-dimensional convolutions by cuDNN's frontend, in float32 and NCHW."""

import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.launch import per_thread
from refluid.backends.cuda.libraries import allows_tf32, library
from refluid.compiler.fusion.statements import contiguous_strides
from refluid.compiler.unsupported import Unsupported
from refluid.ops.nn.windows import Shape, WindowAxis
from refluid.values.device import cupy

_GRAPHS_KEPT = 512  # one takes up to half a second to build

# For each of the three tensors, cuDNN's operation that makes it, and its words for the other two.
_OPERATIONS = {
    "result": ("conv_fprop", {"image": "image", "filter": "weight"}),
    "image": ("conv_dgrad", {"result": "loss", "filter": "filter"}),
    "filter": ("conv_wgrad", {"image": "image", "result": "loss"}),
}


class _Handle:
    def __init__(self, stream: int) -> None:
        api = library("cudnn")
        self.value = api.create_handle()
        weakref.finalize(self, api.destroy_handle, self.value).atexit = False
        api.set_stream(self.value, stream)


_handles = per_thread(_Handle)


def _handle() -> Any:
    return _handles(cupy().cuda.get_current_stream().ptr).value


def _build(
    made: str, shapes: tuple[Shape, ...], geometry: tuple[WindowAxis, ...], tf32: bool
) -> Callable[..., Any]:
    api, (operation, words) = library("cudnn"), _OPERATIONS[made]
    shape_of, single = dict(zip(_OPERATIONS, shapes)), api.data_type.FLOAT
    layouts = {name: (list(s), list(contiguous_strides(s))) for name, s in shape_of.items()}
    graph = api.pygraph(handle=_handle(), io_data_type=single, compute_data_type=single)
    given = {word: graph.tensor(*layouts[name], data_type=single) for name, word in words.items()}
    output = getattr(graph, operation)(
        **given,
        padding=[axis.before for axis in geometry],
        stride=[axis.stride for axis in geometry],
        dilation=[axis.dilation for axis in geometry],
    )
    output.set_output(True).set_dim(layouts[made][0]).set_stride(layouts[made][1])
    if not tf32:
        graph.deselect_numeric_notes([api.numerical_note.TENSOR_CORE])
    try:
        graph.build([api.heur_mode.A, api.heur_mode.FALLBACK])
    except api.cudnnGraphNotSupportedError as refusal:
        raise Unsupported(f"cuDNN has no plan for it: {refusal!s:.200}") from None
    workspace_bytes = max(graph.get_workspace_size(), 1)

    def run(*inputs: Any) -> Any:
        out, workspace = empty(shape_of[made], np.float32), cupy().empty(workspace_bytes, np.uint8)
        pairs = zip([*given.values(), output], [*inputs, out])
        addresses = {tensor: array.contiguous().data.ptr for tensor, array in pairs}
        graph.execute(addresses, workspace.data.ptr, handle=_handle())
        return out

    return run


_builder = per_thread(lambda: lru_cache(_GRAPHS_KEPT)(_build))


class Products:
    """As the operators' `PatchProducts`, for one set of shapes. cuDNN infers the groups."""

    def __init__(
        self, result: Shape, image: Shape, filter: Shape, geometry: Sequence[WindowAxis]
    ) -> None:
        self._key = (result, image, filter), tuple(geometry), allows_tf32(True)

    def built(self, made: str) -> Callable[..., Any]:
        """Raises Unsupported if cuDNN cannot make this one of the three."""
        return _builder()(made, *self._key)

    def result(self, image: Any, filter: Any) -> Any:
        return self.built("result")(image, filter)

    def image(self, result: Any, filter: Any) -> Any:
        return self.built("image")(result, filter)

    def filter(self, image: Any, result: Any) -> Any:
        return self.built("filter")(image, result)
