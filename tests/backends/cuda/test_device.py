"""Training, serving and places on the GPU."""

import pickle
import subprocess
import sys

import fake_cupy
import numpy as np
import pytest
from fake_cupy import counts

from refluid import fluid
from refluid.backends.cuda.array import DeviceArray, on_device
from refluid.fluid import layers
from refluid.ops import Op, apply
from refluid.runtime.explanation import explain_plan
from refluid.runtime.plan import plan_for


def tagger(words):
    embedded = fluid.embedding(words, [50, 64], is_sparse=True)
    hidden = layers.dynamic_gru(layers.fc(embedded, 48), 16)
    hidden, _ = layers.dynamic_lstm(layers.fc(hidden, 32, act="tanh"), 32, is_reverse=True)
    rnn = layers.DynamicRNN()
    with rnn.block():
        step, state = rnn.step_input(hidden), rnn.memory(shape=[4])
        following = layers.fc([step, state], 4, act="tanh")
        rnn.update_memory(state, following)
        rnn.output(following)
    return layers.fc(layers.sequence_pool(rnn(), "max"), 3)


WORDS = np.random.default_rng(0).integers(0, 50, 9)
FEED = {"words": fluid.create_lod_tensor(WORDS, [[3, 2, 4]], fluid.CPUPlace())}


def test_static_training_matches_the_cpu_and_leaves_parameters_on_the_device(gpu, tmp_path):
    fluid.default_startup_program().random_seed = 1
    scores = tagger(fluid.data("words", [None], "int64", lod_level=1))
    testing = fluid.default_main_program().clone(for_test=True)
    loss = layers.mean(layers.square(scores - 1))
    fluid.optimizer.Adam(0.01).minimize(loss)

    losses = []
    for executor in map(fluid.Executor, (fluid.CPUPlace(), gpu)):
        executor.run(fluid.default_startup_program())
        losses.append([executor.run(feed=FEED, fetch_list=[loss]) for _ in range(4)])
    np.testing.assert_allclose(*losses, rtol=1e-4)

    counts.clear()
    executor.run(feed=FEED)
    assert counts["bytes"] < 4200  # ids and indices
    assert counts["forward"] == counts["backward"] == 2

    [expected] = executor.run(testing, FEED, [scores])
    np.testing.assert_allclose(fluid.Executor().run(testing, FEED, [scores])[0], expected, 1e-4)
    fluid.io.save_inference_model(str(tmp_path), ["words"], [scores], executor, testing)
    config = fluid.core.AnalysisConfig(str(tmp_path))
    config.enable_use_gpu(100)
    predictor = fluid.core.create_paddle_predictor(config)
    for _ in range(2):
        counts.clear()
        [served] = predictor.run([fluid.core.PaddleTensor(WORDS, "words", FEED["words"].lod())])
        np.testing.assert_allclose(served.as_ndarray(), expected, 1e-4)
        assert config.use_gpu() and counts["forward"]
        predictor = pickle.loads(pickle.dumps(predictor))


def test_imperative_training_matches_the_cpu_and_can_go_on_there(gpu):
    x, weights = np.random.default_rng(0).random((8, 4), np.float32), []
    for place in (fluid.CPUPlace(), gpu):
        with fluid.dygraph.guard(place):
            layer = fluid.dygraph.Linear(4, 4, act="tanh")
            layer.weight.set_value(np.eye(4, dtype="float32"))
            optimizer = fluid.optimizer.Momentum(0.1, 0.9, parameter_list=layer.parameters())
            before = layers.reshape(layer.weight, [16])
            for _ in range(3):
                loss = layers.mean(layer(fluid.dygraph.to_variable(x)))
                loss.backward()
                optimizer.minimize(loss)
                layer.clear_gradients()
            weights.append(layer.weight.numpy())
            assert before.numpy().tolist() == np.eye(4).ravel().tolist()
    np.testing.assert_allclose(*weights, rtol=1e-5)
    assert isinstance(layer.weight.tensor.data, DeviceArray)
    with fluid.dygraph.guard():
        assert type(layer(fluid.dygraph.to_variable(x)).tensor.data) is np.ndarray


def test_unseeded_dropout_draws_on_the_device(gpu):
    out = layers.dropout(layers.ones([4000], "float32"), 0.25, seed=None)
    [kept] = fluid.Executor(gpu).run(fetch_list=[out])
    assert kept.mean() == pytest.approx(0.75, abs=0.05) and not counts["uploads"]


class interpolate_on_host(Op):
    differentiable = False

    def infer(self, x):
        return x

    def run(self, x):
        return np.interp(np.asarray(x), [0, 1], [0, 10]).astype(x.dtype)


class double_on_device(interpolate_on_host):
    device_arrays = True

    def run(self, x):
        return x * 2


def test_a_custom_operator_runs_on_the_host_unless_it_says_otherwise(gpu):
    half = layers.fill_constant([2], "float32", 0.5)
    out = apply("double_on_device", X=apply("interpolate_on_host", X=half))
    assert fluid.Executor(gpu).run(fetch_list=[out])[0].tolist() == [10, 10]
    assert (counts["downloads"], counts["uploads"]) == (2, 1)
    lines = explain_plan(plan_for(out.block.program.ir, (), (out.name,), gpu)).splitlines()
    [remarked] = [line for line in lines if "on the host, as its code is not declared" in line]
    assert "interpolate_on_host(" in remarked


def test_a_chain_and_its_gradients_are_one_launch(gpu):
    x, y = (fluid.data(name, shape) for name, shape in (("x", [None, 40]), ("y", [40])))
    x.stop_gradient = y.stop_gradient = False
    out = layers.softsign(layers.swish(x + y)) * layers.sigmoid(x)
    fetches = [out, *fluid.gradients([out], [x, y])]
    for rows in (700, 700, 700, 3):  # more than one block adds to each sum; and specialised
        random = np.random.default_rng(rows)
        feed = {"x": random.random((rows, 40), np.float32), "y": random.random(40, np.float32)}
        counts.clear()
        found = fluid.Executor(gpu).run(feed=feed, fetch_list=fetches)
        assert counts["pointwise"] == 1
        for got, want in zip(found, fluid.Executor().run(feed=feed, fetch_list=fetches)):
            np.testing.assert_allclose(got, want, rtol=1e-4)


def test_a_result_is_never_lost_in_an_upload(gpu):
    host, there = np.zeros(2), on_device(np.ones(2))
    with pytest.raises(TypeError, match="host"):
        host += there
    with pytest.raises(TypeError, match="host"):
        np.add.at(host, [0, 1], there)


def test_places(gpu):
    assert fluid.is_compiled_with_cuda() and fluid.core.get_cuda_device_count() == 1
    assert fluid.cuda_places() == [gpu] != fluid.cpu_places(1) and repr(gpu) == "CUDAPlace(0)"
    assert fluid.cuda_pinned_places()[0].is_cuda_pinned_place()
    with pytest.raises(fluid.core.EnforceNotMet, match="no GPU 1"):
        fluid.CUDAPlace(1)


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(("cupy", "remedy"), [(None, "pip install"), (fake_cupy.CUPY, "driver")])
def test_without_a_gpu_the_error_names_the_remedy(monkeypatch, cupy, remedy):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(fake_cupy.CUPY.cuda.runtime, "getDeviceCount", no_driver)
    assert not fluid.is_compiled_with_cuda() and fluid.core.get_cuda_device_count() == 0
    with pytest.raises(fluid.core.EnforceNotMet, match=f"{remedy}.*refluid run --cpu"):
        fluid.CUDAPlace(0)


def test_run_with_cpu_maps_the_place():
    code = "import paddle.fluid as f; print(f.Executor(f.CUDAPlace(3)).place, f.cuda_places())"
    command = [sys.executable, "-m", "refluid", "run", "--cpu", "-c", code]
    assert subprocess.check_output(command, text=True) == "CPUPlace [CPUPlace]\n"
