import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid import fluid
from refluid.fluid import evaluator, metrics


def test_precision_and_recall_gather_until_reset():
    both = metrics.CompositeMetric()
    both.add_metric(metrics.Precision())
    both.add_metric(metrics.Recall())
    both.update(np.array([[0.9], [0.8], [0.1]]), np.array([[1], [0], [1]]))
    both.update(np.array([0.2]), np.array([1]))
    assert both.eval() == [1 / 2, 1 / 3]
    both.reset()
    assert both.eval() == [0, 0]


def test_accuracy_and_averages_are_weighted():
    accuracy, average = metrics.Accuracy("top1"), fluid.average.WeightedAverage()
    for empty in accuracy, average:
        with pytest.raises(ValueError, match="yet"):
            empty.eval()
    for add in accuracy.update, average.add:
        add(np.array([1.0]), 3)
        add(0.0, 1)
        with pytest.raises(ValueError, match="NumPy array"):
            add([1.0], 1)
    assert accuracy.eval() == average.eval() == 0.75
    assert accuracy.get_config() == {"name": "top1", "states": {"value": 3, "weight": 4}}


def test_chunk_scores():
    chunks = metrics.ChunkEvaluator()
    assert chunks.eval() == (0, 0, 0)
    for _ in range(2):
        chunks.update(np.array([4]), np.array([2]), np.array([1]))
    np.testing.assert_allclose(chunks.eval(), [[1 / 4], [1 / 2], [1 / 3]])


def test_edit_distance():
    distance = metrics.EditDistance(None)
    distance.update(np.array([[0.0], [3.0], [1.0], [0.0]]), 4)
    assert distance.eval() == (1, 0.5)


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=1))
def test_auc_is_the_share_of_pairs_in_order(examples):
    scores, labels = map(np.array, zip(*examples))
    auc = metrics.Auc("auc", num_thresholds=8)
    auc.update(np.float32([[0.5, 0.5]]), np.array([1]))
    auc.reset()
    auc.update(np.stack([1 - scores / 8, scores / 8], 1), labels[:, None])
    pairs = (np.sign(scores[labels][:, None] - scores[~labels]) + 1) / 2
    assert auc.eval() == pytest.approx(pairs.mean() if pairs.size else 0)


def test_evaluators_gather_inside_the_program():
    guess, truth = (fluid.data(name, [None, 1], "int64", 1) for name in ("guess", "truth"))
    chunks, distance = (
        evaluator.ChunkEvaluator(guess, truth, "IOB", 1),
        evaluator.EditDistance(guess, truth),
    )
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())

    def run(*tags):
        tensors = (fluid.create_lod_tensor(np.c_[each], [[4]], fluid.CPUPlace()) for each in tags)
        executor.run(feed=dict(zip(["guess", "truth"], tensors)))

    run([0, 2, 0, 2], [0, 2, 2, 2])
    run([0, 1, 2, 2], [0, 1, 2, 2])
    np.testing.assert_allclose(chunks.eval(executor), [[2 / 3], [1], [0.8]])
    np.testing.assert_allclose(distance.eval(executor), [[1 / 8], [1 / 2]])
    chunks.reset(executor)
    np.testing.assert_array_equal(chunks.eval(executor), [[0]] * 3)
