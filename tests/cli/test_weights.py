"""Files that people hold, other than a whole model: what the commands say and make of them."""

import pickle

import numpy as np
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import refluid
from refluid import fluid
from refluid.cli.commands import app
from refluid.fluid import layers

W = np.arange(6, dtype="float32").reshape(2, 3)
X = np.float32([[1, -1]])


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)])
    return result.exit_code, result.output


class AsPaddleSaves:
    def __reduce__(self):
        return tuple, (("linear_0.w_0", W),)


@pytest.fixture
def files(tmp_path):
    start = fluid.ParamAttr("file", fluid.initializer.NumpyArrayInitializer(W))
    hidden = layers.fc(fluid.data("x", [None, 2]), 3, param_attr=start, bias_attr=False, name="h")
    out, executor = layers.relu(hidden), fluid.Executor()
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(
        tmp_path / "model", ["x"], [out], executor, params_filename="params"
    )
    fluid.io.save_params(executor, tmp_path / "folder")
    (tmp_path / "folder/train.py").write_text("import paddle.fluid\n")
    fluid.save(fluid.default_main_program(), tmp_path / "saved/epoch")
    pieces = {"file@@.0": W[0], "file@@.1": W[1]}
    pieces["UnpackBigParamInfor@@"] = {"file": {"OriginShape": W.shape, "slices": [*pieces]}}
    nested = {"epoch": 3, "model": {"file": AsPaddleSaves()}}
    for name, state in {"big.pdparams": pieces, "nested.ckpt": nested, "one": W}.items():
        (tmp_path / name).write_bytes(pickle.dumps(state, 4))
    return tmp_path


NAMES = dict.fromkeys(["folder", "folder/file", "saved/epoch.pdparams", "big"], "file")
NAMES |= {"nested.ckpt": "model.file", "one": "one"}


@pytest.mark.parametrize("path", NAMES)
def test_inspect_lists_weights_without_a_program(files, path):
    status, text = command("inspect", files / path)
    assert not status and [NAMES[path], "6", "float32[2,", "3]"] == text.splitlines()[1].split()


@pytest.mark.parametrize("suffix, read", [(".npz", np.load), (".safetensors", load_file)])
@pytest.mark.parametrize("path", [*NAMES, "model", "saved", "saved/epoch"])
def test_export_writes_any_weights(files, path, suffix, read):
    assert command("export", files / path, out := files / f"out{suffix}")[0] == 0
    assert {k: v.tolist() for k, v in read(out).items()} == {NAMES.get(path, "file"): W.tolist()}


def test_a_checkpoint_s_code_is_never_run(tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    (tmp_path / "a.pdparams").write_bytes(pickle.dumps({"w": Writes()}))
    status, text = command("inspect", tmp_path / "a.pdparams")
    assert status == 1 and "could run code" in text and not (tmp_path / "written").exists()


@pytest.mark.parametrize("path", ["model", "model/__model__", "big.pdparams", "saved/epoch"])
def test_check_on_a_model_points_to_inspect(files, path):
    status, text = command("check", files / path)
    assert status == 1 and "refluid inspect" in text


def test_a_sound_file_is_never_called_damaged(files):
    block = b"\x08\x00\x10" + b"\xff" * 9 + b"\x01\x1a\x09\n\x05fetch\x10\x04"
    (files / "old").write_bytes(b"\n" + bytes([len(block)]) + block)
    (files / "model/params").unlink()
    for path, cause in {"old": "before March 2018", "model": "combined file"}.items():
        status, text = command("inspect", files / path)
        assert status == 1 and cause in text and "damaged" not in text


def test_any_variable_can_be_an_output_even_before_an_operator_that_is_missing(files):
    program = files / "model/__model__"
    program.write_bytes(program.read_bytes().replace(b"\x04relu", b"\x04rare"))
    status, text = command("inspect", files / "model", "--variables")
    assert status == 1 and "float32[?, 3], from mul" in text
    assert (refluid.load(files / "model", outputs="h.tmp_0")(X) == X @ W).all()
    found = refluid.load(files / "model", outputs=["file", "x"])(X)
    assert (found["file"] == W).all() and (found["x"] == X).all()
    status, text = command("export", files / "model", files / "h.onnx", "--outputs", "h.tmp_0")
    assert not status and text.endswith("sample input: 0\n")
    with pytest.raises(fluid.core.EnforceNotMet, match=r"'h.tmp0'; the nearest are \['h.tmp_0'"):
        refluid.load(files / "model", outputs=["h.tmp0"])
