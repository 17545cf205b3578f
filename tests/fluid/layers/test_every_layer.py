from functools import cache
from pathlib import Path

import numpy as np
import pytest
from asserted import asserted_calls

from refluid import fluid

MODULES = [fluid.layers, fluid.nets, fluid.contrib.layers]
HOMES = "layers", "L", "nets", "contrib"  # as tests name those modules


def public(module):
    members = {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}
    return {
        name: member
        for name, member in members.items()
        if callable(member) and member.__module__.startswith("refluid")
    }


@cache
def asserted_layers():
    paths = Path(__file__).parents[2].rglob("test_*.py")
    calls = {call.rpartition(".") for path in paths for call in asserted_calls(path)}
    return {name for home, _, name in calls if home.split(".")[-1] in HOMES}


@pytest.mark.parametrize("module", MODULES)
def test_a_test_asserts_on_every_layer_s_result(module):
    assert sorted(public(module).keys() - asserted_layers() - {"Variable"}) == []


def test_a_layer_that_is_merely_called_does_not_count(tmp_path):
    (path := tmp_path / "test_some.py").write_text(
        "def test_some():\n"
        "    unread, named = layers.exp(1), layers.sin(1)\n"
        "    layers.cos(1)\n"
        "    with pytest.raises(TypeError):\n"
        "        assert layers.abs(1)\n"
        "    assert named.name\n"
        "    out = layers.tanh(layers.relu(1))\n"
        "    np.testing.assert_equal(run(out), 1)\n"
    )
    assert {call for call in asserted_calls(path) if "layers." in call} == {
        "layers.relu",
        "layers.tanh",
    }


@pytest.mark.parametrize("module", MODULES)
def test_every_layer_has_a_docstring(module):
    assert [name for name, member in public(module).items() if not member.__doc__] == []


def test_the_fused_layer_composes_its_functors():
    x, y = fluid.data("x", [2]), fluid.data("y", [2])
    fuse = fluid.contrib.layers.fused_elemwise_activation
    outputs = [fuse(x, y, ["relu", "elementwise_add"]), fuse(x, y, "elementwise_add,relu")]
    results = fluid.Executor().run(feed={"x": [1, 2], "y": [-3, 4]}, fetch_list=outputs)
    np.testing.assert_array_equal(results, [[0, 6], [1, 6]])
    with pytest.raises(ValueError, match="two functors"):
        fuse(x, y, ["relu"])
