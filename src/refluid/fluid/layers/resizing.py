"""Layers that resize or warp images."""

from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.creation import freeze_variables
from refluid.fluid.layers.windows import LAYOUTS, one_of
from refluid.ops import apply

__all__ = [
    "affine_grid",
    "grid_sampler",
    "image_resize",
    "image_resize_short",
    "interpolate",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
]

_RANKS = {"BILINEAR": 2, "NEAREST": 2, "BICUBIC": 2, "TRILINEAR": 3}


def _target(layer: LayerHelper, out_shape: Any, scale: Any, rank: int) -> dict[str, Any]:
    """The inputs and attributes that give the size of the result."""
    if isinstance(out_shape, Variable):
        return {"OutSize": out_shape}
    if out_shape is None:
        if scale is None or (isinstance(scale, int | float) and scale <= 0):
            raise ValueError("give an out_shape or a positive scale")
        freeze_variables(scale)
        return {"scale": scale}
    if not isinstance(out_shape, list | tuple):
        raise TypeError(f"out_shape must be a list or a Variable, not {out_shape!r:.80}")
    if len(out_shape) != rank:
        raise ValueError(f"out_shape has {len(out_shape)} sizes, but must have {rank}")
    assert all(isinstance(n, Variable) or n > 0 for n in out_shape), "out_shape must be positive"
    known = [-1 if isinstance(n, Variable) else int(n) for n in out_shape]
    target: dict[str, Any] = dict(zip(("out_d", "out_h", "out_w")[-rank:], known))
    if -1 in known:
        target["SizeTensor"] = [
            given if n < 0 else _constant(layer, n) for given, n in zip(out_shape, known)
        ]
    return target


def _constant(layer: LayerHelper, size: int) -> Variable:
    out = layer.create_variable_for_type_inference("int32", stop_gradient=True)
    return apply("fill_constant", out=out, shape=[1], dtype="int32", value=size)


def interpolate(
    input: Variable,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """Resize to `out_shape`, or by `scale`: "BILINEAR", "NEAREST", "BICUBIC" or "TRILINEAR".

    Sizes and the scale may be Variables. `actual_shape` overrides `out_shape` when it runs.
    """
    one_of("resample", resample, _RANKS)
    one_of("align_mode", align_mode, (0, 1))
    rank, method = _RANKS[resample], resample.lower()
    if len(input.shape) != rank + 2:
        raise ValueError(f"{resample} takes a tensor of rank {rank + 2}, not {list(input.shape)}")
    one_of("data_format", data_format, LAYOUTS[rank])
    if not isinstance(align_corners, bool):
        raise TypeError(f"align_corners must be True or False, not {align_corners!r}")
    layer = LayerHelper(f"{method}_interp", name=name)
    target = {"out_d": -1, "out_h": -1, "out_w": -1} | _target(layer, out_shape, scale, rank)
    if actual_shape is not None:
        target["OutSize"] = actual_shape
    return layer.apply(
        f"{method}_interp",
        X=input,
        **target,
        interp_method=method,
        align_corners=align_corners,
        align_mode=align_mode,
        data_layout=data_format.replace("D", ""),
    )


def image_resize(
    input: Variable,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """`interpolate` under its older name."""
    return interpolate(**locals())


def resize_bilinear(
    input: Variable,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """`interpolate` between the four nearest pixels."""
    return interpolate(**locals(), resample="BILINEAR")


def resize_trilinear(
    input: Variable,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCDHW",
) -> Variable:
    """`interpolate` between the eight nearest points of a volume."""
    return interpolate(**locals(), resample="TRILINEAR")


def resize_nearest(
    input: Variable,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """`interpolate` by copying the nearest pixel."""
    return interpolate(**locals(), resample="NEAREST")


def image_resize_short(input: Variable, out_short_len: int, resample: str = "BILINEAR") -> Variable:
    """Resize so that the shorter side has this length, keeping the proportions."""
    if len(input.shape) != 4 or min(input.shape[2:]) <= 0:
        raise ValueError(f"the shape {list(input.shape)} must end in a known height and width")
    scale = out_short_len / min(input.shape[2:])
    return interpolate(input, [int(n * scale + 0.5) for n in input.shape[2:]], resample=resample)


def affine_grid(theta: Variable, out_shape: Any, name: str | None = None) -> Variable:
    """The grid for `grid_sampler` that warps images of `out_shape` by theta, [batch, 2, 3]."""
    if not isinstance(out_shape, list | tuple | Variable):
        raise ValueError(f"out_shape must be a list or a Variable, not {out_shape!r:.80}")
    return apply("affine_grid", Theta=theta, output_shape=out_shape)


def grid_sampler(x: Variable, grid: Variable, name: str | None = None) -> Variable:
    """x sampled bilinearly at the grid's points (across, down), which run from -1 to 1."""
    return apply("grid_sampler", name, X=x, Grid=grid)
