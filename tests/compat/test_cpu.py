import os
import subprocess
import sys

import pytest

GPU_SCRIPT = """
import os, numpy as np, paddle.fluid as fluid
assert fluid.is_compiled_with_cuda() and fluid.core.is_compiled_with_cuda()
assert fluid.core.get_cuda_device_count() == len(fluid.cuda_places()) == 1
assert len(fluid.cuda_pinned_places()) == 1
place = fluid.CUDAPlace(fluid.dygraph.ParallelEnv().dev_id)
x = fluid.data("x", [None, 2])
loss = fluid.layers.mean(fluid.layers.fc(x, 1))
fluid.optimizer.SGD(0.1).minimize(loss)
executor, feed = fluid.Executor(place), {"x": np.ones((4, 2), "float32")}
executor.run(fluid.default_startup_program())
parallel = fluid.ParallelExecutor(use_cuda=True, loss_name=loss.name)
assert parallel.run([loss.name], feed)[0].shape == (1,)
compiled = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name)
assert executor.run(compiled, feed, [loss])[0].shape == (1,)
loader = fluid.io.DataLoader.from_generator([x], capacity=2)
loader.set_batch_generator(lambda: [[feed["x"]]], fluid.cuda_places())
assert [executor.run(compiled, batch, [loss])[0].shape for batch in loader] == [(1,)]
fluid.io.save_inference_model("model", ["x"], [loss], executor)
config = fluid.core.AnalysisConfig("model")
config.enable_use_gpu(100, 0)
predictor = fluid.core.create_paddle_predictor(config)
assert config.use_gpu() and predictor.run([fluid.core.PaddleTensor(feed["x"])])
fluid.LoDTensor().set(feed["x"], fluid.CUDAPinnedPlace())
with fluid.dygraph.guard(place):
    strategy = fluid.dygraph.parallel.prepare_context()
    layer = fluid.dygraph.parallel.DataParallel(fluid.dygraph.Linear(2, 3), strategy)
    assert layer(fluid.dygraph.to_variable(feed["x"])).numpy().shape == (4, 3)
"""


def run(folder, program, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-m", "refluid", "run", "--cpu", "-c", program]
    done = subprocess.run(
        command, cwd=folder, env=inherited | environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_a_script_set_for_a_gpu_runs_on_one_device(tmp_path):
    assert run(tmp_path, GPU_SCRIPT, CUDA_VISIBLE_DEVICES="0,1", CPU_NUM="2") == ""


def test_the_flags_and_the_profiler_of_the_cuda_build(tmp_path):
    program = """
import paddle.fluid as fluid
fluid.set_flags({"FLAGS_cudnn_deterministic": 1})
print(*fluid.get_flags(["FLAGS_cudnn_deterministic", "FLAGS_gpu_memory_limit_mb"]).values())
x = fluid.data("x", [1])
with fluid.profiler.cuda_profiler("trace", "csv"):
    fluid.Executor(fluid.CUDAPlace(0)).run(feed={"x": [1.0]}, fetch_list=[fluid.layers.tanh(x)])
"""
    assert run(tmp_path, program, FLAGS_gpu_memory_limit_mb="64").startswith("True 64\n")
    assert '"tanh"' in (tmp_path / "trace").read_text()


@pytest.mark.parametrize(("given", "seen"), [(None, "0"), ("4,5", "4"), ("", "")])
def test_the_visible_devices(tmp_path, given, seen):
    environment = {} if given is None else {"CUDA_VISIBLE_DEVICES": given}
    program = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    assert run(tmp_path, program, **environment) == seen
