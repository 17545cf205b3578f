"""Operators that users define, today or against the first release."""

import typing

import numpy as np
import pytest

import refluid
from refluid import Op, apply, fluid
from refluid.fluid import layers
from refluid.onnx.table import NotExportable
from refluid.ops import REGISTRY, lookup, registry

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def restored_registry():
    before = REGISTRY.copy()
    yield
    for name in [name for name, op in REGISTRY.items() if not op._built_in]:
        del REGISTRY[name]
    REGISTRY.update(before)


class Triple(Op):
    def infer(self, x):
        return x

    def run(self, x):
        return x * self.factor()

    def backward(self, d_out):
        return d_out * self.factor()

    def factor(self):
        return 3


def factor_of(op_type, **attrs):
    """What it multiplies by. Both modes agree, forward and backward, amid work that would fuse."""
    ones, found = np.ones((4, 32), "float32"), []
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        x = fluid.data("x", ones.shape)
        x.stop_gradient = False
        y = apply(op_type, X=x * 2, **attrs) * 0.5
        fetches = [y.name, fluid.gradients(y, x)[0].name]
        saved = fluid.Program.parse_from_string(y.block.program.desc.serialize_to_string())
        for _ in range(3):
            found += fluid.Executor().run(saved, {"x": ones}, fetches)
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(ones)
        x.stop_gradient = False
        (y := apply(op_type, X=x, **attrs)).backward()
        found += [y.numpy(), x.gradient()]
    (factor,) = np.unique(found)
    return factor


def test_string_annotations_are_attributes():
    class stronger(Triple):
        strength: "float" = 1.0
        steps: "list[int]"
        dtype: "np.dtype" = np.dtype("float32")
        helper: "OnlyTheTypeCheckerKnows" = None  # noqa: F821

        def factor(self):
            return self.strength * sum(self.steps)

    assert [*stronger.converters] == ["strength", "steps", "dtype"]
    assert factor_of("stronger", strength=2, steps=[1, 2]) == 6


@pytest.mark.parametrize("annotation", [dict, tuple[int, ...], "complex", "Unknown"])
def test_an_attribute_of_an_unknown_type_is_refused(annotation):
    with pytest.raises(TypeError, match=r"odd: table cannot be .* bool, int, float, str, np.dtype"):
        type("odd", (Triple,), {"__annotations__": {"table": annotation}})
    assert "odd" not in REGISTRY


def test_a_member_of_an_unknown_type_with_a_default_stays_but_takes_no_value():
    class tabled(Triple):
        factors: tuple = (2, 5)

        def factor(self):
            return self.factors[1]

    assert factor_of("tabled") == 5
    x, block = fluid.data("x", [1]), fluid.default_main_program().global_block()
    with pytest.raises(TypeError, match=r"factors cannot be an attribute.*list\[int\]"):
        apply("tabled", X=x, factors=(1, 1))
    with pytest.raises(TypeError, match="factors cannot be an attribute"):
        block.append_op("tabled", {"X": x}, {"Out": block.create_var()}, {"factors": [1, 1]})


def test_members_that_are_plainly_no_attributes_need_no_default():
    class keeping(Triple):
        shared: typing.ClassVar[dict]
        _private: dict
        table: tuple

        def __init__(self, attrs=None):
            super().__init__(attrs)
            self.table = 2, 4

        def factor(self):
            return self.table[1]

    assert factor_of("keeping") == 4


def test_replacing_a_built_in_must_be_asked_for():
    built_in = lookup("relu")
    with pytest.raises(TypeError, match=r"relu is a built-in.*class relu\(..., replace=True\)"):

        class relu(Triple):
            pass

    with pytest.raises(TypeError, match="relu is a built-in"):
        Triple.variant("relu")
    assert lookup("relu") is built_in


@pytest.mark.parametrize("name", ["relu", "softmax", "assign", "mean"])
def test_no_kernel_or_pass_takes_a_replacement_for_the_built_in(name, forced):
    type(name, (Triple,), {}, replace=True)
    assert factor_of(name) == 3


def test_a_replacement_is_not_exported_as_the_built_in(tmp_path):
    class relu(Triple, replace=True):
        pass

    out = layers.relu(fluid.data("x", [None, 2]))
    fluid.io.save_inference_model(str(tmp_path), ["x"], [out], fluid.Executor())
    assert refluid.load(tmp_path)([[-1, 1]]).tolist() == [[-3, 3]]
    with pytest.raises(NotExportable, match=r"(?s)relu.*a custom operator has replaced it"):
        refluid.export_onnx(tmp_path, tmp_path / "model.onnx")


def test_a_name_that_became_a_built_in_after_the_release_stays_the_user_s():
    assert "roi_align" in REGISTRY and "roi_align" not in registry.RESERVED
    with pytest.warns(UserWarning, match="roi_align is now a built-in") as caught:

        class roi_align(Triple):
            pass

    assert caught[0].filename == __file__
    assert factor_of("roi_align") == 3


def test_one_s_own_operator_can_be_defined_again():
    for number in 2, 5:

        class mine(Triple):
            def factor(self, number=number):
                return number

        assert factor_of("mine") == number


@pytest.mark.parametrize("asked", ["Triple", "triple", Triple])
def test_a_class_that_is_not_registered_says_so(asked):
    with pytest.raises(ValueError, match=r"Triple is only a base .* lower case; call it triple"):
        apply(asked, X=fluid.data("x", [1]))


LATER_NAMES = pytest.mark.parametrize("name", ["pointwise", "replace", "inner_nodes", "body"])


@LATER_NAMES
def test_an_attribute_may_have_a_name_that_the_engine_has_since_used(name, forced):
    def run(self, x):
        return np.array(x.tolist(), x.dtype) * self.factor()  # which no tracing could follow

    members = {"factor": lambda self: getattr(self, name), "run": run}
    type("sampled", (Triple,), {"__annotations__": {name: int}, name: 2, **members})
    assert [factor_of("sampled"), factor_of("sampled", **{name: 4})] == [2, 4]
    type("required", (Triple,), {"__annotations__": {name: int}, **members})
    with pytest.raises(fluid.core.EnforceNotMet, match=f"{name} is not given"):
        factor_of("required")


@LATER_NAMES
def test_so_may_a_method(name, forced):
    type("helped", (Triple,), {name: lambda self: 6, "factor": lambda self: getattr(self, name)()})
    assert factor_of("helped") == 6


@pytest.mark.parametrize("method", ["respell", "upgrade_attrs"])
def test_attributes_are_upgraded_under_either_name(method):
    def upgrade(self, attrs):
        return getattr(super(renamed, self), method)({"strength": attrs["power"]})

    members = {"__annotations__": {"strength": float}, method: upgrade}
    renamed = type("renamed", (Triple,), members)
    assert renamed({"power": 4}).strength == renamed({"power": 1}).respell({"power": 4})["strength"]


def test_but_is_replace_even_if_it_is_overridden():
    class squared(Triple):
        strength: float = 1.0

        def but(self, **members):
            copy = super().but(**members)
            copy.square = copy.strength**2
            return copy

        def factor(self):
            return self.square

    assert squared().replace(strength=3).square == squared().but(strength=3).square == 9
    assert factor_of("squared", strength=2) == 4
