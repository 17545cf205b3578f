"""The GPU's path, on a stand-in for CuPy. None of this shows that it runs on a real GPU."""

import pickle
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import fake_cupy
import numpy as np
import op_table
import pytest

from refluid import fluid
from refluid.backends.cuda.array import DeviceArray, on_device
from refluid.fluid import layers
from refluid.ops import Context, Op, apply
from refluid.runtime import device
from refluid.runtime.eager import Call, EagerTracer
from refluid.runtime.feeding import feed_value

OPS = Path(__file__).parents[1] / "ops"
TABLES = sorted(path for path in OPS.rglob("test_*.py") if "\nCASES " in path.read_text())
ON_THE_HOST = {"edit_distance", "tdm_sampler"}
pytestmark = pytest.mark.skipif(
    not shutil.which("c++"), reason="the stand-in compiles the kernels' source for the host"
)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy.CUPY)
    monkeypatch.setattr(EagerTracer, "call_kind", Call)
    monkeypatch.setattr(device, "_fallen_back", set(ON_THE_HOST))
    fake_cupy.traffic.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error", device.HostFallbackWarning)
        yield fluid.CUDAPlace(0)


def check_row(case, place):
    """Its outputs and gradients are the CPU's, and what that refuses is refused."""
    inputs = case.inputs("float64" if case.raises else "float32")
    with op_table._static(case, inputs) as (variables, outputs, run):
        fetches, varied = [*outputs.values()], [variables[name] for name in case.varied(inputs)]
        if case.smooth and not case.raises and varied and (floats := op_table._floats(outputs)):
            fetches += filter(None, fluid.gradients([out * out for out in floats], varied))
        feeds = {name: feed_value(name, op_table._container(v), None) for name, v in inputs.items()}
        program, names = fluid.default_main_program().ir, [fetch.name for fetch in fetches]
        found = device.DevicePlan(program, list(feeds), names, True).run(
            feeds, Context(place=place)
        )
        for got, want in zip(found, [] if case.raises else run(fetches, optimize=False)):
            assert (got.spec, op_table._dense(got.data).dtype) == (want.spec, want.spec.dtype)
            op_table._close(got.data, want.data, 1e-4)


@pytest.mark.parametrize("table", TABLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_operator_rows(gpu, table):
    for case in (row for given in runpy.run_path(table)["CASES"] for row in given.expanded()):
        print(case.op, case.raises)
        if case.raises:
            with pytest.raises(fluid.core.EnforceNotMet):
                check_row(case, gpu)
        else:
            check_row(case, gpu)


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

    fake_cupy.traffic.clear()
    executor.run(feed=FEED)
    assert fake_cupy.traffic["down"] < 200 and fake_cupy.traffic["up"] < 4000  # ids and indices
    assert all(fake_cupy.traffic[name] for name in ("gru_gates_back", "lstm_step_back", "fused"))

    [expected] = executor.run(testing, FEED, [scores])
    np.testing.assert_allclose(fluid.Executor().run(testing, FEED, [scores])[0], expected, 1e-4)
    fluid.io.save_inference_model(str(tmp_path), ["words"], [scores], executor, testing)
    config = fluid.core.AnalysisConfig(str(tmp_path))
    config.enable_use_gpu(100)
    predictor = fluid.core.create_paddle_predictor(config)
    for _ in range(2):
        fake_cupy.traffic.clear()
        [served] = predictor.run([fluid.core.PaddleTensor(WORDS, "words", FEED["words"].lod())])
        np.testing.assert_allclose(served.as_ndarray(), expected, 1e-4)
        assert config.use_gpu() and fake_cupy.traffic["gru_gates"]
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
    assert kept.mean() == pytest.approx(0.75, abs=0.05) and not fake_cupy.traffic["up"]


class interpolate_on_host(Op):
    differentiable = False

    def infer(self, x):
        return x

    def run(self, x):
        return np.interp(np.asarray(x), [0, 1], [0, 10]).astype(x.dtype)


def test_an_operator_that_needs_the_host_is_named_once(gpu):
    out = apply("interpolate_on_host", X=layers.fill_constant([1], "float32", 0.5))
    with pytest.warns(device.HostFallbackWarning, match="interpolate_on_host") as caught:
        assert [fluid.Executor(gpu).run(fetch_list=[out * 2]) for _ in range(2)] == [[10], [10]]
    assert len(caught) == 1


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
