"""Runs on specs that have come before call a specialised function, which must not be noticeable."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from saved_models import Tagger, predictor_for

import refluid
from refluid import fluid
from refluid.backends.cpu import pool
from refluid.fluid import layers
from refluid.ir import EnforceNotMet
from refluid.runtime.specializer import Specializer
from refluid.runtime.step import Step


@pytest.fixture
def interpreted(monkeypatch):
    """The operators that the interpreter ran."""
    seen, bind = [], Step.bind
    monkeypatch.setattr(Step, "bind", lambda step, given: seen.append(step.op) or bind(step, given))
    return seen


def test_training_gives_the_same_when_it_is_specialized(monkeypatch, interpreted):
    fluid.default_startup_program().random_seed = 1
    x = fluid.data("x", [None, 3])
    loss = layers.mean(layers.square(layers.fc(layers.batch_norm(layers.fc(x, 5, act="relu")), 1)))
    fluid.optimizer.Momentum(0.05, 0.9).minimize(loss)
    batches = [np.random.default_rng(i).random((4 + i % 2, 3), "float32") for i in range(10)]

    def train():
        executor, scope = fluid.Executor(), fluid.Scope()
        executor.run(fluid.default_startup_program(), scope=scope)
        for batch in batches:
            interpreted.clear()
            yield executor.run(feed={"x": batch}, fetch_list=[loss], scope=scope)[0].item()

    specialized = list(train())
    assert not interpreted
    monkeypatch.setenv("REFLUID_OPTIMIZE", "0")
    assert specialized == pytest.approx(list(train()), rel=1e-3)


def test_a_shape_that_depends_on_the_data_is_still_followed():
    x = fluid.data("x", [4])
    chosen = layers.gather(x, layers.where(x * 2 > 1)) * 3
    for count in (1, 1, 1, 3, 0, 2):
        feed = {"x": (np.arange(4) < count).astype("float32")}
        assert fluid.Executor().run(feed=feed, fetch_list=[chosen])[0].tolist() == [3] * count


def test_an_error_in_a_specialized_function_names_its_operator():
    out = layers.embedding(fluid.data("ids", [None, 1], "int64"), [5, 2])
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    for _ in range(4):
        executor.run(feed={"ids": np.array([[4]])}, fetch_list=[out])
    with pytest.raises(EnforceNotMet, match=r"(?s)lookup_table.*'ids'.*built at"):
        executor.run(feed={"ids": np.array([[5]])}, fetch_list=[out])


@pytest.fixture
def written(monkeypatch):
    """One entry for each specialised function that is made."""
    made, finish = [], Specializer.finish
    monkeypatch.setattr(Specializer, "finish", lambda *given: made.append(1) or finish(*given))
    return made


def tag(predictor, ids):
    source = predictor.get_input_tensor("words")
    source.copy_from_cpu(np.array(ids)[:, None])
    source.set_lod([[0, len(ids)]])
    predictor.zero_copy_run()
    result = predictor.get_output_tensor(predictor.get_output_names()[0])
    assert result.lod() == [[0, len(ids)]]
    return result.copy_to_cpu()


@pytest.fixture
def folder(tmp_path):
    Tagger().export(str(tmp_path))
    return str(tmp_path)


def test_specialized_functions_give_what_a_first_run_does(folder, written):
    rng, busy = np.random.default_rng(0), predictor_for(folder)
    requests = [rng.integers(50, size=2 + i % 3) for i in range(24)]
    expected = [tag(predictor_for(folder), ids) for ids in requests]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda ids: tag(busy, ids), requests * 4))
    assert written
    assert all(map(np.array_equal, answers, expected * 4))
    assert np.array_equal(tag(pickle.loads(pickle.dumps(busy)), requests[0]), expected[0])


def test_a_specialized_function_sees_a_changed_parameter(folder, written):
    predictor = predictor_for(folder)
    before = [tag(predictor, [1, 2, 3]) for _ in range(4)][-1]
    weight = predictor.scope().find_var("output").get_tensor()
    weight.set(np.array(weight) * 2)
    for _ in range(4):
        np.testing.assert_allclose(tag(predictor, [1, 2, 3]), before * 2, rtol=1e-5)
    assert len(written) == 1


def test_a_specialized_function_reports_a_bad_id_and_leaves_no_stale_answer(folder, written):
    predictor = predictor_for(folder)
    for _ in range(4):
        tag(predictor, [1, 2])
    with pytest.raises(EnforceNotMet, match="50"):
        tag(predictor, [1, 50])
    with pytest.raises(EnforceNotMet, match="is empty"):
        predictor.get_output_tensor(predictor.get_output_names()[0]).copy_to_cpu()
    assert written


def test_a_specialized_function_warns_of_no_overflow_and_hands_out_fresh_arrays(tmp_path, written):
    out = layers.exp(fluid.data("x", [None, 2]))
    fluid.io.save_inference_model(str(tmp_path), ["x"], [out], fluid.Executor())
    model = refluid.load(tmp_path)
    with warnings.catch_warnings(action="error"):
        answers = [model([[1000.0, float(i)]]) for i in range(5)]
    assert written
    np.testing.assert_allclose(answers, [[[np.inf, np.exp(i)]] for i in range(5)], rtol=1e-6)


@pytest.mark.parametrize("width", [64, 50])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_sentence_has_the_same_bits_on_every_path(cell, width, tmp_path, written, monkeypatch):
    def recurrence(x, reverse):
        if cell == "gru":
            return layers.dynamic_gru(layers.fc(x, 3 * width), width, is_reverse=reverse)
        return layers.dynamic_lstm(layers.fc(x, 4 * width), 4 * width, is_reverse=reverse)[0]

    x = layers.embedding(fluid.data("words", [None, 1], "int64", 1), [50, 32])
    for _ in range(2):
        x = layers.concat([recurrence(x, False), recurrence(x, True)], 1)
    scores = layers.fc(x, 21, act="tanh")
    layers.create_parameter([23, 21], "float32", name="crf")
    outputs = [scores, layers.crf_decoding(scores, fluid.ParamAttr("crf"))]
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(tmp_path), ["words"], outputs, executor)
    sentences = np.random.default_rng(0).integers(50, size=(5, 1, 120))

    def answers(models):
        return [model(ids) for model, ids in zip(models, sentences)]

    monkeypatch.setattr(pool, "_configured", lambda: 1)
    expected = answers([refluid.load(tmp_path) for _ in sentences])
    for threads in 1, 2:
        monkeypatch.setattr(pool, "_configured", lambda count=threads: count)
        np.testing.assert_equal(answers([refluid.load(tmp_path)] * 5), expected)
    assert len(written) == 2
