import numpy as np
from op_table import Case, each, integers, randn, table_test, uniform

CORNERS = uniform(0, 30, 2, 37, 2)
BOXES = np.concatenate([CORNERS, CORNERS + uniform(8, 20, 2, 37, 2)], 2)
QUADS = BOXES[..., [0, 1, 2, 1, 2, 3, 0, 3]] + uniform(0, 2, 2, 37, 8)
SCORED = {
    "Scores": uniform(0, 1, 2, 2, 37),
    "score_threshold": 0.1,
    "nms_top_k": -1,
    "keep_top_k": 30,
}

CASES = [
    Case("multiclass_nms", BBoxes=each(BOXES, QUADS), **SCORED),
    Case("locality_aware_nms", BBoxes=each(BOXES, QUADS), **SCORED, background_label=0),
    Case("matrix_nms", BBoxes=BOXES, **SCORED, use_gaussian=each(False, True)),
    Case(
        "yolov3_loss",
        X=randn(2, 14, 13, 13),
        GTBox=uniform(0.1, 0.5, 2, 7, 4),
        GTLabel=integers(2, 2, 7),
        class_num=2,
        anchors=[60, 90, 150, 120],
        anchor_mask=[0, 1],
        ignore_thresh=0.5,
    ),
]
test_op = table_test(CASES)
