"""Cutting regions of interest (RoIs) out of feature maps.

`input` is [batch, channel, height, width]. `rois` has a row for each region, and a LoD that says
which image it is in. `spatial_scale` turns its coordinates into the pixels of `input`.
"""

from collections.abc import Sequence

from refluid.fluid.framework import Variable
from refluid.fluid.layers.regions.checks import FLOATS, check_types, check_variables
from refluid.fluid.layers.utils import convert_to_list
from refluid.ops import apply

__all__ = [
    "deformable_roi_pooling",
    "prroi_pool",
    "psroi_pool",
    "roi_align",
    "roi_perspective_transform",
    "roi_pool",
]


def roi_pool(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    rois_lod: Variable | None = None,
) -> Variable:
    """The maximum in each bin of each RoI. `rois_lod` may give the LoD's offsets as a tensor."""
    return apply(
        "roi_pool",
        X=input,
        ROIs=rois,
        RoisLod=rois_lod,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        spatial_scale=spatial_scale,
    )


def roi_align(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: Variable | None = None,
) -> Variable:
    """The mean of bilinear samples in each bin: `sampling_ratio` a side, or one for each pixel."""
    check_variables("roi_align", FLOATS, input=input, rois=rois)
    return apply(
        "roi_align",
        name,
        X=input,
        ROIs=rois,
        RoisLod=rois_lod,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
    )


def psroi_pool(
    input: Variable,
    rois: Variable,
    output_channels: int,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    name: str | None = None,
) -> Variable:
    """The mean in each bin, from channels of that bin's own: one for each output channel."""
    sizes = {
        "output_channels": output_channels,
        "pooled_height": pooled_height,
        "pooled_width": pooled_width,
    }
    check_types("psroi_pool", int, **sizes)
    check_types("psroi_pool", float, spatial_scale=spatial_scale)
    return apply("psroi_pool", name, X=input, ROIs=rois, spatial_scale=spatial_scale, **sizes)


def prroi_pool(
    input: Variable,
    rois: Variable,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    batch_roi_nums: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The exact mean over each bin, with a gradient for `rois` too.

    `batch_roi_nums` may give each image's count of RoIs, in place of the LoD.
    """
    sizes = {"pooled_height": pooled_height, "pooled_width": pooled_width}
    check_types("prroi_pool", int, **sizes)
    check_types("prroi_pool", float, spatial_scale=spatial_scale)
    inputs = {"X": input, "ROIs": rois, "BatchRoINums": batch_roi_nums}
    return apply("prroi_pool", name, **inputs, spatial_scale=spatial_scale, **sizes)


def deformable_roi_pooling(
    input: Variable,
    rois: Variable,
    trans: Variable,
    no_trans: bool = False,
    spatial_scale: float = 1.0,
    group_size: Sequence[int] = [1, 1],
    pooled_height: int = 1,
    pooled_width: int = 1,
    part_size: Sequence[int] | None = None,
    sample_per_part: int = 1,
    trans_std: float = 0.1,
    position_sensitive: bool = False,
    name: str | None = None,
) -> Variable:
    """The mean of samples in bins that move by `trans * trans_std` times the RoI's sides.

    `trans` is [RoI, 2, *part_size]. `position_sensitive` divides the channels by the count of bins.
    """
    part_size = [pooled_height, pooled_width] if part_size is None else part_size
    check_variables("deformable_roi_pooling", FLOATS, input=input, rois=rois, trans=trans)
    check_types("deformable_roi_pooling", (list, tuple), group_size=group_size, part_size=part_size)
    return apply(
        "deformable_psroi_pooling",
        name,
        Input=input,
        ROIs=rois,
        Trans=trans,
        no_trans=no_trans,
        spatial_scale=spatial_scale,
        output_dim=input.shape[1] // (pooled_height * pooled_width if position_sensitive else 1),
        group_size=convert_to_list(group_size, 2, "group_size"),
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        part_size=convert_to_list(part_size, 2, "part_size"),
        sample_per_part=sample_per_part,
        trans_std=trans_std,
    )


def roi_perspective_transform(
    input: Variable,
    rois: Variable,
    transformed_height: int,
    transformed_width: int,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> tuple[Variable, Variable, Variable]:
    """Straighten quadrilaterals, given as four corners (x, y) clockwise from the top left.

    Returns the images, a mask of the pixels that were read, and the 3 x 3 matrices as rows.
    """
    layer = "roi_perspective_transform"
    sizes = {"transformed_height": transformed_height, "transformed_width": transformed_width}
    check_variables(layer, ("float32",), input=input, rois=rois)
    check_types(layer, int, **sizes)
    check_types(layer, float, spatial_scale=spatial_scale)
    return apply(layer, name, X=input, ROIs=rois, spatial_scale=spatial_scale, **sizes)
