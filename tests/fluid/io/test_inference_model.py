import os

import numpy as np
import pytest
from saved_models import Tagger

from refluid import fluid
from refluid.fluid import io, layers
from refluid.fluid.core import EnforceNotMet
from refluid.formats.program import parse_program, serialize_program
from refluid.ir import OpDesc


@pytest.mark.parametrize("names", [{}, {"model_filename": "model", "params_filename": "params"}])
def test_a_model_gives_the_same_scores_and_the_program_gains_only_its_output(names, tmp_path):
    tagger = Tagger()
    before, expected = [op.type for op in tagger.main.global_block().ops], tagger.run()
    outputs = tagger.export(tmp_path, **names)
    assert [op.type for op in tagger.main.global_block().ops] == [*before, "scale"]
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, [target] = io.load_inference_model(tmp_path, tagger.executor, **names)
        np.testing.assert_array_equal(tagger.run(program, target), expected)
        assert not any("moment" in name for name in fluid.global_scope().local_var_names())
    assert feeds == ["words"] and outputs == [target.name] == ["save_infer_model/scale_0.tmp_0"]


def test_a_model_loads_from_memory_and_can_be_saved_again(tmp_path):
    tagger = Tagger()
    tagger.export(tmp_path, params_filename="params")
    contents = [(tmp_path / name).read_bytes() for name in ("__model__", "params")]
    program, feeds, targets = io.load_inference_model(None, tagger.executor, *contents)
    io.save_inference_model(tmp_path / "again", feeds, targets, tagger.executor, program)
    program, _, [target] = io.load_inference_model(tmp_path / "again", tagger.executor)
    np.testing.assert_array_equal(tagger.run(program, target), tagger.run())
    assert [op.type for op in program.global_block().ops].count("feed") == 1


def test_a_target_built_after_the_optimizer_does_not_train(tmp_path):
    tagger = Tagger()
    with fluid.program_guard(tagger.main):
        tagger.scores = layers.scale(tagger.main.global_block().var("output"), 2.0)
    tagger.export(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["__model__", "output"]


def test_inputs_keep_their_order_and_a_forgotten_one_is_noted(tmp_path):
    total = fluid.data("b", [1]) + fluid.data("a", [1])
    io.save_inference_model(tmp_path, ["b", "a"], total, None)
    assert io.load_inference_model(tmp_path, None)[1] == ["b", "a"]
    with pytest.warns(UserWarning, match=r"need \['a'\]"):
        io.save_inference_model(tmp_path, "b", total, None)
    with pytest.raises(ValueError, match="'c'"):
        io.save_inference_model(tmp_path, ["a", "b", "c"], total, None)


def test_the_whole_program_can_be_saved_alone(tmp_path):
    Tagger().export(tmp_path, export_for_deployment=False, program_only=True)
    assert os.listdir(tmp_path) == ["__model__.main_program"]
    program = fluid.Program.parse_from_string((tmp_path / "__model__.main_program").read_bytes())
    assert "adam" in [op.type for op in program.global_block().ops]


def first(block, op_type):
    return next(op for op in block.ops if op.type == op_type)


def rename_table(block):
    block.vars["table"].name = first(block, "lookup_table").inputs["W"][0] = "../table"


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda block: block.ops.append(OpDesc("save")), r"refused.*\['save'\]"),
        (lambda block: block.ops.append(OpDesc("py_func")), r"refused.*\['py_func'\]"),
        (lambda block: block.ops.append(OpDesc("while")), "Condition is not given"),
        (lambda block: first(block, "mul").inputs.pop("Y"), "'mul'.*Y is not given"),
        (lambda block: first(block, "gru").inputs.update(Bxas=["table"]), "no input 'Bxas'"),
        (lambda block: first(block, "fetch").inputs.update(X=[]), "'fetch'"),
        (rename_table, "'../table' does not lead to a file inside"),
    ],
)
def test_a_program_is_verified_when_loaded(edit, message, tmp_path):
    Tagger().export(tmp_path)
    program = parse_program((tmp_path / "__model__").read_bytes())
    edit(program.blocks[0])
    (tmp_path / "__model__").write_bytes(serialize_program(program))
    with pytest.raises(EnforceNotMet, match=message):
        io.load_inference_model(tmp_path, None)
