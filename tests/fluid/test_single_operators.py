"""The ways in which people test an operator of their own: in a scope, by hand, and by core.ops."""

import numpy as np
import pytest

import refluid
from refluid import fluid
from refluid.fluid import core, layers
from refluid.fluid.op import Operator
from refluid.ops import REGISTRY

CPU = fluid.CPUPlace()
X = np.array([[1.0, -2.0], [3.0, 0.5]])


@pytest.fixture
def cubed():
    class cubed(refluid.Op):
        inputs = {"X": refluid.floats, "Extra": refluid.many(refluid.optional(refluid.floats))}
        factor: float = 1.0

        def infer(self, x):
            return x

        def run(self, x, extra):
            return self.factor * x**3 + sum(extra)

        def backward(self, x, extra, d_out):
            return 3 * self.factor * x**2 * d_out, [d_out.copy() for _ in extra]

    yield "cubed"
    del REGISTRY["cubed"]
    REGISTRY.pop("cubed_backward", None)


def test_an_operator_runs_on_a_scope_and_sees_each_change(cubed):
    assert Operator.get_op_inputs(cubed) == [("X", False), ("Extra", True)]
    assert Operator.get_op_attr_names(cubed) == ["factor"]
    scope, op = core.Scope(), Operator(cubed, X="x", Extra=["x", "x"], Out="y", factor=2)
    x, y = scope.var("x").get_tensor(), scope.var("y").get_tensor()
    x.set(X, CPU)
    x.set_lod([[0, 1, 2]])
    op.run(scope, CPU)
    assert np.array(y).tolist() == (2 * X**3 + 2 * X).tolist()
    assert y.lod() == [[0, 1, 2]]
    x._set_double_element(0, 2.0)
    op.run(scope, CPU)
    assert y._get_double_element(0) == 20


def test_an_operator_is_refused_with_the_reason(cubed):
    with pytest.raises(ValueError, match="X takes one variable"):
        Operator(cubed, X=["a", "b"], Out="y")
    with pytest.raises(ValueError, match="not been registered"):
        Operator("no_such_thing")
    with pytest.raises(core.EnforceNotMet, match="'x' has no value"):
        Operator(cubed, X="x", Out="y").run(core.Scope(), CPU)


def test_an_optimizer_updates_a_scope_from_sparse_rows():
    scope = core.Scope()
    scope.var("w").get_tensor().set(X, CPU)
    scope.var("rate").get_tensor().set(np.array([0.5]), CPU)
    rows = scope.var("g").get_selected_rows()
    rows.set_height(2)
    rows.set_rows([1])
    rows.get_tensor().set(np.ones((1, 2)), CPU)
    Operator("sgd", Param="w", Grad="g", LearningRate="rate", ParamOut="w").run(scope, CPU)
    assert np.array(scope.var("w").get_tensor()).tolist() == [[1, -2], [2.5, 0]]


def test_a_gradient_operator_can_be_appended_by_hand(cubed):
    x, other = (fluid.data(name, [2, 2], "float64") for name in "xz")
    y = refluid.apply(cubed, X=x, Extra=[other])
    [desc], primals = core.get_grad_op_desc(y.op.desc, {"z@GRAD"}, [])
    assert primals == {"x@GRAD": "x", y.grad_name: y.name}
    for name in primals:
        y.block.create_var(name=name, dtype="float64")
    y.block.desc.append_op().copy_from(desc)
    [found] = fluid.Executor().run(feed={"x": X, "z": X, y.grad_name: X}, fetch_list=["x@GRAD"])
    assert found.tolist() == (3 * X**3).tolist()
    assert "cubed_grad" in core._get_all_register_op_kernels()
    assert core.get_grad_op_desc(layers.shape(x).op.desc, set(), []) == ([], {})


def test_core_ops_take_and_give_values_in_fluid_s_order(cubed):
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(X)
        x.stop_gradient = False
        core.ops.cubed(x, "factor", 2.0).backward()
        assert x.gradient().tolist() == (6 * X**2).tolist()
        _, mean, _ = core.ops.layer_norm(x, None, None, "begin_norm_axis", 1)
        assert mean.numpy().tolist() == [-0.5, 1.75]
        assert core.ops.split(x, 2, "num", 2, "axis", 1)[1].numpy().tolist() == [[-2], [0.5]]
        out = core.VarBase()
        core.ops.matmul(x, x, out, "transpose_Y", True)
        assert out.numpy().tolist() == (X @ X.T).tolist()
        with pytest.raises(TypeError, match=r"takes \['X'\]"):
            core.ops.relu(x, x)
    with pytest.raises(RuntimeError, match="only inside"):
        core.ops.relu(x)


def test_flags_are_read_and_set_as_a_mapping():
    core.globals()["FLAGS_benchmark"] = 1
    assert fluid.get_flags("FLAGS_benchmark") == {"FLAGS_benchmark": True}
    core.globals()["FLAGS_benchmark"] = False
    assert core.globals()["FLAGS_benchmark"] is False


def test_a_rank_table_can_be_read_from_the_scope():
    table = layers.control_flow.lod_rank_table(fluid.data("x", [None, 1], lod_level=1))
    table.persistable = True
    fluid.Executor().run(feed={"x": fluid.create_lod_tensor(np.ones((4, 1), "f"), [[1, 3]], CPU)})
    assert fluid.global_scope().var(table.name).get_lod_rank_table().items() == [(1, 3), (0, 1)]


def test_a_tensor_can_be_reshaped_allocated_and_shared():
    first, second = core.LoDTensor(), core.LoDTensor()
    first._set_dims([2, 3])
    first._alloc_int(CPU)
    assert (first.shape(), first._dtype()) == ([2, 3], core.VarDesc.VarType.INT32)
    second._share_data_with(first)
    first.set(X, CPU)
    first._set_dims([4])
    assert np.array(second).tolist() == X.ravel().tolist()
