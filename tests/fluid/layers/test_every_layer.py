import re
from pathlib import Path

import numpy as np
import pytest

from refluid import fluid

MODULES = [fluid.layers, fluid.nets, fluid.contrib.layers]


def public(module):
    members = {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}
    return {
        name: member
        for name, member in members.items()
        if callable(member) and member.__module__.startswith("refluid")
    }


@pytest.mark.parametrize("module", MODULES)
def test_every_layer_is_named_in_a_test(module):
    sources = " ".join(path.read_text() for path in Path(__file__).parents[2].rglob("test_*.py"))
    assert public(module).keys() - set(re.findall(r"\w+", sources)) == set()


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
