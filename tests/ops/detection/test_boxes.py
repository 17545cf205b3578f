"""Priors, coding and matching."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from op_table import Case, each, ragged, randn, table_test, uniform

from refluid.ops.detection.boxes import decode, encode
from refluid.ops.detection.matching import greedy_matches
from refluid.ops.detection.polygons import polygon_iou

VARIANCES = [0.1, 0.1, 0.2, 0.2]
CELL = {"Input": randn(1, 2, 1, 1), "Image": randn(1, 3, 20, 40), "variances": VARIANCES}
MAP = {"Input": randn(1, 2, 3, 4), "Image": randn(1, 3, 30, 50), "variances": VARIANCES}
SIZES = {"min_sizes": [4.0], "max_sizes": [16.0], "aspect_ratios": [4.0, 1.0]}
DENSITIES = {"densities": [2, 1], "fixed_sizes": [8.0, 60.0], "fixed_ratios": [1.0]}
SMALL, WIDE, TALL, LARGE = [18, 8, 22, 12], [16, 9, 24, 11], [19, 6, 21, 14], [16, 6, 24, 14]
PRIORS = np.array([[0.0, 0, 2, 2], [1, 1, 5, 3]])
DECODING = {"PriorBox": PRIORS, "code_type": "decode_center_size"}
SIMILAR = ragged([2, 0, 1], rows=[[0.9, 0.8, 0.6], [0.85, 0.1, 0], [0, 0.3, 0.3]])
ROWS = ragged([2, 0, 1], rows=np.arange(1, 4).reshape(3, 1, 1))
MATCHES = np.array([[1, -1], [-1, -1], [-1, 0]], "int32")
MINED = {
    "ClsLoss": np.array([[0.1, 0.2, 0.9, 0.3], [0.5, 0.1, 0.2, 0.3]]),
    "MatchIndices": np.array([[0, -1, -1, -1], [-1, -1, -1, -1]], "int32"),
    "MatchDist": np.array([[0.9, 0.1, 0.6, 0.2], [0, 0, 0, 0]]),
}


def fractions(*boxes):
    return np.divide([[boxes]], [40, 20, 40, 20])


CASES = [
    Case(
        "prior_box",
        **CELL,
        **SIZES,
        expect={"Boxes": fractions(SMALL, WIDE, TALL, LARGE), "Variances": [[[VARIANCES] * 4]]},
    ),
    Case(
        "prior_box",
        **CELL,
        **SIZES,
        flip=False,
        min_max_aspect_ratios_order=True,
        expect=fractions(SMALL, LARGE, WIDE),
    ),
    Case("prior_box", **MAP, **SIZES, step_w=9.0, step_h=each(0.0, 7.0), clip=each(False, True)),
    Case("prior_box", **CELL, **SIZES | {"max_sizes": [3.0]}, raises="a larger size"),
    Case(
        "density_prior_box",
        **CELL,
        **DENSITIES,
        step_w=8.0,
        step_h=8.0,
        expect=fractions(
            [0, 0, 6, 6], [2, 0, 10, 6], [0, 2, 6, 10], [2, 2, 10, 10], [0, 0, 34, 20]
        ),
    ),
    Case("density_prior_box", **MAP, **DENSITIES, clip=False, flatten_to_2d=each(False, True)),
    Case(
        "box_coder",
        PriorBox=PRIORS,
        TargetBox=ragged([0, 1], rows=PRIORS[1:]),
        variance=[0.5, 0.5, 1, 1],
        expect=[[[4 / 2, 2 / 2, np.log(2), 0], [0, 0, 0, 0]]],
        lod=[[0, 1]],
    ),
    Case("box_coder", **DECODING, TargetBox=np.zeros((1, 2, 4)), expect=[PRIORS]),
    Case(
        "box_coder",
        **DECODING,
        PriorBoxVar=uniform(0.1, 1, 2, 4),
        TargetBox=randn(2, 2, 4),
        axis=each(0, 1),
        box_normalized=each(False, True),
    ),
    Case("box_coder", **DECODING, TargetBox=randn(2, 1, 4), raises="does not fit 2 prior"),
    Case(
        "box_clip",
        Input=ragged([1, 0, 1], rows=[[-1.0, 2, 50, 50]] * 2),
        ImInfo=np.array([[20.0, 30, 1], [9, 9, 1], [21, 30, 2]]),
        expect=[[0, 2, 29, 19], [0, 2, 14, 10]],
    ),
    Case("box_clip", Input=PRIORS, ImInfo=np.ones((1, 3)), raises="no LoD"),
    Case(
        "polygon_box_transform",
        Input=np.ones((1, 2, 2, 2)),
        expect=[[[[-1, 3], [-1, 3]], [[-1, -1], [3, 3]]]],
    ),
    Case("iou_similarity", X=PRIORS[:1], Y=PRIORS, expect=[[1, 1 / 11]]),
    Case("iou_similarity", X=PRIORS[:1], Y=PRIORS, box_normalized=False, expect=[[1, 4 / 20]]),
    Case("iou_similarity", X=ragged([0], width=4), Y=PRIORS, expect=np.zeros((0, 2)), lod=[[0]]),
    Case(
        "bipartite_match",
        DistMat=SIMILAR,
        expect={
            "ColToRowMatchIndices": [[0, 1, -1], [-1, -1, -1], [-1, 0, -1]],
            "ColToRowMatchDist": [[0.9, 0.1, 0], [0, 0, 0], [0, 0.3, 0]],
        },
    ),
    Case(
        "bipartite_match",
        DistMat=SIMILAR,
        match_type="per_prediction",
        expect=[[0, 1, 0], [-1, -1, -1], [-1, 0, -1]],
    ),
    Case(
        "target_assign",
        X=ROWS,
        MatchIndices=MATCHES,
        NegIndices=ragged([0, 1, 0], rows=[[1]]),
        mismatch_value=9,
        expect={
            "Out": [[[2], [9]], [[9], [9]], [[9], [3]]],
            "OutWeight": [[[1], [0]], [[0], [1]], [[0], [1]]],
        },
    ),
    Case("target_assign", X=ROWS, MatchIndices=MATCHES[::-1], raises="a row that its image"),
    Case("mine_hard_examples", **MINED, neg_pos_ratio=1.5, expect=[[3]], lod=[[1, 0]]),
    Case(
        "mine_hard_examples",
        **MINED,
        mining_type="hard_example",
        sample_size=2,
        expect={"NegIndices": [[2], [3], [0], [3]], "UpdatedMatchIndices": np.full((2, 4), -1)},
    ),
]
test_op = table_test(CASES)
quick = settings(max_examples=40, derandomize=True, deadline=None)


@quick
@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 3)))
def test_matching_in_rounds_is_matching_one_pair_at_a_time(similarity):
    want, left = np.full(similarity.shape[1], -1), similarity.T.copy()
    while left.any():
        column, row = np.unravel_index(left.argmax(), left.shape)
        want[column], left[column], left[:, row] = row, 0, 0
    assert greedy_matches(similarity, 0.5).tolist() == want.tolist()


@quick
@given(arrays(float, (2, 4), elements=st.floats(1, 9)), st.booleans())
def test_decoding_undoes_encoding(numbers, normalized):
    box, anchor = np.hstack([numbers[:, :2], numbers[:, :2] + numbers[:, 2:]])
    np.testing.assert_allclose(decode(encode(box, anchor, normalized), anchor, normalized), box)


def test_polygons_may_be_concave_and_wind_either_way():
    ell = np.array([[0.0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]])
    others = np.stack([ell[::-1], 2 - ell, ell + 1, ell + np.array([0, 5])]).reshape(4, 12)
    np.testing.assert_allclose(polygon_iou(ell.ravel(), others), [1, 2 / 4, 0, 0])
