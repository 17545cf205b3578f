"""Bounding gradients: those of parameters before a step, or any variable's on the way back."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from refluid.fluid.framework import Parameter, Program, default_main_program, in_dygraph_mode
from refluid.fluid.updating import Pairs, updating
from refluid.ir import Role, VarType
from refluid.ir.attributes import unwrapped
from refluid.ops import add_values, apply

__all__ = [
    "ErrorClipByValue",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]

Chooser = Callable[[Any], bool]
LOCAL_CLIP = "gradient_clip_@CLIP"
"""The name scope of `set_gradient_clip`, which a cluster's workers each apply for themselves."""


def _bounds(max: Any, min: Any) -> tuple[float, float]:
    top = float(unwrapped(max))
    return top, -top if min is None else float(unwrapped(min))


class BaseErrorClipAttr:
    """The type of a variable's `error_clip`: it has a `min` and a `max`."""


class ErrorClipByValue(BaseErrorClipAttr):
    """As a variable's `error_clip`, bounds its gradient before that is passed further back."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = _bounds(max, min)

    def __str__(self) -> str:
        return f"ByValue, min={self.min:f}, max={self.max:f}"


def error_clip_callback(block: Any, context: Any) -> None:
    """Among the callbacks of `append_backward`, has it apply every variable's `error_clip`."""


class GradientClipBase:
    """Called with parameters and gradients, it clips those for which `need_clip(param)` holds."""

    def __init__(self, need_clip: Chooser | None = None) -> None:
        if need_clip is not None and not callable(need_clip):
            raise TypeError(f"need_clip is a function of a parameter, not {need_clip!r:.60}")
        self._need_clip_func = need_clip

    def __call__(self, params_grads: Pairs) -> Pairs:
        # Subclasses written for Fluid override one of these.
        return (self._dygraph_clip if in_dygraph_mode() else self._static_clip)(params_grads)

    def _static_clip(self, params_grads: Pairs) -> Pairs:
        pairs = [(param, grad) for param, grad in params_grads if grad is not None]
        wanted = self._need_clip_func or (lambda _: True)
        return _replace(pairs, [(self, [pair for pair in pairs if wanted(pair[0])])])

    _dygraph_clip = _static_clip

    def _clipped(self, grads: list[Any]) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} does not say how to clip")


def _replace(
    pairs: Pairs, groups: Sequence[tuple[GradientClipBase, Pairs]], label: str = "gradient_clip"
) -> Pairs:
    """The pairs, with the gradients of each group clipped together."""
    clipped: dict[Any, Any] = {}
    with updating(label):
        for clip, group in groups:
            if group:
                params, grads = zip(*group)
                clipped.update(zip(params, clip._clipped(list(grads))))
    return [(param, clipped.get(param, grad)) for param, grad in pairs]


class GradientClipByValue(GradientClipBase):
    """Bring each element between `min`, by default `-max`, and `max`."""

    def __init__(
        self, max: float, min: float | None = None, need_clip: Chooser | None = None
    ) -> None:
        super().__init__(need_clip)
        assert min is not None or max > 0, f"max is {max}, but without min it must be positive"
        self.max, self.min = _bounds(max, min)

    def __str__(self) -> str:
        return f"Gradient Clip By Value, min = {self.min:f}, max={self.max:f}"

    def _clipped(self, grads: list[Any]) -> list[Any]:
        return [apply("clip", X=grad, min=self.min, max=self.max) for grad in grads]


class GradientClipByNorm(GradientClipBase):
    """Scale down each gradient whose own norm exceeds `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: Chooser | None = None) -> None:
        super().__init__(need_clip)
        self.clip_norm = float(unwrapped(clip_norm))

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"

    def _clipped(self, grads: list[Any]) -> list[Any]:
        return [apply("clip_by_norm", X=grad, max_norm=self.clip_norm) for grad in grads]


class GradientClipByGlobalNorm(GradientClipBase):
    """Scale down all the gradients alike, if their joint norm exceeds `clip_norm`."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: Chooser | None = None
    ) -> None:
        super().__init__(need_clip)
        self.clip_norm, self.group_name = float(unwrapped(clip_norm)), group_name

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"

    def _clipped(self, grads: list[Any]) -> list[Any]:
        if self.clip_norm == math.inf:  # the factor would be inf / inf
            return grads
        dtype = grads[0].dtype
        squares = [apply("squared_l2_norm", X=_elements(grad)) for grad in grads]
        squares = [each if each.dtype == dtype else each.astype(dtype) for each in squares]
        norm = apply("sqrt", X=add_values(squares))
        limit = apply("fill_constant", shape=[1], dtype=dtype, value=self.clip_norm)
        factor = limit / apply("elementwise_max", X=limit, Y=norm)
        return [apply("scale", X=grad, scale=factor) for grad in grads]


def _elements(grad: Any) -> Any:
    """A dense tensor with the gradient's nonzero elements."""
    if grad.type != VarType.SELECTED_ROWS:
        return grad
    return apply("get_tensor_from_selected_rows", X=apply("merge_selected_rows", X=grad))


ClipByValue, ClipByNorm = GradientClipByValue, GradientClipByNorm
ClipByGlobalNorm = GradientClipByGlobalNorm


def set_gradient_clip(
    clip: GradientClipBase, param_list: Sequence[Any] | None = None, program: Program | None = None
) -> None:
    """Have a later `minimize` clip these parameters' gradients, by default all that exist.

    An optimizer's own `grad_clip` takes its place.
    """
    assert not in_dygraph_mode(), "in imperative mode, pass grad_clip= to the optimizer instead"
    if not isinstance(clip, GradientClipBase):
        raise TypeError(f"clip must be one of the GradientClipBy... classes, not {clip!r:.60}")
    block = (program or default_main_program()).global_block()
    if any(op.attrs.get("op_role") == Role.Optimize for op in block.ir.ops):
        warnings.warn("set_gradient_clip does not affect an earlier minimize", stacklevel=2)
    given = block.all_parameters() if param_list is None else param_list
    params: list[Any] = [block.var(each) if isinstance(each, str) else each for each in given]
    if not all(isinstance(param, Parameter) for param in params):
        raise TypeError("param_list must hold parameters or their names")
    shared = copy.copy(clip)
    for param in params:
        param.gradient_clip_attr = shared


def append_gradient_clip_ops(param_grads: Pairs) -> Pairs:
    """Clip the gradients as `set_gradient_clip` asked."""
    groups: dict[Any, tuple[GradientClipBase, Pairs]] = {}
    for param, grad in param_grads:
        if grad is None or (clip := getattr(param, "gradient_clip_attr", None)) is None:
            continue
        if clip._need_clip_func is None or clip._need_clip_func(param):
            first, group = groups.setdefault(getattr(clip, "group_name", clip), (clip, []))
            if first is not clip and first.clip_norm != clip.clip_norm:  # type: ignore[attr-defined]
                raise ValueError(f"the group {clip.group_name!r} has two values of clip_norm")
            group.append((param, grad))
    return _replace(param_grads, list(groups.values()), LOCAL_CLIP) if groups else param_grads
