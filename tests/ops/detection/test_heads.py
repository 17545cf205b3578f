"""YOLO's head, and the focal loss."""

import numpy as np
from op_table import Case, each, integers, randn, table_test, uniform

LOG2 = np.log(2)
HEAD = {"class_num": 1, "anchors": [8, 16], "downsample_ratio": 16}
FLAT = {"X": np.zeros((1, 6, 1, 2)), "ImgSize": np.array([[32, 64]], "int32"), **HEAD}
BUSY = {"ImgSize": integers(50, 2, 2) + 50, "class_num": 3, "anchors": [10, 13, 40, 30]}
CELL = {"X": np.zeros((1, 6, 1, 1)), "anchor_mask": [0], **HEAD}
ONE = {"GTBox": np.array([[[0.5, 0.5, 0.5, 0.5]]]), "GTLabel": np.array([[0]], "int32")}
# Thirty boxes on nine cells, so that some share an anchor and a cell. The last is padding.
CROWDED = {
    "X": randn(2, 16, 3, 3),
    "GTBox": uniform(0.1, 0.9, 2, 31, 4) * (np.arange(31) < 30)[:, None],
    "GTLabel": integers(3, 2, 31),
    "class_num": 3,
    "anchors": [20, 20, 40, 70, 70, 40],
    "anchor_mask": [2, 1],
}
FOCAL = {"Label": np.array([[2], [0], [-1]], "int32"), "FgNum": np.array([2], "int32")}

CASES = [
    Case(
        "yolo_box",
        **FLAT,
        clip_bbox=False,
        expect={"Boxes": [[[16, 0, 48, 32], [80, 0, 112, 32]]], "Scores": [[[0.25], [0.25]]]},
    ),
    Case("yolo_box_v2", **FLAT, expect=[[[8, 0, 24, 31], [40, 0, 56, 31]]]),
    Case("yolo_box", **FLAT, conf_thresh=0.6, expect=np.zeros((1, 2, 4))),
    Case("yolo_box", X=randn(2, 16, 3, 3), **BUSY, conf_thresh=0.4, scale_x_y=1.2),
    Case("yolo_box_v2", X=randn(2, 18, 3, 4), **BUSY, iou_aware=True, iou_aware_factor=0.3),
    Case("yolo_box", X=randn(2, 15, 3, 3), **BUSY, raises="16, H, W. for 2 anchors and 3 classes"),
    # The centre costs 2 log 2 and the height log 2, at weight 1.75; objectness and class log 2.
    Case("yolov3_loss", **CELL, **ONE, smooth=False, expect=[(3 * 1.75 + 2) * LOG2]),
    Case("yolov3_loss", **CELL, **ONE | {"GTBox": np.zeros((1, 1, 4))}, expect=[LOG2]),
    Case("yolov3_loss", **CELL, GTBox=randn(1, 0, 4), GTLabel=integers(1, 1, 0), expect=[LOG2]),
    Case(
        "yolov3_loss",
        **CROWDED,
        GTScore=each(None, uniform(0, 1, 2, 31)),
        ignore_thresh=0.5,
        scale_x_y=1.1,
    ),
    Case("yolov3_loss", **CELL, **ONE | {"GTBox": ONE["GTBox"] * 16}, raises="outside the image"),
    Case(
        "sigmoid_focal_loss",
        X=np.zeros((3, 2)),
        **FOCAL,
        expect=np.array([[0.75, 0.25], [0.75, 0.75], [0, 0]]) * LOG2 / 4 / 2,
    ),
    Case("sigmoid_focal_loss", X=randn(3, 2) * 5, **FOCAL, gamma=each(0.0, 1.5), alpha=0.4),
]
test_op = table_test(CASES)
