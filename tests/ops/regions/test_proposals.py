import numpy as np
from op_table import Case, each, ragged, table_test

from refluid import fluid
from refluid.ops import apply

A, NEAR_A, B, TINY = [0, 0, 9, 9], [1, 0, 10, 9], [20, 20, 39, 29], [15, 15, 16, 16]
ANCHORS = np.array([A, NEAR_A, B, TINY], float)
PROPOSING = {
    "Scores": np.array([[0.5, 0.75, 0.25, 1], [1, 0.75, 0.5, 0.25]]).reshape(2, 4, 1, 1),
    "BboxDeltas": np.zeros((2, 16, 1, 1)),
    "Anchors": ANCHORS,
    "Variances": np.ones((4, 4)),
    "pre_nms_topN": 10,
    "post_nms_topN": 10,
    "nms_thresh": 0.5,
    "min_size": 3.0,
    "eta": 1.0,
}
IMAGES = np.array([[30, 30, 1], [50, 50, 1]], float)
CLIPPED_B = [20, 20, 29, 29]
DETECTING = {
    "BBoxes": [np.zeros((1, 2, 4))] * 2,
    "Scores": [np.array([[[0.75, 0.5], [0.875, 0.125]]]), np.array([[[0.0625, 0], [0, 0]]])],
    "Anchors": [ANCHORS[:2], ANCHORS[2:]],
    "ImInfo": np.array([[100, 100, 1.0]]),
    "score_threshold": 0.25,
    "nms_top_k": 10,
    "nms_threshold": 0.5,
    "nms_eta": 1.0,
}
SQUARES = np.array([[0, 0, side - 1, side - 1] for side in (300, 10, 112, 224)], float)
PYRAMID = {"min_level": 3, "max_level": 5, "refer_level": 4, "refer_scale": 224}
SCORES = [np.array([[0.5], [0.125]]), np.array([[0.75], [0.25]])]


def proposing(**changes):
    return Case("generate_proposals", **PROPOSING | {"ImInfo": IMAGES} | changes)


def proposing_v2(**changes):
    return Case("generate_proposals_v2", **PROPOSING | {"ImShape": IMAGES[:, :2]} | changes)


CASES = [
    Case(
        "anchor_generator",
        Input=np.zeros((1, 1, 1, 2)),
        anchor_sizes=[32.0],
        aspect_ratios=[1.0, 0.25],
        variances=[1.0, 1.0, 2.0, 2.0],
        expect={
            "Anchors": [[[[-8, -8, 23, 23], [-24, 0, 39, 15]], [[8, -8, 39, 23], [-8, 0, 55, 15]]]],
            "Variances": np.tile([1, 1, 2, 2], (1, 2, 2, 1)),
        },
    ),
    proposing(
        lod=[[2, 2]],
        expect={
            "RpnRois": [NEAR_A, CLIPPED_B, A, B],
            "RpnRoiProbs": [[0.75], [0.25], [1], [0.5]],
            "RpnRoisLod": [2, 4],
        },
    ),
    proposing(pre_nms_topN=1, lod=[[0, 1]], expect=[A]),
    proposing(post_nms_topN=1, expect=[NEAR_A, A]),
    proposing(nms_thresh=each(0.0, 0.9), lod=[[3, 3]]),
    proposing(BboxDeltas=np.full((2, 16, 1, 1), np.nan), lod=[[0, 0]]),
    proposing(Anchors=ANCHORS[:3], raises="4 scores needs"),
    proposing_v2(expect={"RpnRois": [NEAR_A, CLIPPED_B, A, B], "RpnRoisNum": [2, 2]}),
    proposing_v2(pixel_offset=False, pre_nms_topN=1, expect=[[0, 0, 0, 0], A]),
    proposing_v2(pixel_offset=False, expect=[NEAR_A, [20, 20, 30, 29], A, B]),
    Case(
        "retinanet_detection_output",
        **DETECTING,
        keep_top_k=5,
        lod=[[3]],
        expect=[[1, 0.875, *NEAR_A], [2, 0.5, *A], [1, 0.0625, *B]],
    ),
    Case("retinanet_detection_output", **DETECTING, keep_top_k=0, lod=[[0]]),
    Case(
        "box_decoder_and_assign",
        PriorBox=ANCHORS[[0, 0]],
        PriorBoxVar=np.full(4, 0.5),
        TargetBox=np.array([[0, 0, 0, 0, 2, 0, 0, 0.0]] * 2),
        BoxScore=np.array([[9, 1], [0, -2.0]]),
        expect={"DecodeBox": [[*A, 10, 0, 19, 9]] * 2, "OutputAssignBox": [[10, 0, 19, 9], A]},
    ),
    Case(
        "distribute_fpn_proposals",
        FpnRois=ragged([3, 0, 1], rows=SQUARES),
        **PYRAMID,
        lod=[[2, 0, 0]],
        expect={
            "MultiFpnRois": [SQUARES[1:3], SQUARES[[0, 3]], SQUARES[:0]],
            "RestoreIndex": [[2], [0], [1], [3]],
        },
    ),
    Case(
        "distribute_fpn_proposals",
        FpnRois=SQUARES,
        RoisNum=np.array([3, 1]),
        **PYRAMID,
        pixel_offset=False,
        expect={"MultiLevelRoIsNum": [[2, 1], [1, 0], [0, 0]]},
    ),
    Case(
        "collect_fpn_proposals",
        MultiLevelRois=[ragged([0, 1, 1], rows=SQUARES[:2]), ragged([0, 0, 2], rows=SQUARES[2:])],
        MultiLevelScores=SCORES,
        post_nms_topN=3,
        lod=[[0, 1, 2]],
        expect=SQUARES[[0, 2, 3]],
    ),
]
test_op = table_test(CASES)


def test_paddle_2_collects_by_counts():
    with fluid.dygraph.guard():
        rois, scores, counts = (
            list(map(fluid.dygraph.to_variable, levels))
            for levels in ([SQUARES[:2], SQUARES[2:]], SCORES, np.array([[1, 1], [0, 2]]))
        )
        best, found = apply(
            "collect_fpn_proposals",
            MultiLevelRois=rois,
            MultiLevelScores=scores,
            MultiLevelRoIsNum=counts,
            post_nms_topN=9,
        )
        np.testing.assert_array_equal(best.numpy(), SQUARES[[0, 2, 3, 1]])
        assert found.numpy().tolist() == [1, 3]
