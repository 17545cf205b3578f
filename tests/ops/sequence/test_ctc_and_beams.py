"""CTC against a sum over every path, and beam search against worked examples."""

import itertools
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from op_table import Case, ragged, randn, table_test

from refluid import fluid
from refluid.fluid import layers
from refluid.ops import apply

ALSO_COVERS = ["beam_search_decode"]
STEPS, LABELS = [4, 0, 3, 2, 2], [[1, 1], [], [2, 1], [], [2, 2]]  # the last cannot be spelt


def ids(*sentences):
    rows = np.array([word for sentence in sentences for word in sentence], "int64")
    return ragged([len(sentence) for sentence in sentences], rows=rows[:, None])


def tensor(value):
    return fluid.create_lod_tensor(value.rows, value.lengths, fluid.CPUPlace())


def ctc_loss(logits, label):
    odds = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    total = sum(
        odds[range(len(path)), list(path)].prod() if path else 1.0
        for path in itertools.product(range(3), repeat=len(logits))
        if [letter for letter, _ in itertools.groupby(path) if letter] == label
    )
    return [-np.log(total) if total else 0]


BEAMS = {
    "pre_ids": np.array([[5], [0], [0], [6], [7]]),
    "pre_scores": np.array([[-1.0], [-1.5], [-1.0], [-2.0], [-3.0]]),
    "beam_size": 2,
    "end_id": 0,
    "level": 0,
}
SCORES = [[-3, -1.2, -2], [0, 0, 0], [0, 0, 0], [-2.5, -9, -2.2], [-3.1, -4, -5]]
CHOSEN = {
    "selected_scores": [[-1.2], [-1.5], [-2.2], [-2.5]],
    "selected_ids": [[1], [0], [2], [0]],
    "parent_idx": [0, 1, 3, 3],
}
PREFIXES = [2, 1, 2], [1] * 5

CASES = [
    Case(
        "warpctc",
        Logits=ragged(STEPS),
        Label=ids(*LABELS),
        expect=lambda x, _: list(map(ctc_loss, np.split(x, np.cumsum(STEPS)[:-1]), LABELS)),
    ),
    Case(
        "warpctc",
        Logits=randn(4, 5, 3),
        Label=np.array([[*label, 0, 0][:2] for label in LABELS]),
        LogitsLength=np.array(STEPS),
        LabelLength=np.array([len(label) for label in LABELS]),
        expect=lambda x, *_: [ctc_loss(x[:n, i], LABELS[i]) for i, n in enumerate(STEPS)],
    ),
    Case("warpctc", Logits=ragged([2]), Label=ids([3]), raises="0 to 2"),
    Case("warpctc", Logits=ragged([2]), Label=ids([1]), blank=3, raises="3 classes"),
    Case("warpctc", Logits=ragged([2]), Label=ids([1], [1]), raises="1 sequences have 2 labels"),
    Case(
        "ctc_align",
        Input=ids([1, 1, 0, 1], [], [1, 2, 2]),
        expect=[[1], [1], [1], [2]],
        lod=[[2, 0, 2]],
    ),
    Case("ctc_align", Input=ids([1, 1, 2]), blank=2, merge_repeated=False, expect=[[1], [1]]),
    Case(
        "ctc_align",
        Input=np.array([[1, 1, 2], [0, 3, 4]]),
        InputLength=np.array([[3], [2]]),
        padding_value=9,
        expect={"Output": [[1, 2, 9], [3, 9, 9]], "OutputLength": [[2], [1]]},
    ),
    Case(
        "edit_distance",
        Hyps=ids([1, 2, 3], []),
        Refs=ids([2, 3, 4, 5], [1]),
        normalized=True,
        expect={"Out": [[0.75], [1]], "SequenceNum": [2]},
    ),
    Case(
        "edit_distance",
        Hyps=np.array([[1, 2, 3]]),
        Refs=np.array([[1, 3]]),
        HypsLength=np.array([2]),
        RefsLength=np.array([1]),
        expect=[[1]],
    ),
    Case("edit_distance", Hyps=ids([1]), Refs=ids([]), normalized=True, raises="is empty"),
    Case(
        "beam_search",
        **BEAMS,
        scores=ragged(*PREFIXES, rows=SCORES),
        expect=CHOSEN,
        lod=[[2, 1, 2], [1, 1, 0, 2, 0]],
    ),
    Case(
        "beam_search",
        **BEAMS,
        scores=ragged(*PREFIXES, rows=np.exp(SCORES - BEAMS["pre_scores"])),
        ids=np.tile([7, 8, 9], (5, 1)),
        is_accumulated=False,
        expect=CHOSEN | {"selected_ids": [[8], [0], [9], [7]]},
    ),
    Case("beam_search", **BEAMS, scores=np.array(SCORES), raises="0 LoD levels"),
    Case(
        "gather_tree",
        Ids=np.array([[[2, 3]], [[4, 5]], [[6, 7]]]),
        Parents=np.array([[[0, 0]], [[1, 0]], [[1, 0]]]),
        expect=[[[2, 3]], [[5, 4]], [[6, 7]]],
    ),
    Case(
        "gather_tree", Ids=np.ones((2, 1, 1), int), Parents=np.ones((2, 1, 1), int), raises="0 to 0"
    ),
]
test_op = table_test(CASES)
words = st.lists(st.integers(0, 2), max_size=6)


@given(st.lists(st.tuples(words, words), min_size=1, max_size=4))
def test_edit_distance_follows_its_definition(pairs):
    @cache
    def distance(a, b):
        if not a or not b:
            return len(a + b)
        changed = distance(a[1:], b[1:]) + (a[0] != b[0])
        return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, changed)

    with fluid.dygraph.guard():
        hyps, refs = (fluid.dygraph.to_variable(tensor(ids(*side))) for side in zip(*pairs))
        got = apply("edit_distance", Hyps=hyps, Refs=refs)[0].numpy()
    assert got.tolist() == [[distance(tuple(a), tuple(b))] for a, b in pairs]


def test_norm_by_times_divides_only_the_gradient():
    logits = fluid.data("logits", [None, 3], "float64", lod_level=1)
    logits.stop_gradient = False
    label = fluid.data("label", [None, 1], "int64", lod_level=1)
    losses = [layers.warpctc(logits, label, norm_by_times=norm) for norm in (False, True)]
    gradients = [fluid.gradients(loss, logits)[0] for loss in losses]
    feed = {"logits": tensor(ragged([4])), "label": tensor(ids([1, 2]))}
    got = fluid.Executor().run(feed=feed, fetch_list=losses + gradients, return_numpy=False)
    np.testing.assert_allclose(got[0], got[1])
    np.testing.assert_allclose(got[2], 4 * np.array(got[3]))


def test_a_batch_of_blanks_decodes_to_minus_one_and_can_still_be_scored():
    scores = fluid.data("scores", [None, 2], lod_level=1)
    label = fluid.data("label", [None, 1], "int64", lod_level=1)
    decoded = layers.ctc_greedy_decoder(scores, blank=0)
    distance, _ = layers.edit_distance(decoded, label, normalized=False, ignored_tokens=[7])
    blanks = ragged([2, 1], rows=np.float32([[1, 0]] * 3))
    feed = {"scores": tensor(blanks), "label": tensor(ids([1, 7, 1], [1]))}
    got = fluid.Executor().run(feed=feed, fetch_list=[decoded, distance], return_numpy=False)
    assert [np.array(each).tolist() for each in got] == [[[-1]], [[2], [1]]]
    assert got[0].recursive_sequence_lengths() == [[0, 0]]


def decode(*steps):
    arrays, feed = [layers.create_array(dtype) for dtype in ("int64", "float32")], {}
    for i, (lod, *columns) in enumerate(steps):
        for array, column, dtype in zip(arrays, columns, ("int64", "float32")):
            name = f"{dtype}_{i}"
            feed[name] = tensor(ragged(*lod, rows=np.array(column, dtype)[:, None]))
            step = fluid.data(name, [None, 1], dtype, lod_level=2)
            layers.array_write(step, layers.fill_constant([1], "int64", i), array)
    fetches = layers.beam_search_decode(*arrays, beam_size=2, end_id=1)
    return fluid.Executor().run(feed=feed, fetch_list=list(fetches), return_numpy=False)


START = [[1, 1], [1, 1]], [0, 0], [0, 0]


def test_sentences_are_read_back_best_first_with_one_end_token():
    words, scores = decode(
        START,
        ([[1, 1], [2, 2]], [2, 1, 1, 1], [-1, -2, -4, -3]),
        ([[2, 2], [1, 1, 0, 0]], [3, 1], [-5, -2]),
    )
    assert words.recursive_sequence_lengths() == [[2, 2], [2, 3, 2, 2]]
    assert np.array(words).tolist() == [0, 1, 0, 2, 3, 0, 1, 0, 1]
    assert np.array(scores).tolist() == [0, -2, 0, -1, -5, 0, -3, 0, -4]


def test_steps_that_do_not_follow_each_other_are_refused():
    with pytest.raises(fluid.core.EnforceNotMet, match="not the candidates of step 0"):
        decode(START, ([[2, 1], [1, 1, 1]], [2, 3, 4], [0, 0, 0]))
