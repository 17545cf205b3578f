"""Arguments that few programs give, and outputs that few read."""

import numpy as np
from op_table import Case, each, randn, table_test, uniform

from refluid import fluid
from refluid.fluid import core
from refluid.ops import apply_all, lookup

IMAGE, SCORES = randn(1, 2, 3, 4), uniform(0.1, 1, 2, 3)
TRANSITION = uniform(-1, 1, 5, 3)


def in_runs_of_two(x, scale, axis=1):
    runs = np.split(x, [2, 4], axis)
    means, variances = (
        [f(run, (1, 2, 3), keepdims=True) for run in runs] for f in (np.mean, np.var)
    )
    parts = [(run - m) / np.sqrt(v + 1e-5) for run, m, v in zip(runs, means, variances)]
    return {"Y": np.concatenate(parts, axis) * (scale[:, None, None] if axis == 1 else scale)}


CASES = [
    Case(
        "group_norm", X=randn(2, 5, 2, 2), Scale=randn(5), groups=each(3, 4), expect=in_runs_of_two
    ),
    Case(
        "group_norm",
        X=randn(2, 3, 2, 5),
        Scale=randn(5),
        groups=3,
        data_layout="NHWC",
        expect=lambda x, scale: in_runs_of_two(x, scale, 3),
    ),
    *(
        Case(
            "pad2d",
            X=IMAGE,
            paddings=[-1, 0, 2, -1],
            mode=mode,
            expect=np.pad(IMAGE, [(0, 0)] * 3 + [(2, 0)], mode)[..., 1:, :-1],
        )
        for mode in ("constant", "reflect", "edge")
    ),
    Case("pad2d", X=IMAGE, paddings=[-2, -1, 0, 0], raises="leave nothing"),
    Case("slice", Input=IMAGE, axes=[3, 3], starts=[0, 1], ends=[3, 4], raises="an axis twice"),
]
test_op = table_test(CASES)


def outputs(op_type, **arguments):
    with fluid.dygraph.guard():
        given = {
            k: core.VarBase(v) if k in lookup(op_type).inputs else v for k, v in arguments.items()
        }
        return {slot: value.numpy() for slot, value in apply_all(op_type, **given).items()}


def test_the_losses_auxiliary_outputs():
    found = outputs("cross_entropy2", X=SCORES, Label=np.array([2, 0]), ignore_index=0)
    np.testing.assert_allclose(found["MatchX"], [[SCORES[0, 2]], [0]])
    found = outputs("nll_loss", X=SCORES, Label=np.array([2, 0]), reduction="none")
    assert found["Total_weight"].tolist() == [0]


def test_a_crf_s_exponentials_are_shifted_only_where_they_might_overflow():
    batch = {"Emission": np.zeros((1, 2, 3)), "Label": np.array([[1, 0]]), "Length": np.array([1])}
    found = outputs("linear_chain_crf", Transition=TRANSITION, **batch)
    np.testing.assert_allclose(found["TransitionExps"], np.exp(TRANSITION))
    assert found["EmissionExps"].tolist() == [[[1] * 3] * 2]
    shifted = outputs("linear_chain_crf", Transition=TRANSITION + 1000, **batch)
    np.testing.assert_allclose(shifted["LogLikelihood"], found["LogLikelihood"])


def test_col_holds_what_each_tap_of_the_window_sees():
    x, row = (
        fluid.create_lod_tensor(np.c_[v], [[len(v)]], fluid.CPUPlace()) for v in ([1.0, 2.0], [0])
    )
    found = outputs("var_conv_2d", X=x, ROW=row, COLUMN=x, W=np.ones((1, 3)), KernelW=3)
    assert found["Col"].ravel().tolist() == [0, 1, 1, 2, 2, 0]


def test_of_an_axis_that_is_sliced_twice_the_last_span_counts():
    found = outputs("slice", Input=IMAGE, axes=[3, 3], starts=[2, 1], ends=[4, 2])
    assert found["Out"].tolist() == IMAGE[..., 1:2].tolist()
