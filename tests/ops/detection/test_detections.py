"""Suppression, and mean average precision."""

import numpy as np
from op_table import Case, each, ragged, table_test, uniform

# The second overlaps the first by 0.6, and the third the second by 1/3.
BOXES = np.array([[[0.0, 0, 4, 4], [1, 0, 5, 4], [3, 0, 7, 4]]] * 2)
QUADS = BOXES[..., [0, 1, 2, 1, 2, 3, 0, 3]]
SCORES = np.array([[[0.9, 0.9, 0.9], [0.8, 0.7, 0.6], [0, 0.5, 0.9]], np.zeros((3, 3))])
ALL = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1}
GREEDY = {"BBoxes": BOXES, "Scores": SCORES, **ALL, "nms_threshold": 0.5}
OWN_BOXES = {"BBoxes": BOXES[0, :, None].repeat(3, 1), "Scores": SCORES[0].T}
KEPT = [(1, 0.8, 0), (1, 0.6, 2), (2, 0.9, 2), (2, 0.5, 1)]
CORNERS = uniform(0, 30, 3, 50, 2)
RANDOM = {
    "BBoxes": np.concatenate([CORNERS, CORNERS + uniform(8, 20, 3, 50, 2)], 2).round(),
    "Scores": uniform(0, 1, 3, 4, 50).round(1) * [[[1]], [[0]], [[1]]],
    "score_threshold": 0.25,
}
TRUTHS = [[1, 0, 0, 0, 0.4, 0.4], [1, 1, 0.5, 0.5, 1, 1], [2, 0, 0, 0, 1, 1]]
FOUND = [[1, 0.9, 0, 0, 0.4, 0.4], [1, 0.8, 0, 0, 0.4, 0.3], [1, 0.7, 0.5, 0.5, 1, 1.5]]
JUDGED = {
    "DetectRes": ragged([3, 0], rows=FOUND),
    "Label": ragged([2, 1], rows=TRUTHS),
    "class_num": 3,
}


def rows(*detections, boxes=BOXES):
    return [[label, score, *boxes[0, place]] for label, score, place in detections]


CASES = [
    Case("multiclass_nms", **GREEDY, expect=rows(*KEPT), lod=[[4, 0]]),
    Case("multiclass_nms", **GREEDY | {"keep_top_k": 2}, expect=rows(KEPT[0], KEPT[2])),
    Case("multiclass_nms", **GREEDY | {"nms_top_k": 2}, expect=rows(KEPT[0], *KEPT[2:])),
    Case("multiclass_nms", **GREEDY | {"BBoxes": QUADS}, expect=rows(*KEPT, boxes=QUADS)),
    Case(
        "multiclass_nms",
        **GREEDY | {"nms_threshold": 0.7, "nms_eta": 0.8},
        expect=rows(*KEPT),
    ),
    Case("multiclass_nms", **GREEDY | {"BBoxes": BOXES[:, :2]}, raises="BBoxes must be"),
    Case("multiclass_nms2", **GREEDY, expect={"Index": [[0], [2], [2], [1]]}),
    Case(
        "multiclass_nms2",
        **GREEDY | {"score_threshold": 1.0},
        expect=np.zeros((0, 6)),
        lod=[[0, 0]],
    ),
    Case(
        "multiclass_nms2",
        **GREEDY | {slot: ragged([0, 3], rows=given) for slot, given in OWN_BOXES.items()},
        expect={"Index": [[1], [7], [5], [8]]},
        lod=[[0, 4]],
    ),
    Case(
        "multiclass_nms3",
        **GREEDY | OWN_BOXES,
        RoisNum=np.array([1, 0, 2], "int32"),
        expect={"Index": [[1], [4], [7], [5], [8]], "NmsRoisNum": [1, 0, 4]},
    ),
    Case("multiclass_nms3", **GREEDY | OWN_BOXES, RoisNum=np.array([2]), raises="add up to the 3"),
    *(
        Case(op_type, **RANDOM, nms_top_k=top_k, keep_top_k=top_k, normalized=each(False, True))
        for op_type, top_k in [("multiclass_nms", 9), ("multiclass_nms3", -1), ("matrix_nms", 20)]
    ),
    Case(
        "locality_aware_nms",
        BBoxes=BOXES[:1],
        Scores=np.array([[[0.3, 0.1, 0.2]]]),
        **ALL,
        expect=[[0, 0.4, 0.25, 0, 4.25, 4], [0, 0.2, 3, 0, 7, 4]],
    ),
    Case(
        "matrix_nms",
        BBoxes=BOXES,
        Scores=SCORES[:, :2],
        **ALL,
        expect={"Out": rows(KEPT[0], (1, 0.6 * 6 / 7, 2), (1, 0.7 * 0.4, 1)), "RoisNum": [3, 0]},
    ),
    Case(
        "matrix_nms",
        BBoxes=BOXES,
        Scores=SCORES[:, :2],
        **ALL,
        use_gaussian=True,
        post_threshold=0.5,
        expect=rows(KEPT[0], (1, 0.6 * np.exp(-2 / 49), 2)),
    ),
    Case(
        "detection_map",
        **JUDGED,
        expect={
            "MAP": [(1 + 2 / 3) / 2 / 2],
            "AccumPosCount": [[0], [2], [1]],
            "AccumTruePos": [[0.9, 1], [0.8, 0], [0.7, 1]],
            "AccumFalsePos": [[0.9, 0], [0.8, 1], [0.7, 0]],
        },
    ),
    Case("detection_map", **JUDGED, ap_type="11point", expect=[(6 + 5 * 2 / 3) / 11 / 2]),
    Case("detection_map", **JUDGED, evaluate_difficult=False, expect=[1 / 2]),
    Case("detection_map", **JUDGED | {"DetectRes": ragged([1], rows=[[-1.0]])}, expect=[0]),
]
test_op = table_test(CASES)
