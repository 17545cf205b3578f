import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from op_table import Case, ragged, table_test

from refluid.ops.regions.batches import reservoir
from refluid.ops.regions.masks import rasterize
from refluid.values import Level

A, SHIFTED, FAR, OUTSIDE = [0, 0, 9, 9], [5, 0, 14, 9], [20, 20, 29, 29], [35, 35, 49, 49]
ANCHORS = np.array([FAR, SHIFTED, A, OUTSIDE], float)


def per_object(*values):
    """The first image has an object and a crowd, and the second has nothing."""
    return ragged([2, 0], rows=np.array(values).reshape(2, -1))


TRUTH = {
    "GtBoxes": per_object([1.0, 0, 10, 9], FAR),
    "IsCrowd": per_object(0, 1),
    "ImInfo": np.array([[40, 40, 1.0]] * 2),
}
DELTAS = [0.1, 0, 0, 0]  # from A to the object
RPN = {"Anchor": ANCHORS, **TRUTH, "rpn_straddle_thresh": 0.0, "use_random": False}
LABELS = {
    "RpnRois": ragged([2, 1], rows=ANCHORS[[2, 3, 0]]),
    "GtClasses": per_object(2, 1),
    **TRUTH,
    "batch_size_per_im": 8,
    "fg_fraction": 0.5,
    "fg_thresh": 0.5,
    "bg_thresh_hi": 0.5,
    "bg_thresh_lo": 0.0,
    "bbox_reg_weights": [0.5] * 4,
    "class_nums": 3,
    "use_random": False,
}
TOP_LEFT, LOWER_HALF = [[0, 0], [4, 0], [4, 4], [0, 4]], [[0, 4], [8, 4], [8, 8], [0, 8]]
MASKS = {
    "ImInfo": TRUTH["ImInfo"],
    "GtClasses": per_object(1, 1),
    "IsCrowd": per_object(1, 0),
    "GtSegms": ragged([2, 0], [1, 2], [4, 4, 4], rows=np.array(TOP_LEFT * 2 + LOWER_HALF, float)),
    "Rois": ragged([2, 1], rows=np.array([FAR, [0, 0, 8, 8], A], float)),
    "LabelsInt32": ragged([2, 1], rows=[[0], [1], [0]]),
    "num_classes": 2,
    "resolution": 2,
}

CASES = [
    Case(
        "rpn_target_assign",
        **RPN,
        lod=[[1, 0]],
        expect={
            "LocationIndex": [2],
            "ScoreIndex": [2, 0, 4, 5, 6],
            "TargetLabel": [[1], [0], [0], [0], [0]],
            "TargetBBox": [DELTAS],
            "BBoxInsideWeight": [[1] * 4],
        },
    ),
    Case(
        "rpn_target_assign",
        **RPN | {"rpn_straddle_thresh": -1.0},
        rpn_batch_size_per_im=2,
        rpn_fg_fraction=0.5,
        expect={"ScoreIndex": [2, 0, 4, 5]},
    ),
    # The nearest anchor is background too, so its row has no weight.
    Case(
        "rpn_target_assign",
        **RPN,
        rpn_negative_overlap=0.9,
        expect={"ScoreIndex": [0, 1, 2, 4, 5, 6], "BBoxInsideWeight": [[0] * 4]},
    ),
    Case("rpn_target_assign", **RPN | {"IsCrowd": ragged([1, 1], rows=[0, 0])}, raises="same LoD"),
    Case(
        "retinanet_target_assign",
        Anchor=ANCHORS,
        **TRUTH,
        GtLabels=per_object(7, 3),
        expect={
            "ScoreIndex": [2, 0, 3, 4, 5, 6, 7],
            "TargetLabel": [[7]] + [[0]] * 6,
            "ForegroundNumber": [[2], [1]],
        },
    ),
    Case(
        "generate_proposal_labels",
        **LABELS,
        lod=[[3, 1]],
        expect={
            "Rois": [[1, 0, 10, 9], A, OUTSIDE, FAR],
            "LabelsInt32": [[2], [2], [0], [0]],
            "BboxTargets": np.outer([0, 0.2, 0, 0], np.arange(12) == 8),
            "BboxInsideWeights": np.outer([1, 1, 0, 0], np.arange(12) >= 8),
        },
    ),
    Case(
        "generate_proposal_labels",
        **LABELS,
        is_cascade_rcnn=True,
        is_cls_agnostic=True,
        expect={"Rois": [A, FAR], "BboxOutsideWeights": np.outer([1, 0], np.arange(12) // 4 == 1)},
    ),
    Case(
        "generate_proposal_labels",
        **LABELS | {"RpnRois": ragged([0, 0], rows=ANCHORS[:0])},
        lod=[[0, 0]],
    ),
    Case("generate_proposal_labels", **LABELS | {"class_nums": 2}, raises="a label is 2"),
    Case(
        "generate_mask_labels",
        **MASKS,
        lod=[[1, 1]],
        expect={
            "MaskRois": [[0, 0, 8, 8], A],
            "RoiHasMaskInt32": [[1], [0]],
            "MaskInt32": [[-1] * 4 + [1, 0, 1, 1], [-1] * 8],
        },
    ),
    Case("generate_mask_labels", **MASKS | {"IsCrowd": per_object(1, 1)}, raises="no object"),
    Case("generate_mask_labels", **MASKS | {"GtSegms": ragged([2, 0], width=2)}, raises="three"),
]
test_op = table_test(CASES)


@given(st.integers(0, 30), st.integers(0, 12), st.integers(0, 12))
def test_a_sample_has_no_repeats_and_keeps_what_is_not_replaceable(length, count, replaceable):
    chosen = reservoir(np.arange(length), count, replaceable).tolist()
    assert len(set(chosen)) == len(chosen) == min(length, count)
    assert chosen[replaceable:] == list(range(replaceable, len(chosen)))


def test_a_sample_has_fluid_s_odds():
    """Item i displaces one of the i before it, so of 2 from 5 the first two have only 1 in 4."""
    drawn = np.concatenate([reservoir(np.arange(5), 2, 2) for _ in range(2000)])
    assert np.bincount(drawn) / 2000 == pytest.approx([0.25, 0.25, 0.5, 0.5, 0.5], abs=0.08)


@given(st.lists(st.integers(-3, 11), min_size=4, max_size=4))
def test_a_rectangle_covers_the_pixels_whose_centres_it_holds(edges):
    left, top, right, bottom = edges
    points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)
    centres = np.arange(8) + 0.5
    down, across = ((centres > a) != (centres > b) for a, b in [(top, bottom), (left, right)])
    np.testing.assert_array_equal(rasterize(points, Level([0, 4]), 8)[0], np.outer(down, across))
