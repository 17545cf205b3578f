"""Models whose bytes are sound, but whose attributes, slots, sizes or indices are not."""

import random
import resource

import numpy as np
import pytest
from saved_models import in_child

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.core import EnforceNotMet
from refluid.formats.program import parse_program, serialize_program
from refluid.ir import BlockRef, Floats, Long, OpDesc, Strings

X = np.ones((4, 1, 6), "float32")


def steps(x):
    rnn = layers.StaticRNN()
    with rnn.step():
        step = rnn.step_input(x)
        memory = rnn.memory(shape=[-1, 6], batch_ref=step)
        rnn.update_memory(memory, total := step + memory)
        rnn.step_output(total)
    return rnn()


def branch(x):
    return layers.cond(layers.is_empty(x), lambda: x, lambda: layers.softmax(-x))


def array(x):
    written = layers.array_write(x, layers.fill_constant([1], "int64", 0))
    return layers.tensor_array_to_tensor(written)[0]


def saved(build, folder):
    fluid.io.save_inference_model(folder, "x", build(fluid.data("x", X.shape)), None)
    return (folder / "__model__").read_bytes()


def run(program):
    loaded, _, outputs = fluid.io.load_inference_model(None, None, serialize_program(program), b"")
    return fluid.Executor().run(loaded, {"x": X}, outputs, return_numpy=False)


def changed(data, op_type, part, **entries):
    program = parse_program(data)
    op = next(op for block in program.blocks for op in block.ops if op.type == op_type)
    getattr(op, part).update(entries)
    return program


@pytest.mark.parametrize(
    "build, op_type, part, entries, message",
    [
        (array, "fill_constant", "attrs", {"str_value": str(2**60)}, "index 1,152.*past the limit"),
        (array, "fill_constant", "attrs", {"str_value": "-1"}, "not below zero"),
        (array, "fill_constant", "attrs", {"str_value": "9999999"}, "some were never written"),
        (array, "fill_constant", "attrs", {"shape": [2**40] * 2}, "fill_constant.*too big"),
        (array, "scale", "outputs", {"Out": ["x", "x"]}, "Out takes one variable, not 2"),
        (array, "fetch", "inputs", {"X": ["@EMPTY@"]}, "must name variables"),
        (steps, "recurrent", "outputs", {"outputs": ["@EMPTY@"]}, "not distinct variables"),
        (steps, "recurrent", "inputs", {"initial_states": ["@EMPTY@"]}, "must name variables"),
        (branch, "conditional_block", "inputs", {"Cond": ["@EMPTY@"]}, "must name variables"),
        (steps, "recurrent", "attrs", {"states": []}, "differ in length"),
        (steps, "recurrent", "attrs", {"states": [7]}, "are not names"),
    ],
)
def test_the_fault_is_named(build, op_type, part, entries, message, tmp_path):
    program = changed(saved(build, tmp_path), op_type, part, **entries)
    with pytest.raises(EnforceNotMet, match=message):
        run(program)


def test_only_a_loop_or_a_branch_has_a_block(tmp_path):
    program = changed(saved(steps, tmp_path), "fetch", "attrs", sub_block=BlockRef(1))
    program.blocks[0].ops = [op for op in program.blocks[0].ops if op.type != "recurrent"]
    with pytest.raises(EnforceNotMet, match=r"'fetch'.*cannot be a sub_block"):
        run(program)


def test_the_planner_s_own_loop_cannot_come_from_a_file(tmp_path):
    program = parse_program(saved(array, tmp_path))
    program.blocks[0].ops.append(OpDesc("loop"))
    with pytest.raises(EnforceNotMet, match="only the planner"):
        run(program)


def test_a_tensor_too_large_for_memory_is_refused_in_either_mode():
    def fill():
        resource.setrlimit(resource.RLIMIT_AS, (2**40, 2**40))  # whatever the system overcommits
        refused = "(?s)fill_constant: out of memory.*4.00 TiB"
        with pytest.raises(EnforceNotMet, match=f"{refused}.*test_wrong_models"):
            fluid.Executor().run(fetch_list=[layers.fill_constant([2**20] * 2, "float32", 1)])
        with fluid.dygraph.guard(), pytest.raises(EnforceNotMet, match=refused):
            layers.fill_constant([2**20] * 2, "float32", 1)
        return 0

    assert in_child(fill) == 0


VALUES = [None, 0, -9, 7, Long(2**62), np.nan, "x", [], [-1, -1], Floats([0.5]), Strings(["x"])]


@pytest.mark.parametrize("build", [steps, branch, array])
def test_any_one_change_gives_a_result_or_a_short_error(build, tmp_path):
    data, choose, refusals = saved(build, tmp_path), random.Random(0).choice, []
    for _ in range(150):
        program = parse_program(data)
        names = ["@EMPTY@", "nothing", *(name for block in program.blocks for name in block.vars)]
        op = choose([op for block in program.blocks for op in block.ops])
        entries = choose([each for each in (op.attrs, op.inputs, op.outputs) if each])
        slots = [[choose(names)] * count for count in (0, 1, 1, 2)]
        entries[choose(sorted(entries))] = choose(VALUES if entries is op.attrs else slots)
        try:
            run(program)
        except EnforceNotMet as error:
            refusals.append(str(error))
    assert 20 < len(refusals) < 150 and max(text.count("\n") for text in refusals) < 10
