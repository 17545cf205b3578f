import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_models import Tagger

import refluid
from refluid import fluid
from refluid.fluid import layers
from refluid.ir import EnforceNotMet

WORDS = [[3, 1], [4, 1, 5]]


def saved(folder, inputs, *outputs):
    fluid.io.save_inference_model(folder, [v.name for v in inputs], [*outputs], fluid.Executor())
    return refluid.load(folder)


@pytest.mark.parametrize(
    ("program", "params", "path"),
    [
        (None, None, "m"),
        (None, None, "."),
        (None, "__params__", "m/__model__"),
        ("model", "params", "m"),
        ("my_model", "my_params", "m/my_model"),
        *[("a.v2.pdmodel", "a.v2.pdiparams", p) for p in ("m", "m/a.v2", "m/a.v2.pdiparams")],
    ],
)
def test_the_usual_names_are_found(tmp_path, program, params, path):
    tagger = Tagger()
    tagger.export(tmp_path / "m", model_filename=program, params_filename=params)
    first, second = refluid.load(tmp_path / path)(words=WORDS)
    assert len(first) == 2
    np.testing.assert_allclose(np.vstack([first, second]), tagger.run(), atol=1e-6)


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ([], "nowhere", "no model at"),
        (["a.pdparams"], ".", "Parameters alone"),
        (["a.pdmodel", "b.pdmodel"], ".", "2 models"),
        (["a.json", "a.pdiparams"], ".", "not laid out as Paddle 3's"),
    ],
)
def test_what_is_no_model_is_explained(tmp_path, files, path, message):
    for name in files:
        (tmp_path / name).write_text('{"base_code": {}}')
    with pytest.raises(EnforceNotMet, match=message):
        refluid.load(tmp_path / path)


def test_missing_parameters_and_training_programs_are_explained(tmp_path):
    tagger = Tagger()
    tagger.export(tmp_path, model_filename="a.pdmodel", params_filename="other")
    fluid.save(tagger.main, tmp_path / "b")
    for prefix, message in ("a", r"no file .*a\.pdiparams"), ("b", "not an inference model"):
        with pytest.raises(EnforceNotMet, match=message):
            refluid.load(tmp_path / prefix)


def test_sequences_come_back_as_they_went_in(tmp_path):
    x = fluid.data("x", [None, 1], "int64", lod_level=2)
    model = saved(tmp_path, [x], x + x)
    assert "'x': int64[?, 1] in sequences of sequences" in repr(model)

    @given(st.lists(st.lists(st.lists(st.integers(-9, 9), max_size=3), max_size=3), max_size=3))
    def check(batch):
        assert [[(rows.ravel() // 2).tolist() for rows in group] for group in model(batch)] == batch

    check()


def test_several_outputs_are_a_dict_and_inputs_are_converted(tmp_path):
    x, y = fluid.data("x", [None, 2]), fluid.data("self", [None, 2])
    model = saved(tmp_path, [x, y], x + y, layers.dropout(x, 0.5))
    results = model([[2, 4]], self=np.ones((1, 2)))
    assert list(results) == list(model.outputs)
    assert [result.tolist() for result in results.values()] == [[[3, 5]], [[1, 2]]]


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"word": WORDS}, TypeError, r"takes the inputs \['words'\]"),
        ({"words": [3, 1]}, TypeError, "3 is not a list"),
        ({"words": "text"}, TypeError, "not a list"),
        ({"words": [[0.5]]}, TypeError, "float64"),
        ({"words": [[[1, 2]]]}, ValueError, r"'words' takes int64\[\?, 1\].*\[1, 2\]"),
        ({"words": [[2**63]]}, ValueError, "too large"),
        ({"words": [[50]]}, EnforceNotMet, "50"),
    ],
)
def test_bad_inputs(tmp_path, inputs, error, message):
    Tagger().export(tmp_path)
    with pytest.raises(error, match=message):
        refluid.load(tmp_path)(**inputs)


def test_threads_share_a_model_and_it_can_be_pickled(tmp_path):
    Tagger().export(tmp_path)
    model, batches = refluid.load(tmp_path), [[list(range(n % 30 + 1))] for n in range(90)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(model, batches))
    copy = pickle.loads(pickle.dumps(model))
    assert all(np.array_equal(copy(batch), result) for batch, result in zip(batches, results))


def test_the_error_for_a_compiled_operator_points_to_python():
    with pytest.raises(NotImplementedError, match=r"refluid\.Op"):
        fluid.load_op_library("relu2.so")
