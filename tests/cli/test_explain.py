import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from refluid import fluid
from refluid.backends.cpu.backend import BACKEND
from refluid.cli.commands import app
from refluid.compiler import pipeline
from refluid.fluid import layers


def explain(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)])


def save(folder, out):
    fluid.Executor().run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(folder), ["x"], [out], fluid.Executor())
    return folder


@pytest.fixture
def model(tmp_path):
    hidden = layers.fc(fluid.data("x", [None, 64]), 64, act="swish")
    return save(tmp_path, layers.softmax(hidden, axis=0))


def remark(text, op_type):
    return re.search(rf"= {op_type}\(.*  # (.*)", text)[1]


def test_the_graph_is_shown_with_each_kernel_and_each_reason(model):
    text = explain(model, "--batch", 1024).stdout
    assert "Input x: float32[1024, 64]" in text and "Plan for the cpu: ['x'] ->" in text
    assert re.search(r"= with_epilogue\(.*\n +\S+ = fc\(.*\n +\S+ = swish\(", text)
    assert remark(text, "with_epilogue") == "product_with_epilogue"
    assert remark(text, "softmax") == "reference (row_softmax: the axis is not the last)"


def test_a_small_batch_says_why_it_takes_the_slow_path(model):
    text = explain(model).stdout
    assert remark(text, "with_epilogue").startswith("part by part (product_with_epilogue: ")
    assert (
        remark(text, "fc") == "reference (packed_product_with_bias: the work is too small to gain)"
    )


def test_the_graph_can_be_shown_after_each_pass(model):
    observers, text = pipeline.observers.copy(), explain(model, "--passes").stdout
    names = [each.__name__ for each in pipeline.passes(True, BACKEND.passes)]
    assert re.findall(r"^After (\w+):", text, re.MULTILINE) == ["lowering", *names]
    assert "= mul(" in text.split("\n\n")[0] and "= mul(" not in text.split("\n\n")[-1]
    assert pipeline.observers == observers


def test_a_loop_says_what_keeps_it_from_being_compiled(tmp_path):
    x, rnn = fluid.data("x", [9, 2, 4]), layers.StaticRNN()
    with rnn.step():
        now = rnn.step_input(x)
        state = rnn.memory(shape=[-1, 4], batch_ref=now)
        new = layers.cumsum(state + now, axis=1)
        rnn.update_memory(state, new)
        rnn.step_output(new)
    reason = remark(explain(save(tmp_path, rnn())).stdout, "loop")
    assert re.match(r"step by step \(compiled_scan: .*cumsum", reason)


def test_a_model_that_refuses_made_up_input_still_has_its_graph_shown(tmp_path):
    result = explain(save(tmp_path, layers.reshape(fluid.data("x", [None, 1]), [7, 1])))
    assert result.exit_code == 0
    assert "does not take made-up input" in result.stdout and "= reshape2(" in result.stdout


def test_what_is_no_model_gets_a_message(tmp_path):
    result = explain(tmp_path / "nothing")
    assert result.exit_code == 1 and "nothing" in result.output and "Traceback" not in result.output


SCRIPT = """
import sys
import numpy as np
import paddle.fluid as fluid

y = fluid.layers.tanh(fluid.data("x", [None, 256]) * 2)
fluid.Executor().run(feed={"x": np.ones((256, 256), "float32")}, fetch_list=[y])
with fluid.dygraph.guard():
    fluid.layers.softmax(fluid.dygraph.to_variable(np.ones((2, 2))))
print(sys.argv[1:])
sys.exit(3)
"""


def test_a_script_is_explained_when_it_ends_and_runs_as_ever(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "refluid", "run", "--explain", "train.py", "--explain"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "['--explain']\n")
    assert remark(done.stderr, "group") == "generated_loops"
    assert re.search(r"softmax +reference \(no kernel takes float64\)", done.stderr)
