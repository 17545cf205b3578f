"""A sound file in the wrong place is never called damaged: the error says what it is."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pytest

import refluid
from refluid import fluid
from refluid.fluid import io
from refluid.fluid.core import AnalysisConfig, EnforceNotMet, create_paddle_predictor
from refluid.formats.schema import parse_message


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y = fluid.layers.fc(fluid.data("x", [None, 2]), 2, param_attr="w", bias_attr=False)
    fluid.Executor().run(fluid.default_startup_program())
    io.save_inference_model("combined", ["x"], [y], None, None, "model", "params")
    io.save_inference_model("hidden", ["x"], [y], None, params_filename="__params__")
    io.save_params(None, "weights")
    fluid.save(fluid.default_main_program(), "checkpoint/net")
    Path("weights/train.py").write_text("import paddle\n")
    Path("dated.pdparams").write_bytes(pickle.dumps({"on": datetime.date(2020, 1, 1)}))


def without_its_parameters():
    Path("combined/params").unlink()
    refluid.load("combined")


def edited(edit):
    path = Path("combined/model")
    message = parse_message("Program", path.read_bytes())
    edit(message.blocks[0])
    path.write_bytes(message.SerializeToString())
    refluid.load("combined")


def unknown_operator(block):
    block.ops[1].type = b"made_up"


def bfloat16(block):
    block.vars[0].type.lod_tensor.tensor.data_type = 22


CASES = [
    (lambda: refluid.load("checkpoint/net.pdparams"), "parameters alone.*fluid.load"),
    (lambda: refluid.load("combined/params"), "parameters alone.*program file"),
    (lambda: io.load_program_state("weights"), "train.py is a text file.*move it"),
    (lambda: refluid.load("weights/train.py"), "is a text file"),
    (lambda: io.load_params(None, "checkpoint"), "seem to be in 'net.pdparams'"),
    (lambda: io.load_params(None, "checkpoint", filename="net.pdparams"), "is a checkpoint"),
    (lambda: io.load_params(None, "combined", filename="model"), "is a Fluid program"),
    (lambda: io.load_inference_model("combined", None), "seems to be in 'model'"),
    (lambda: create_paddle_predictor(AnalysisConfig("hidden")), "seem to be in '__params__'"),
    (without_its_parameters, "combined file"),
    (lambda: io.load_program_state("dated"), "datetime.date.*read it with pickle"),
    (lambda: edited(unknown_operator), "made_up.*does not have"),
    (lambda: edited(bfloat16), "bfloat16, which Fluid lacks"),
]


@pytest.mark.parametrize("load, message", CASES, ids=range(len(CASES)))
def test_the_error_says_what_the_file_is(load, message):
    with pytest.raises(EnforceNotMet, match=f"(?s){message}") as caught:
        load()
    assert "damaged" not in str(caught.value)


def tensor(name):
    return fluid.global_scope().find_var(name).get_tensor()


def test_a_model_whose_table_was_enlarged_loads_again():
    rows = fluid.embedding(fluid.data("ids", [None], "int64"), [2, 1], param_attr="table")
    fluid.global_scope().var("table").get_tensor().set(np.float32([[0], [1], [2], [3]]))
    io.save_inference_model("model", ["ids"], {"rows": rows}.values(), None)
    assert refluid.load("model")([3]).tolist() == [[3]]


def test_state_that_a_script_reset_with_other_zeros_loads_again():
    fluid.layers.create_global_var([1], 0, "int64", True, name="hits")
    fluid.global_scope().var("hits").get_tensor().set(np.zeros(3, "float32"))
    io.save_persistables(None, "state")
    tensor("hits").set(np.ones(1, "int64"))
    io.load_persistables(None, "state")
    assert np.array(tensor("hits")).tolist() == [0, 0, 0]


def test_a_state_leaves_a_variable_its_lod():
    tensor("w").set_lod([[0, 1, 2]])
    fluid.load(fluid.default_main_program(), "checkpoint/net")
    assert tensor("w").lod() == [[0, 1, 2]]
