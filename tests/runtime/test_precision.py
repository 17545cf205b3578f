"""Serving in 8 bits, as users ask for it, and holding a served model's weights once."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import refluid
from refluid import fluid
from refluid.backends.cpu.int8 import instructions
from refluid.fluid import layers
from refluid.runtime.explanation import choice_of
from refluid.values import paging

needs_int8 = pytest.mark.skipif(not instructions.IS_SUPPORTED, reason="no 8-bit instructions")
rng = np.random.default_rng(0)


def dense():
    x = layers.fc(fluid.data("x", [None, 100]), 300, act="gelu")
    return layers.matmul(x, layers.create_parameter([70, 300], "float32"), transpose_y=True)


def convolutions():
    x = layers.conv2d(fluid.data("x", [None, 8, 9, 9]), 64, 3, padding=1, act="relu")
    return layers.batch_norm(layers.conv2d(x, 72, 1))


def recurrences():
    x = layers.embedding(fluid.data("x", [None, 1], "int64", lod_level=1), [50, 40])
    x = layers.dynamic_gru(layers.fc(x, 3 * 64), 64)
    return layers.dynamic_lstm(layers.fc(x, 4 * 64), 4 * 64)[0]


INPUTS = {
    dense: rng.standard_normal((200, 100), "f"),
    convolutions: rng.standard_normal((8, 8, 9, 9), "f"),
    recurrences: [rng.integers(50, size=12)],
}


def saved(network, folder):
    out, executor = network(), fluid.Executor()
    fluid.default_startup_program().random_seed = 1
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(folder, ["x"], [out], executor)
    return folder


def precisions(bindings):
    return {choice_of(binding).partition(", ")[2] for binding in bindings if binding.kernel} - {""}


@needs_int8
@pytest.mark.parametrize("network", INPUTS)
def test_int8_is_close_and_is_used_only_when_asked_for(network, tmp_path, bindings, monkeypatch):
    folder, x = saved(network, tmp_path), INPUTS[network]
    exact = np.array(refluid.load(folder)(x))
    assert not precisions(bindings)
    rough = np.array(pickle.loads(pickle.dumps(refluid.load(folder, precision="int8")))(x))
    assert precisions(bindings) == {"int8"} and 0 < np.std(rough - exact) < 0.03 * np.std(exact)
    monkeypatch.setenv("REFLUID_PRECISION", " INT8")
    np.testing.assert_array_equal(refluid.load(folder)(x), rough)
    np.testing.assert_array_equal(refluid.load(folder, precision="float32")(x), exact)


def test_training_is_never_in_8_bits(bindings, monkeypatch):
    monkeypatch.setenv("REFLUID_PRECISION", "int8")
    fluid.optimizer.SGD(0.1).minimize(layers.mean(dense()))
    fluid.Executor().run(fluid.default_startup_program())
    fluid.Executor().run(feed={"x": INPUTS[dense]})
    assert any(binding.kernel for binding in bindings) and not precisions(bindings)


def test_another_processor_stays_in_float32_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(instructions, "IS_SUPPORTED", False)
    folder, x = saved(dense, tmp_path), INPUTS[dense]
    with pytest.warns(UserWarning, match="using float32"):
        assert (refluid.load(folder, precision="int8")(x) == refluid.load(folder)(x)).all()
    with pytest.raises(ValueError, match="precision is 'int4'; use 'float32' or 'int8'"):
        refluid.load(folder, precision="int4")


@needs_int8
def test_a_quantised_model_runs_in_8_bits_by_itself_with_the_same_results(bindings, monkeypatch):
    levels = refluid.apply("fake_quantize_abs_max", X=fluid.data("x", [None, 100]))[0]
    whole = fluid.initializer.NumpyArrayInitializer(np.float32(rng.integers(-127, 128, (100, 90))))
    out = layers.mul(levels, layers.create_parameter([100, 90], "float32", attr=whole))
    fluid.Executor().run(fluid.default_startup_program())
    (found,) = fluid.Executor().run(feed={"x": INPUTS[dense]}, fetch_list=[out])
    assert precisions(bindings) == {"integers"}
    monkeypatch.setenv("REFLUID_PRECISION", "float32")
    assert (found == fluid.Executor().run(feed={"x": INPUTS[dense]}, fetch_list=[out])).all()


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "refluid", *arguments], capture_output=True)
    return done.returncode, (done.stdout + done.stderr).decode()


def test_run_takes_the_precision():
    code = "import os, sys; print(os.environ['REFLUID_PRECISION'], *sys.argv[1:])"
    for option in ["--precision", "int8"], ["--precision=int8", "--cpu"]:
        assert command("run", *option, "-c", code, "--precision") == (0, "int8 --precision\n")
    assert command("run", "--precision", "int4", "a.py")[0] == 2


@needs_int8
def test_bench_times_both_precisions_on_made_up_or_given_input(tmp_path):
    folder, file = saved(recurrences, tmp_path / "model"), tmp_path / "in.npz"
    status, text = command("bench", folder, "--seconds", "0", "--length", "7")
    assert not status and "int64[7, 1]" in text and "differs by at most" in text
    assert "projected_gru: embedded_recurrent_layer, int8" in text
    np.savez(file, x=np.ones((5, 1), "int32"))
    status, text = command("bench", folder, "--inputs", file)
    assert status == 1 and "in.npz: add 'x.lengths'" in text
    np.savez(file, x=np.ones((5, 1), "int32"), **{"x.lengths": [2, 3]})
    assert "LoD [[0, 2, 5]]" in command("bench", folder, "--seconds", "0", "--inputs", file)[1]


def resident_bytes(array):
    """Of the mapping that holds an array."""
    with open("/proc/self/smaps") as lines:
        for words in map(str.split, lines):
            if not words[0].endswith(":"):
                start, end = (int(address, 16) for address in words[0].split("-"))
            elif words[0] == "Rss:" and start <= array.ctypes.data < end:
                return int(words[1]) * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_packed_weights_leave_memory_and_can_still_be_read_and_trained(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "SMALLEST_MODEL", 1)
    executor, feed = fluid.Executor(), {"x": INPUTS[dense]}
    program, _, [out] = fluid.io.load_inference_model(saved(dense, tmp_path), executor)
    weight = fluid.global_scope().find_var("fc_0.w_0").get_tensor()
    before, mapped = np.array(weight), weight.read().data
    assert resident_bytes(mapped) >= before.nbytes
    [first] = executor.run(program, feed, [out])
    assert resident_bytes(mapped) < before.nbytes and (np.array(weight) == before).all()

    with fluid.program_guard(update := fluid.Program()):
        names = {
            "Param": "fc_0.w_0",
            "Grad": "fc_0.w_0",
            "LearningRate": layers.ones([1], "float32"),
        }
        update.global_block().create_var(name="fc_0.w_0", shape=before.shape, persistable=True)
        update.global_block().append_op("sgd", names, {"ParamOut": "fc_0.w_0"})
    executor.run(update)
    assert first.any() and not executor.run(program, feed, [out])[0].any()
    assert not np.array(weight).any()
