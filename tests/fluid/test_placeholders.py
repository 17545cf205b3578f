import importlib
import pickle

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.proto import framework_pb2

SERVERS = "incubate.fleet.parameter_server"


def imported(module, name):
    names = {}
    exec(f"from refluid.fluid.{module} import {name}", names)
    return names[name]


@pytest.mark.parametrize(
    "module, name, lacking",
    [
        (f"{SERVERS}.pslib", "fleet", "mpiexec"),
        ("contrib.slim.core.compressor", "Compressor", "PaddleSlim"),
    ],
)
def test_what_is_lacking_imports_and_says_so_when_used(module, name, lacking):
    value = imported(module, name)

    class Derived(value):
        pass

    for use in (value, Derived, lambda: value.init(), lambda: list(value)):
        with pytest.raises(NotImplementedError, match=f"{name} cannot be used: .*{lacking}"):
            use()


def test_a_name_that_fluid_lacks_too_does_not_import():
    with pytest.raises(ImportError):
        imported("contrib.mixed_precision", "nothing")
    with pytest.raises(ImportError):
        importlib.import_module("refluid.fluid.contrib.slim.nothing")


def test_a_script_can_still_ask_whether_a_name_is_there():
    imported("contrib", "Compressor")
    assert not hasattr(fluid.contrib, "Compressor")


def test_a_transpiler_s_settings_can_be_made_and_left_unused():
    config = fluid.DistributeTranspilerConfig()
    config.sync_mode = False
    assert (config.mode, config.min_block_size) == ("pserver", 8192)
    assert fluid.transpiler.memory_optimize(fluid.Program()) is None


def test_a_program_can_be_edited_as_a_protobuf_message():
    layers.scale(fluid.data("x", [None, 2]), 2.0)
    saved = fluid.default_main_program().desc.serialize_to_string()
    message = pickle.loads(pickle.dumps(framework_pb2.ProgramDesc.FromString(saved)))
    [block] = message.blocks
    tensor = block.vars[0].type.lod_tensor.tensor
    assert (tensor.data_type, tensor.dims) == (framework_pb2.VarType.FP32, [-1, 2])
    assert block.forward_block_idx == -1
    [scale] = [attr for attr in block.ops[0].attrs if attr.name == "scale"]
    assert scale.type == framework_pb2.FLOAT == framework_pb2.AttrType.Value("FLOAT")
    scale.f = 5
    edited = fluid.Program.parse_from_string(message.SerializeToString())
    output = block.ops[0].outputs[0].arguments[0]
    [result] = fluid.Executor().run(edited, {"x": np.ones((1, 2), "float32")}, [output])
    assert result.tolist() == [[5, 5]]


def test_decoupled_weight_decay_shrinks_the_chosen_parameters_before_the_step():
    one = fluid.initializer.Constant(1.0)
    w, b = (layers.create_parameter([1], "float32", n, default_initializer=one) for n in "wb")
    kind = fluid.contrib.extend_with_decoupled_weight_decay(fluid.optimizer.SGD)
    kind(0.25, lambda name: name == w.name, learning_rate=0.125).minimize(layers.mean(w * w + b))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    assert [value.item() for value in executor.run(fetch_list=[w, b])] == [0.5, 0.875]
