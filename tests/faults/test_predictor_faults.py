"""Bad inputs, threads and pickling, through both of the predictor's interfaces."""

import gc
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from saved_models import IDS, Tagger, predict, predict_zero_copy, predictor_for

from refluid import fluid
from refluid.fluid.core import EnforceNotMet

pytestmark = pytest.mark.parametrize("run", [predict, predict_zero_copy])


@pytest.fixture
def predictor(tmp_path):
    Tagger().export(tmp_path)
    return predictor_for(tmp_path)


@pytest.mark.parametrize(
    "ids, lod, message",
    [
        (IDS, [[0, 2, 900]], "'words'.*covers 900 rows, but there are 5"),
        (IDS, [[0, 2, 3]], "'words'.*covers 3 rows, but there are 5"),
        (IDS, [[0, 4, 2, 5]], "'words'.*never fall"),
        (IDS, [0, 5], "'words'.*list of lists"),
        (IDS.astype("float32"), [[0, 5]], "'words' holds float32, but is declared as int64"),
        (IDS + 49, [[0, 5]], "(?s)50.*'words'"),
    ],
)
def test_a_bad_input_is_named(run, predictor, ids, lod, message):
    with pytest.raises(EnforceNotMet, match=message):
        run(predictor, ids, lod)


def test_no_rows_in_give_no_rows_out(run, predictor):
    assert run(predictor, IDS[:0], [[0, 0]]).shape == (0, 4)


def test_any_memory_layout(run, tmp_path):
    fluid.io.save_inference_model(tmp_path, "words", fluid.data("words", [None, 3]) * 2, None)
    rows = np.arange(12, dtype="float32").reshape(4, 3)
    for array in (np.asfortranarray(rows), rows[::-2], rows.astype(">f4")):
        np.testing.assert_array_equal(run(predictor_for(tmp_path), array, []), array * 2)


def test_threads_share_a_predictor(run, predictor):
    def answer(length):
        return run(predictor, np.arange(length).reshape(-1, 1), [[0, length]])

    lengths = list(range(1, 41)) * 10
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(answer, lengths)), list(map(answer, lengths)))


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_predictor_that_has_run_can_be_pickled(run, predictor, protocol):
    expected = run(predictor)
    np.testing.assert_array_equal(run(pickle.loads(pickle.dumps(predictor, protocol))), expected)


def test_a_predictor_can_be_sent_to_a_spawned_process(run, predictor):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(run, [predictor]), run(predictor))


def test_memory_is_flat_over_changing_lengths(run, predictor):
    def held_after(lengths):
        for length in lengths:
            run(predictor, np.zeros((length, 1), "int64"), [[0, length]])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(1, 9))
    tracemalloc.start()
    try:
        assert held_after([*range(1, 9)] * 40) < 50_000
    finally:
        tracemalloc.stop()
