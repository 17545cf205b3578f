import os

import numpy as np
import pytest
from saved_models import CHECKPOINTS, Tagger

from refluid import fluid
from refluid.fluid import io, layers
from refluid.fluid.core import EnforceNotMet

ALSO_COVERS = ["load", "load_combine", "save", "save_combine"]


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_training_resumes_exactly(way, tmp_path):
    (save, load), tagger, folder = CHECKPOINTS[way], Tagger(), tmp_path / "模型 1" / "deep"
    tagger.run(tagger.main)
    save(tagger, folder)
    expected = [tagger.run(tagger.main) for _ in range(3)]
    with fluid.scope_guard(fluid.Scope()):
        load(tagger, folder)
        np.testing.assert_array_equal([tagger.run(tagger.main) for _ in range(3)], expected)


@pytest.mark.parametrize("way", CHECKPOINTS)
def test_a_checkpoint_of_other_sizes_changes_nothing(way, tmp_path):
    save, load = CHECKPOINTS[way]
    save(Tagger(vocabulary=80), tmp_path)
    tagger = Tagger()
    before = tagger.state()
    with pytest.raises(RuntimeError, match=r"float32\[80, 16\] for 'table.*float32\[50, 16\]"):
        load(tagger, tmp_path)
    np.testing.assert_equal(tagger.state(), before)


def test_params_leave_out_the_optimizer_and_may_stay_in_memory():
    tagger = Tagger()
    saved, expected = io.save_params(tagger.executor, None, tagger.main), tagger.run()
    with fluid.scope_guard(fluid.Scope()):
        io.load_params(tagger.executor, None, tagger.main, saved)
        names = {var.name for var in io.get_program_parameter(tagger.main)}
        assert set(fluid.global_scope().local_var_names()) == names
        np.testing.assert_array_equal(tagger.run(), expected)


def test_a_predicate_picks_the_variables(tmp_path):
    tagger = Tagger()
    io.save_vars(tagger.executor, tmp_path, tagger.main, predicate=lambda v: v.name == "table")
    table = io.get_parameter_value_by_name("table", tagger.executor, tagger.main)
    tagger.fill(7)
    fluid.load(tagger.main, tmp_path)
    assert os.listdir(tmp_path) == ["table"] and (tagger.state()["output"] == 7).all()
    np.testing.assert_array_equal(tagger.state()["table"], table)


def test_a_result_that_is_persistable_only_to_be_fetched_may_be_declared_loosely(tmp_path):
    tagger = Tagger()
    tagger.scores.persistable = True
    expected = tagger.run(tagger.main)
    tagger.scores.desc.set_shape([1])
    for step in CHECKPOINTS["separate"]:
        step(tagger, tmp_path)
    np.testing.assert_array_equal(tagger.state()[tagger.scores.name], expected)


def test_saving_before_the_startup_program_writes_nothing(tmp_path):
    tagger = Tagger()
    with fluid.scope_guard(fluid.Scope()), pytest.raises(EnforceNotMet, match="startup program"):
        io.save_persistables(tagger.executor, tmp_path, tagger.main)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "way, path", [("separate", ""), ("combined", "all"), ("pickles", "state.pdopt")]
)
def test_the_state_functions_take_every_kind_of_checkpoint(way, path, tmp_path):
    tagger = Tagger()
    CHECKPOINTS[way][0](tagger, tmp_path)
    saved = tagger.state()
    variables = io.get_program_persistable_vars(tagger.main) if way == "combined" else None
    np.testing.assert_equal(fluid.load_program_state(tmp_path / path, variables), saved)
    tagger.fill(0)
    fluid.load(tagger.main, str(tmp_path / path), tagger.executor, variables)
    np.testing.assert_equal(tagger.state(), saved)


@pytest.mark.parametrize("path", ["", "absent"])
def test_a_path_with_no_checkpoint_is_an_error(path, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"\.pdparams"):
        fluid.load(Tagger().main, tmp_path / path)


def test_set_program_state_copies_checks_and_warns():
    tagger, table = Tagger(), np.ones((50, 16), "float32")
    with pytest.raises(AssertionError, match=r"float64\[8, 4\] for 'output'"):
        fluid.set_program_state(tagger.main, {"table": table, "output": np.ones((8, 4))})
    assert not (tagger.state()["table"] == 1).any()
    with pytest.warns(UserWarning, match="stranger"):
        fluid.set_program_state(tagger.main, {"table": table, "stranger": table})
    table[:] = 2
    assert (tagger.state()["table"] == 1).all()


def test_selected_rows_are_saved_as_they_are(tmp_path):
    kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
    var = fluid.Program().global_block().create_var(name="rows", type=kind, shape=[9, 1])
    rows = fluid.global_scope().var("rows").get_selected_rows()
    rows.set_rows([4, 1, 4])
    rows.set_height(9)
    rows.get_tensor().set(np.ones((3, 1), "float32"))
    io.save_vars(None, tmp_path, vars=[var])
    with fluid.scope_guard(fluid.Scope()):
        io.load_vars(None, tmp_path, vars=[var])
        loaded = fluid.global_scope().find_var("rows").get_selected_rows()
    assert (loaded.rows(), loaded.height()) == ([4, 1, 4], 9)


def test_the_file_operators(tmp_path):
    one, both = str(tmp_path / "one"), str(tmp_path / "both")
    feed = {"x": np.arange(6, dtype="float32").reshape(2, 3), "y": np.array([7], "int64")}
    executor, block = fluid.Executor(), fluid.default_main_program().global_block()
    x, y = fluid.data("x", [2, 3]), fluid.data("y", [1], "int64")
    whole, half, part, first, second = (block.create_var() for _ in range(5))
    block.append_op("save", {"X": x}, {}, {"file_path": one, "overwrite": False})
    block.append_op("save_combine", {"X": [y, x]}, {}, {"file_path": both})
    layers.load(whole, one)
    layers.load(half, tmp_path / "one", load_as_fp16=True)
    block.append_op("load", {}, {"Out": part}, {"file_path": one, "seek": 3, "shape": [1, 2]})
    block.append_op("load_combine", {}, {"Out": [first, second]}, {"file_path": both})
    fetched = executor.run(feed=feed, fetch_list=[whole, half, part, first, second])
    np.testing.assert_equal(fetched, [feed["x"], feed["x"], np.array([[3, 4]]), [7], feed["x"]])
    assert fetched[1].dtype == np.float16
    with pytest.raises(EnforceNotMet, match="overwrite is False"):
        executor.run(feed=feed)
