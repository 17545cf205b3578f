"""Operators that draw. Literal numbers are what Fluid 1.8.5 gives for the same seed."""

import math
import multiprocessing
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from op_table import Case, each, integers, ragged, randn, table_test, uniform

from refluid import fluid
from refluid.ops import apply_all
from refluid.ops.random.generators import BLOCK, MINSTD_0, Lehmer, c_rand
from refluid.ops.random.samplers import AliasSampler, LogUniformSampler, Twister, alias_table


def uniforms(seed, count):
    """The seeded generator, one step at a time."""
    return np.array(
        [pow(48271, i + 1, 2**31 - 1) * seed % (2**31 - 1) - 1 for i in range(count)]
    ) / (2**31 - 2)


def normals(seed, count):
    pairs = (2 * uniforms(seed, 8 * count) - 1).reshape(-1, 2)
    inside = [(x, y, x * x + y * y) for x, y in pairs if x * x + y * y <= 1]
    return np.array(
        [v * math.sqrt(-2 * math.log(r) / r) for x, y, r in inside for v in (y, x)][:count]
    )


def truncated(seed, count):
    low, high = NormalDist().cdf(-2), NormalDist().cdf(2)
    return [NormalDist().inv_cdf(low + u * (high - low)) for u in uniforms(seed, count)]


def nce_cost(x, label, weight, bias, sample_weight):
    model = 1 / (1 + np.exp(-(x @ weight.T + bias.T)))
    is_data = model / (model + 2 / 5)
    cost = -np.log(np.take_along_axis(is_data, label, 1)).sum(1) - np.log(
        1 - is_data[:, [0, 3]]
    ).sum(1)
    return (cost * sample_weight)[:, None]


KEPT = uniforms(7, 12).reshape(4, 3) >= 0.25
DROPOUT = {"X": ragged([3, 1]), "dropout_prob": 0.25, "seed": 7, "fix_seed": True}
UPSCALE = {"dropout_implementation": "upscale_in_train"}
NCE = {"Input": randn(3, 2), "Label": integers(5, 3, 2), "Weight": randn(5, 2)}
NCE_SIZES = {"num_total_classes": 5, "num_neg_samples": 2, "seed": 1}
ODDS = np.array([0.1, 0.4, 0.2, 0.25, 0.05])
NOISE = dict(
    zip(("CustomDistProbs", "CustomDistAlias", "CustomDistAliasProbs"), (ODDS, *alias_table(ODDS)))
)
LIKE = {"Input": randn(2, 1), "shape": [-1], "seed": 3}
TREE = {
    "Travel": np.array([[1, 3], [2, 0]]),
    "Layer": np.arange(1, 5),
    "layer_offset_lod": [0, 2, 4],
}
SEED = np.array([5])

CASES = [
    Case("uniform_random", shape=[5], min=1, max=3, seed=7, expect=1 + 2 * uniforms(7, 5)),
    Case("uniform_random", shape=[2, 2], min=0, max=0, diag_num=2, diag_step=2, expect=np.eye(2)),
    Case("uniform_random", shape=[2], diag_num=2, diag_step=2, raises="do not fit in 2"),
    Case("uniform_random", shape=[2], dtype="int32", raises="must be a float"),
    Case("uniform_random_batch_size_like", **LIKE, expect=2 * uniforms(3, 2) - 1),
    Case(
        "gaussian_random",
        ShapeTensor=np.array([7]),
        mean=1,
        std=2,
        seed=90,
        expect=1 + 2 * normals(90, 7),
    ),
    Case("gaussian_random_batch_size_like", **LIKE, expect=normals(3, 2)),
    Case("truncated_gaussian_random", shape=[50], seed=3, expect=truncated(3, 50)),
    Case("randint", shape=[9], low=-3, high=7, seed=4, expect=np.floor(uniforms(4, 9) * 10) - 3),
    Case("randint", shape=[1], low=3, high=3, raises="less than high"),
    Case("randperm", n=8, seed=5, expect=[7, 1, 5, 2, 3, 6, 4, 0]),
    Case("randperm", n=0, raises="must be positive"),
    Case("seed", seed=9, expect=[9]),
    Case("sampling_id", X=np.full((9, 4), 0.25, "f"), seed=4, expect=np.floor(uniforms(4, 9) * 4)),
    Case("sampling_id", X=np.zeros((1, 3)), seed=4, expect=[2]),
    Case(
        "random_crop",
        X=np.arange(20).reshape(2, 10),
        Seed=SEED,
        shape=[2],
        expect=[[0, 1], [13, 14]],
    ),
    Case(
        "random_crop",
        X=randn(2, 3),
        Seed=SEED,
        shape=each([4], [1, 1, 1], []),
        raises="does not fit",
    ),
    Case("shuffle_batch", X=np.arange(5.0)[:, None], Seed=SEED, expect=[[2], [0], [4], [3], [1]]),
    Case("dropout", **DROPOUT, expect=lambda x: x * KEPT, lod=[[3, 1]]),
    Case("dropout", **DROPOUT, **UPSCALE, expect=lambda x: x * KEPT / 0.75),
    Case("dropout", **DROPOUT, is_test=True, expect=lambda x: x * 0.75),
    Case("dropout", **DROPOUT, **UPSCALE, is_test=True, expect=lambda x: x),
    Case(
        "dropout",
        X=randn(4, 3),
        Seed=np.array([7]),
        dropout_prob=0.25,
        expect=lambda x, _: x * KEPT,
    ),
    Case("dropout", X=randn(3), dropout_prob=1.0, **UPSCALE, expect=[0, 0, 0]),
    Case("dropout", X=randn(3), dropout_prob=0.0, expect=lambda x: x),
    Case("dropout", X=randn(3), dropout_prob=1.5, raises=r"not in \[0, 1\]"),
    Case("dropout", X=randn(3), dropout_implementation="up", raises="is 'up'"),
    Case("apply_mask", X=randn(2), Mask=np.uint8([0, 1]), factor=2, expect=lambda x, m: 2 * x * m),
    Case(
        "nce",
        **NCE,
        Bias=randn(5, 1),
        SampleWeight=uniform(1, 2, 3),
        **NCE_SIZES,
        custom_neg_classes=[0, 3],
        expect=nce_cost,
    ),
    Case("nce", **NCE, **NOISE, **NCE_SIZES, sampler=each(1, 2), is_sparse=True),
    Case("nce", **NCE | {"Label": np.full((3, 1), 5)}, **NCE_SIZES, raises="Label holds 5"),
    Case("nce", **NCE, **NCE_SIZES, sampler=2, raises="three CustomDist inputs"),
    Case(
        "sample_logits",
        Logits=randn(2, 9),
        Labels=integers(9, 2, 2),
        num_samples=4,
        seed=3,
        remove_accidental_hits=False,
        expect={"SampledLabels": [[0, 1], [0, 1]]},
    ),
    Case(
        "sample_logits",
        Logits=randn(1, 4),
        Labels=np.array([[2]]),
        CustomizedSamples=np.array([[2, 0, 0]]),
        CustomizedProbabilities=np.full((1, 3), 0.5),
        use_customized_samples=True,
        num_samples=2,
        expect=lambda x, *_: x[:, [2, 0, 0]] + np.log(2),
    ),
    Case(
        "sample_logits",
        Logits=randn(1, 3),
        Labels=integers(3, 1, 1),
        num_samples=4,
        raises="from 3 classes",
    ),
    Case(
        "tdm_sampler",
        X=np.array([[1], [0]]),
        **TREE,
        neg_samples_num_list=[1, 1],
        expect={
            "Out": [[2, 1, 0, 0], [1, 2, 3, 4]],
            "Labels": [[1, 0, 0, 0], [1, 0, 1, 0]],
            "Mask": [[1, 1, 0, 0], [1, 1, 1, 1]],
        },
    ),
    Case(
        "tdm_sampler", X=np.array([0]), **TREE, neg_samples_num_list=[2, 1], raises="cannot give 2"
    ),
]
test_op = table_test(CASES)


def draw(op_type, **arguments):
    with fluid.dygraph.guard():
        given = {
            k: fluid.dygraph.to_variable(v) if k[0].isupper() else v for k, v in arguments.items()
        }
        return {k: v.numpy() for k, v in apply_all(op_type, **given).items() if v.tensor}


UNSEEDED = [
    ("uniform_random", {"shape": [20000], "min": 0.0}, 0.5, 12**-0.5),
    ("gaussian_random", {"shape": [20000], "mean": 1.0}, 1.0, 1.0),
    ("truncated_gaussian_random", {"shape": [20000], "dtype": "float64"}, 0.0, 0.88),
    ("randint", {"shape": [20000], "low": 0, "high": 2}, 0.5, 0.5),
    ("randperm", {"n": 21}, 10.0, 6.055),
    ("dropout", {"X": np.ones(20001), "dropout_prob": 0.2}, 0.8, 0.4),
]


@pytest.mark.parametrize(("op_type", "arguments", "mean", "deviation"), UNSEEDED)
def test_without_a_seed_runs_differ_and_have_the_right_moments(op_type, arguments, mean, deviation):
    first, second = (draw(op_type, **arguments)["Out"] for _ in range(2))
    assert (first != second).any()
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.06)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_forked_children_draw_different_numbers():
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    draw("uniform_random", shape=[4])
    for _ in range(2):
        child = context.Process(target=lambda: queue.put(draw("uniform_random", shape=[4])["Out"]))
        child.start()
        child.join()
        assert child.exitcode == 0
    assert (queue.get() != queue.get()).any()


def test_a_sample_that_is_also_the_label_is_excluded():
    out = draw("sample_logits", Logits=np.zeros((1, 3)), Labels=np.array([[1]]), num_samples=3)
    assert sorted(out["Samples"][0, 1:]) == [0, 1, 2]
    assert ((out["SampledLogits"] < -1e19) == (out["Samples"] == 1) * [0, 1, 1, 1]).all()


def test_generators_give_the_values_that_their_standards_list():
    assert Lehmer(1).raw(10000)[-1] == 399268537
    assert Lehmer(1, MINSTD_0).raw(10000)[-1] == 1043618065
    assert Twister(5489).raw(10000)[-1] == 9981545732273789042
    assert c_rand(1, 2).tolist() == [1804289383, 846930886]


@given(st.integers(1, 2**31), st.integers(0, 3 * BLOCK), st.sampled_from([Lehmer, Twister]))
def test_a_sequence_does_not_depend_on_how_it_is_cut(seed, cut, kind):
    source = kind(seed)
    parts = np.concatenate([source.raw(cut), source.raw(9)])
    assert (parts == kind(seed).raw(cut + 9)).all()


@given(st.integers(1, 2**31), st.lists(st.sampled_from([2, 9, 1_100_000_000]), max_size=30))
def test_bounded_integers_skip_void_states_in_order(seed, bounds):
    states = iter(Lehmer(seed).raw(1000).tolist())
    expected = []
    for bound in bounds:
        while (value := (next(states) - 1) // ((2**31 - 3) // bound)) >= bound:
            pass
        expected.append(value)
    assert Lehmer(seed).below(np.array(bounds, np.int64)).tolist() == expected


@pytest.mark.parametrize(
    "sampler", [AliasSampler(ODDS, *alias_table(ODDS), 1), LogUniformSampler(999, 1)]
)
def test_samplers_draw_as_often_as_they_say(sampler):
    shares = np.bincount(sampler.sample(40000))[:5] / 40000
    np.testing.assert_allclose(shares, sampler.probability(np.arange(5)), atol=0.01)
