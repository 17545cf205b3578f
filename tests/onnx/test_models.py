"""Whole models, through `refluid.export_onnx` and the command."""

import re
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_models import Tagger
from typer.testing import CliRunner

import refluid
from refluid import fluid
from refluid.cli.commands import app
from refluid.fluid import layers
from refluid.onnx import compare
from refluid.onnx.convert import convert
from refluid.runtime.model import SavedModel
from refluid.values import Level, dense


def save(folder, inputs, outputs):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(folder), [v.name for v in inputs], outputs, executor)
    return SavedModel.find(folder)


def assert_agreement(model, feeds):
    exported = convert(model)
    onnx.checker.check_model(exported, full_check=True)
    ours = compare.run_in_refluid(model, feeds)
    theirs = compare.run_in_onnx_runtime(exported.SerializeToString(), feeds)
    assert list(theirs) == list(ours)
    for name, want in ours.items():
        np.testing.assert_allclose(theirs[name], want, 1e-4, 1e-5, strict=True)
    return [node.op_type for node in exported.graph.node]


def floats(*shape):
    return dense(np.random.default_rng(0).standard_normal(shape, "float32"))


def command(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)])


def test_a_tagger_takes_any_batch(tmp_path):
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    x = layers.embedding(words, [20, 8], padding_idx=0)
    shifted = fluid.initializer.Normal()
    forward = layers.dynamic_gru(layers.fc(x, 12, bias_attr=shifted), 4, bias_attr=shifted)
    backward, _ = layers.dynamic_lstm(layers.fc(x, 16, bias_attr=False), 16, is_reverse=True)
    scores = layers.fc(layers.concat([forward, backward], 1), 5)
    layers.create_parameter([7, 5], "float32", "moves")
    tags = layers.crf_decoding(scores, fluid.ParamAttr("moves"))
    model = save(tmp_path, [words], [tags, layers.sequence_pool(scores, "average")])

    @given(st.lists(st.integers(0, 6), max_size=5))
    def check(lengths):
        ids = np.random.default_rng(lengths).integers(20, size=(sum(lengths), 1))
        used = assert_agreement(model, {"words": dense(ids, (Level.from_lengths(lengths),))})
        assert {"GRU", "LSTM"} <= set(used)

    check()


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_static_rnn(tmp_path, steps):
    x = fluid.data("x", [4, None, 3])
    rnn = layers.StaticRNN()
    with rnn.step():
        step = rnn.step_input(x)
        before = rnn.memory(shape=[-1, 5], batch_ref=step, ref_batch_dim_idx=1)
        after = layers.fc([step, before], 5, act="tanh")
        rnn.update_memory(before, after)
        rnn.output(after, step * 2)
    model = save(tmp_path, [x], rnn())
    # The layer needs a fixed number of steps, but the operator does not.
    for var in model.program.blocks[0].vars.values():
        var.shape = (-1, 2, var.shape[-1]) if len(var.shape) == 3 else var.shape
    assert "Loop" in assert_agreement(model, {"x": floats(steps, 2, 3)})


@pytest.mark.parametrize("is_reverse", [False, True])
@pytest.mark.parametrize("cell", [layers.GRUCell, layers.LSTMCell])
def test_a_cell_over_padded_sequences(tmp_path, cell, is_reverse):
    x, lengths = fluid.data("x", [None, None, 3]), fluid.data("lengths", [None], "int64")
    outputs, _ = layers.rnn(cell(4), x, sequence_length=lengths, is_reverse=is_reverse)
    model = save(tmp_path, [x, lengths], [outputs])
    assert_agreement(model, {"x": floats(3, 5, 3), "lengths": dense(np.array([5, 0, 2]))})


def test_a_loop_within_a_loop(tmp_path):
    x = fluid.data("x", [3, 4, 2])
    outer, inner = layers.StaticRNN(), layers.StaticRNN()
    with outer.step():
        rows = outer.step_input(x)
        ones = layers.ones([2], "float32")
        with inner.step():
            total = inner.memory(ones)
            following = layers.tanh(total * inner.step_input(rows) + layers.reduce_sum(rows))
            inner.update_memory(total, following)
            inner.output(following)
        outer.output(inner())
    assert_agreement(save(tmp_path, [x], [outer()]), {"x": floats(3, 4, 2)})


def test_an_obstacle_inside_a_loop_is_named(tmp_path):
    x, rnn = fluid.data("x", [3, None, 1]), layers.StaticRNN()
    with rnn.step():
        rnn.output(layers.squeeze(rnn.step_input(x), []))
    with pytest.raises(NotImplementedError, match=r"ONNX: 'squeeze2'\n"):
        convert(save(tmp_path, [x], [rnn()]))


def test_attention_with_computed_shapes(tmp_path):
    x = fluid.data("x", [None, None, 8])
    heads = layers.transpose(layers.reshape(layers.fc(x, 8, 2), [0, 0, 2, 4]), [0, 2, 1, 3])
    weights = layers.softmax(layers.matmul(heads, heads, transpose_y=True, alpha=0.5))
    mixed = layers.transpose(layers.matmul(layers.dropout(weights, 0.1), heads), [0, 2, 1, 3])
    joined = layers.reshape(mixed, [layers.shape(x)[0], -1, 8])
    out = layers.layer_norm(joined + x, begin_norm_axis=2)[:, -1]
    model = save(tmp_path, [x], [layers.fc(out, 3, act="gelu")])
    for shape in (1, 1, 8), (3, 5, 8):
        assert_agreement(model, {"x": floats(*shape)})


def test_two_levels_and_a_fetched_parameter(tmp_path):
    x = fluid.data("x", [None, 2], lod_level=2)
    weight = layers.create_parameter([2, 2], "float32", "w")
    model = save(tmp_path, [x], [layers.sequence_pool(layers.mul(x, weight), "sum"), weight])
    inputs = [value.name for value in convert(model).graph.input]
    assert inputs == ["x", "x.lengths.lengths", "x.lengths"]
    assert_agreement(model, compare.sample_input(model))


def test_every_obstacle_is_named_and_nothing_is_written(tmp_path):
    x = fluid.data("x", [None, 3])
    outputs = [layers.squeeze(x, []), layers.sampling_id(x), layers.roll(x, 1, 0)]
    save(tmp_path / "model", [x], outputs)
    with pytest.raises(NotImplementedError, match=r"'roll', 'sampling_id', 'squeeze2'\n.*fixed"):
        refluid.export_onnx(tmp_path / "model", tmp_path / "out.onnx")
    done = command(tmp_path / "model", tmp_path / "out.onnx")
    assert (done.exit_code, "'sampling_id'" in done.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_name_of_an_input_s_lengths_must_be_free(tmp_path):
    x, other = fluid.data("x", [None, 1], lod_level=1), fluid.data("x.lengths", [None, 1])
    with pytest.raises(fluid.core.EnforceNotMet, match="rename"):
        convert(save(tmp_path, [x, other], [x + other]))


def test_the_command_compares_on_valid_ids(tmp_path):
    Tagger(vocabulary=7).export(str(tmp_path / "model"))
    ids = compare.sample_input(SavedModel.find(tmp_path / "model"))["words"].data
    assert 1 < ids.max() < 7
    done = command(tmp_path / "model", tmp_path / "out.onnx")
    assert done.exit_code == 0
    assert float(re.search(r"sample input: (\S+)", done.stdout)[1]) < 1e-5
    assert {node.domain for node in onnx.load(tmp_path / "out.onnx").graph.node} == {""}


def test_a_difference_is_noticed(tmp_path):
    x = fluid.data("x", [None, 3])
    model = save(tmp_path, [x], [layers.scale(x, bias=1)])
    exported = convert(model).SerializeToString()
    model.program.blocks[0].ops[1].attrs["bias"] = 3.0
    assert compare.largest_difference(model, exported) == pytest.approx(2)


def test_the_command_says_when_it_could_not_compare(tmp_path, monkeypatch):
    x, offsets = fluid.data("x", [None, 1]), fluid.data("offsets", [None], "int32")
    save(tmp_path / "model", [x, offsets], [layers.lod_reset(x, offsets)])
    assert "made-up input" in command(tmp_path / "model", tmp_path / "out.onnx").stdout
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "install onnxruntime" in command(tmp_path / "model", tmp_path / "out.onnx").stdout
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "refluid[onnx]" in command(tmp_path / "model", tmp_path / "out.onnx").stderr


def test_a_file_that_onnx_runtime_cannot_run_fails_its_check(tmp_path):
    x = fluid.data("x", [None, 1, 4, 4], "float64")
    save(tmp_path / "model", [x], [layers.lrn(x)])
    done = command(tmp_path / "model", tmp_path / "out.onnx")
    assert (done.exit_code, "ONNX Runtime cannot run it" in done.stderr) == (1, True)


def test_a_mistake_gets_a_message(tmp_path):
    Tagger().export(str(tmp_path / "model"))
    for model, out in ("absent", "out.onnx"), ("model", "model"), ("model", "model/table/out"):
        done = command(tmp_path / model, tmp_path / out)
        assert (done.exit_code, done.stderr.startswith("refluid: ")) == (1, True)
    assert "Example: refluid export" in command("--help").stdout
