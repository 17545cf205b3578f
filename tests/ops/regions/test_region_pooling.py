"""RoI pooling. On a plane a * y + b * x, a bilinear mean is the value at the samples' centre."""

import numpy as np
from op_table import Case, each, ragged, randn, table_test

RAMP = np.arange(48.0).reshape(1, 1, 6, 8)  # 8 * y + x
X = randn(3, 4, 5, 6)
BOXES = np.array([[0.6, 1.2, 8.7, 7.1], [-3.3, 2.4, 4.2, 13.1], [5.2, 4.1, 5.9, 4.7]])
ROIS = ragged([2, 0, 1], rows=BOXES)
NO_ROIS = ragged([0, 0, 0], rows=np.zeros((0, 4)))
BINS = {"pooled_height": 2, "pooled_width": 2}
HALF = {**BINS, "spatial_scale": 0.5}
POOLINGS = {"roi_align": {}, "roi_pool": {}, "prroi_pool": {}, "psroi_pool": {"output_channels": 1}}
DEFORMABLE = {
    **HALF,
    "no_trans": False,
    "output_dim": 4,
    "group_size": [1, 1],
    "part_size": [2, 2],
    "sample_per_part": 2,
    "trans_std": 0.125,
}
SQUARE = {"transformed_height": 3, "transformed_width": 3}


def one(*box):
    return ragged([1], rows=np.array([box], float))


def deformable(**changes):
    given = {"Input": X, "ROIs": ROIS, "Trans": randn(3, 2, 2, 2), **DEFORMABLE}
    return Case("deformable_psroi_pooling", **given | changes)


CASES = [
    *(Case(op, X=X, ROIs=ROIS, **HALF, **own) for op, own in POOLINGS.items()),
    *(Case(op, X=X, ROIs=NO_ROIS, **HALF, **own, smooth=False) for op, own in POOLINGS.items()),
    Case(
        "roi_align",
        X=RAMP,
        ROIs=one(1, 1, 5, 3),
        **BINS,
        sampling_ratio=each(-1, 3),
        expect=[[[[14, 16], [22, 24]]]],
    ),
    Case("roi_align", X=RAMP, ROIs=one(2, 2, 2.5, 2.5), expect=[[[[22.5]]]]),
    Case("roi_align", X=RAMP, ROIs=one(2, 2, 2.5, 2.5), aligned=True, expect=[[[[15.75]]]]),
    # Of 100 samples a side, 7 are within a pixel of the image.
    Case("roi_align", X=np.ones((1, 1, 6, 6)), ROIs=one(-50, -50, 50, 50), expect=[[[[0.0049]]]]),
    Case("roi_align", X=RAMP, ROIs=one(np.nan, 0, 3, np.inf), expect=[[[[0]]]]),
    Case("roi_align", X=X, ROIs=BOXES, RoisNum=np.array([2, 0, 1]), **HALF),
    Case("roi_pool", X=X, ROIs=BOXES, RoisLod=np.array([0, 2, 2, 3]), **HALF),
    Case("roi_pool", X=RAMP, ROIs=one(0.5, 1, 4, 2), **BINS, expect=[[[[10, 12], [18, 20]]]]),
    Case("roi_pool", X=-RAMP, ROIs=one(6, 4, 9, 5), **BINS, expect=[[[[-38, 0], [-46, 0]]]]),
    Case(
        "psroi_pool",
        X=RAMP + np.arange(0, 400, 100).reshape(4, 1, 1),
        ROIs=one(0, 0, 3, 1),
        output_channels=1,
        **BINS,
        expect=[[[[0.5, 102.5], [208.5, 310.5]]]],
    ),
    Case(
        "prroi_pool", X=RAMP, ROIs=one(1.2, 1.1, 5.2, 3.1), **BINS, expect=[[[[15, 17], [23, 25]]]]
    ),
    Case("prroi_pool", X=RAMP, ROIs=one(3, 1, 2, 4), expect=[[[[0]]]]),
    Case("prroi_pool", X=X, ROIs=BOXES, BatchRoINums=np.array([2, 0, 1]), **HALF),
    Case("roi_align", X=X, ROIs=one(0, 0, 1, 1), raises="for 1 images, but the batch has 3"),
    Case("roi_align", X=X, ROIs=BOXES, raises="ROIs has no LoD"),
    Case("roi_align", X=X, ROIs=BOXES, RoisNum=np.array([2, 2, 1]), raises="covers 5 rows"),
    Case("roi_pool", X=X, ROIs=ROIS, pooled_width=0, raises="must be positive"),
    Case("psroi_pool", X=X, ROIs=ROIS, output_channels=3, raises="X has 4 channels"),
    deformable(no_trans=each(False, True)),
    deformable(output_dim=2, group_size=[1, 2], part_size=[1, 2], Trans=randn(3, 4, 1, 2)),
    deformable(ROIs=NO_ROIS, Trans=np.zeros((0, 2, 2, 2)), smooth=False),
    # The RoI spans 0.5 to 4.5, and moves right by an eighth of that.
    deformable(
        Input=RAMP,
        ROIs=one(2, 2, 9, 9),
        Trans=np.array([1.0, 0]).reshape(1, 2, 1, 1),
        part_size=[1, 1],
        output_dim=1,
        smooth=False,
        expect=[[[[9.5, 11.5], [25.5, 27.5]]]],
    ),
    deformable(group_size=[2, 2], raises="need 16"),
    deformable(Trans=randn(1, 2, 2, 2), raises=r"Trans must be \[3, 2, 2, 2\]"),
    Case(
        "roi_perspective_transform",
        X=RAMP,
        ROIs=one(5, 1, 5, 3, 3, 3, 3, 1),
        **SQUARE,
        lod=[[1]],
        expect={
            "Out": np.rot90(RAMP[..., 1:4, 3:6], 1, (2, 3)),
            "TransformMatrix": [[0, -1, 5, 1, 0, 1, 0, 0, 1]],
        },
    ),
    Case(
        "roi_perspective_transform",
        X=RAMP,
        ROIs=one(6, 0, 8, 0, 8, 2, 6, 2),
        **SQUARE,
        expect={"Mask": [[[[1, 1, 0]] * 3]]},
    ),
    Case(
        "roi_perspective_transform",
        X=X,
        ROIs=ragged([1, 0, 1], rows=[[0.3, 0.2, 4.6, 1.1, 5.2, 3.9, 1.1, 3.0], [np.nan] * 8]),
        **SQUARE,
    ),
]
test_op = table_test(CASES)
