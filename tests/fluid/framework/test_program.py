import copy
import pickle

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import core, layers


def op_types(program, block=0):
    return [op.type for op in program.block(block).ops]


@pytest.fixture
def trained():
    """A program with dropout, a schedule and an optimizer. Gives its output."""
    out = layers.dropout(layers.fc(fluid.data("x", [None, 2]), 2), 0.5)
    fluid.optimizer.SGD(layers.piecewise_decay([5], [0.1, 0.01])).minimize(layers.mean(out))
    fluid.Executor().run(fluid.default_startup_program())
    return out


def test_names_count_up_and_guards_start_afresh():
    assert [fluid.unique_name.generate("a") for _ in range(2)] == ["a_0", "a_1"]
    with fluid.unique_name.guard("inner/"):
        assert fluid.unique_name.generate("a") == "inner/a_0"
    assert fluid.unique_name.generate("a") == "a_2"


def test_a_clone_for_test_does_not_train(trained):
    program = fluid.default_main_program()
    test = program.clone(for_test=True)
    assert op_types(test) == ["mul", "elementwise_add", "dropout", "mean"]
    assert test.num_blocks == 1
    assert test.global_block().ops[2].attr("is_test")
    assert not trained.op.attr("is_test")
    assert [p.name for p in test.all_parameters()] == ["fc_0.w_0", "fc_0.b_0"]
    assert not any("@GRAD" in variable.name for variable in test.list_vars())


def test_a_clone_is_independent(trained):
    program = fluid.default_main_program()
    clone, before = program.clone(), str(program)
    clone.global_block()._rename_var("x", "z")
    clone.global_block().var("fc_0.w_0").persistable = False
    with fluid.program_guard(clone):
        layers.relu(clone.global_block().var("z"))
    assert str(program) == before != str(clone)


def test_pruning_keeps_what_the_targets_need_from_the_feeds(trained):
    program = fluid.default_main_program()
    assert op_types(program._prune(trained)) == ["mul", "elementwise_add", "dropout"]
    pruned = program._prune_with_input(["fc_0.tmp_1"], [trained])
    assert (op_types(pruned), pruned.all_parameters()) == (["dropout"], [])


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda program: pickle.loads(pickle.dumps(program)),
        lambda program: fluid.Program.parse_from_string(program.desc.serialize_to_string()),
    ],
)
def test_a_duplicate_trains_as_the_original(trained, duplicate):
    trained.op._set_attr("fix_seed", True)
    program, weights = fluid.default_main_program(), []
    for each in (program, duplicate(program)):
        fluid.global_scope().var("fc_0.w_0").get_tensor().set(np.ones((2, 2), "float32"))
        weights += fluid.Executor().run(each, {"x": np.ones((9, 2), "float32")}, ["fc_0.w_0"])
    assert weights[0].tolist() == weights[1].tolist() != [[1, 1], [1, 1]]


def test_operators_describe_themselves():
    with fluid.name_scope("outer"), fluid.name_scope("inner"):
        op = layers.scale(fluid.data("x", [2]), 2.0).op
    assert (op.type, op.idx, op.input("X"), op.attr("scale")) == ("scale", 0, ["x"], 2.0)
    assert op.attr("op_namescope") == "/outer/inner/"
    assert op.attr_type("scale") == core.AttrType.FLOAT
    assert 'type: "scale"' in str(op)
    assert "dims: 2" in str(fluid.default_main_program())


def test_an_operator_added_through_descriptions_runs():
    block = fluid.data("x", [2]).block
    block.desc.var("y")
    desc = block.desc.append_op()
    desc.set_type("expand")
    desc.set_input("X", ["x"])
    desc.set_output("Out", ["y"])
    desc._set_attr("expandTimes", [2])
    desc.infer_shape(block.desc)
    assert (block.var("y").shape, block.ops[-1].type) == ((4,), "expand")
    assert fluid.Executor().run(None, {"x": [1, 2]}, ["y"])[0].tolist() == [1, 2, 1, 2]


def test_layers_that_name_one_parameter_share_it():
    x = fluid.data("x", [None, 2])
    for _ in range(2):
        layers.fc(x, 3, param_attr="w", bias_attr=False)
    assert op_types(fluid.default_startup_program()) == ["uniform_random"]
    with pytest.raises(ValueError, match=r"'w' already exists with the shape \(2, 3\)"):
        layers.fc(x, 4, param_attr="w")


def test_a_mistake_names_the_variables_and_the_line():
    x, w = fluid.data("img", [None, 784]), layers.create_parameter([100, 10], "float32", "w")
    with pytest.raises(core.EnforceNotMet) as caught:
        layers.mul(x, w)
    assert str(caught.value).splitlines() == [
        "mul: X has 784 columns but Y has 100 rows",
        "  X = 'img'  float32[-1, 784]",
        "  Y = 'w'  float32[100, 10]",
        f"  built at {__file__}:{caught.tb.tb_lineno}",
    ]
    assert op_types(fluid.default_main_program()) == []


def test_an_unknown_operator_or_variable_is_named():
    block = fluid.default_main_program().global_block()
    with pytest.raises(ValueError, match="'made_up' has not been registered"):
        block.append_op("made_up")
    with pytest.raises(core.EnforceNotMet, match="'ghost' is not a variable of this program"):
        block.append_op("rnn_memory_helper", {"X": "ghost"}, {"Out": block.create_var()})


def test_arithmetic_follows_the_left_dtype():
    x, n = fluid.data("x", [None]), fluid.data("n", [2], "int64")
    results = [
        2 / x,
        1 - x,
        -(x**2),
        x + n,
        n // 2,
        n % 2,
        n + (2**40 + 1),
        x >= 2,
        np.float32(2) * x,
    ]
    found = fluid.Executor().run(None, {"x": [1, 2], "n": [3, 4]}, results)
    assert [value.tolist() for value in found] == [
        *([2, 1], [0, -1], [-1, -4], [4, 6], [1, 2], [1, 0]),
        *([2**40 + 4, 2**40 + 5], [False, True], [2, 4]),
    ]


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        (fluid.initializer.Constant(2), 2, 0),
        (fluid.initializer.Uniform(0, 1), 0.5, 12**-0.5),
        (fluid.initializer.Normal(1, 2), 1, 2),
        (fluid.initializer.TruncatedNormal(), 0, 0.8796),
        (fluid.initializer.Xavier(), 0, (2 / 900) ** 0.5),
        (fluid.initializer.Xavier(uniform=False, fan_in=1, fan_out=1), 0, 1),
        (fluid.initializer.MSRA(), 0, (2 / 300) ** 0.5),
        (fluid.initializer.NumpyArrayInitializer(np.ones((600, 300))), 1, 0),
    ],
)
def test_initializers(initializer, mean, deviation):
    shape = [300, 600] if deviation else [600, 300]
    fluid.default_startup_program().random_seed = 1
    w = layers.create_parameter(shape, "float32", default_initializer=initializer)
    (value,) = fluid.Executor().run(fluid.default_startup_program(), fetch_list=[w])
    assert value.mean() == pytest.approx(mean, abs=deviation / 50)
    assert value.std() == pytest.approx(deviation, rel=0.02)


def test_bilinear_initializer():
    w = layers.create_parameter([1, 1, 4, 4], "float32", attr=fluid.initializer.Bilinear())
    (value,) = fluid.Executor().run(fluid.default_startup_program(), fetch_list=[w])
    assert value[0, 0].tolist() == np.outer(*[[0.25, 0.75, 0.75, 0.25]] * 2).tolist()


def test_a_description_can_be_edited_and_stamped():
    layers.scale(fluid.data("x", [1]), 2.0, name="twice")
    fluid.data("spare", [1])
    program = fluid.default_main_program()
    program.desc.block(0)._rename_var(b"x", b"y")
    program.desc.block(0)._remove_var(b"spare")
    program.desc._set_version()
    copy = fluid.Program.parse_from_string(program.desc.serialize_to_string())
    assert (sorted(copy.global_block().vars), copy.desc._version()) == (
        ["twice.tmp_0", "y"],
        1008005,
    )
    assert fluid.Executor().run(copy, {"y": [3]}, ["twice.tmp_0"]) == [6]


def test_the_base_of_layer_helpers_makes_parameters_under_its_name():
    helper = fluid.layer_helper_base.LayerHelperBase("mine", "custom")
    weight = helper.create_parameter(None, [2], "float32", stop_gradient=True)
    assert (weight.name, weight.stop_gradient, helper.layer_type) == ("mine.w_0", False, "custom")
    parsed = fluid.Program.parse_from_string(helper.main_program.desc.serialize_to_string())
    parsed._copy_param_info_from(helper.main_program)
    assert [each.name for each in parsed.all_parameters()] == ["mine.w_0"]


def test_static_mode_can_be_entered_from_imperative_mode():
    framework = fluid.framework
    mode = framework.dygraph_only(fluid.in_dygraph_mode)
    with fluid.dygraph.guard():
        with framework._dygraph_guard(None), pytest.raises(AssertionError, match="only inside"):
            mode()
        assert mode()
