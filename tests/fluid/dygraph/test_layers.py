import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import dygraph, layers
from refluid.fluid.dygraph import Layer, LayerList, Linear, to_variable


class MyRNNCell(Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([2], default_initializer=fluid.initializer.Constant(2))
        self.inner = Linear(2, 2, bias_attr=False)
        self.same = self.inner

    def forward(self, x):
        out = self._helper.create_variable_for_type_inference(x.dtype)
        self._helper.append_op("elementwise_mul", {"X": x, "Y": self.gain}, {"Out": out})
        return self._helper.append_activation(out, "relu")


X = np.float32([[1, -1]])


def test_the_tree(imperative):
    cell = MyRNNCell()
    assert [p.name for p in cell.parameters()] == ["my_rnn_cell_0.w_0", "linear_0.w_0"]
    assert list(cell.state_dict()) == ["gain", "inner.weight", "same.weight"]
    assert cell.sublayers() == [cell.inner] and len(cell.parameters(False)) == 1
    with pytest.raises(TypeError, match="set_value"):
        cell.gain = 3
    cell.gain = None
    del cell.inner
    assert [name for name, _ in cell.named_parameters("top")] == ["top.same.weight"]
    with pytest.raises(ValueError, match="already exists"):
        cell.create_parameter([1], "linear_0.w_0")


def test_hooks_and_modes(imperative):
    cell, x = MyRNNCell(), to_variable(X)
    before = cell.register_forward_pre_hook(lambda layer, inputs: -inputs[0])
    cell.register_forward_post_hook(lambda layer, inputs, output: output + 1)
    assert cell(x).numpy().tolist() == [[1, 3]]
    before.remove()
    cell.eval()
    assert cell(x).stop_gradient and not cell.inner.training
    cell.train()
    cell(x).backward()
    assert cell.gain.gradient().tolist() == [1, 0]
    cell.clear_gradients()
    assert cell.gain.gradient().tolist() == [0, 0]


def test_a_layer_builds_a_static_program():
    y = MyRNNCell()(fluid.data("x", [None, 2]))
    fluid.Executor().run(fluid.default_startup_program())
    assert fluid.Executor().run(feed={"x": X}, fetch_list=[y])[0].tolist() == [[2, 0]]


def test_containers(imperative):
    a, b, c = Layer(), Layer(), Layer()
    chain = LayerList([a]).append(b)
    chain.insert(1, c)
    del chain[0]
    chain[-1] = a
    assert list(chain) == [c, a] and list(chain[1:]) == [a]
    assert [name for name, _ in chain.named_sublayers()] == ["0", "1"]
    sequence = dygraph.Sequential(("first", MyRNNCell()), ("second", MyRNNCell()))
    assert sequence(to_variable(X)).numpy().tolist() == [[4, 0]]
    gains = dygraph.ParameterList([sequence["first"].gain]).append(sequence["second"].gain)
    assert list(gains.state_dict()) == ["0", "1"] and gains[1] is sequence.second.gain


def test_a_state_is_set_whole_or_not_at_all(imperative):
    cell = MyRNNCell()
    state = {key: np.zeros_like(value.numpy()) for key, value in cell.state_dict().items()}
    with pytest.raises(AssertionError, match=r"linear_0.w_0.*float32\[3\]"):
        cell.set_dict(state | {"same.weight": np.zeros(3, "float32")})
    with pytest.raises(RuntimeError, match="use_structured_name"):
        cell.set_dict(state, use_structured_name=False)
    assert cell.gain.numpy().tolist() == [2, 2]
    with pytest.warns(UserWarning, match="extra"):
        cell.load_dict(state | {"extra": 1})
    assert cell.gain.numpy().tolist() == [0, 0]


def test_checkpoints(imperative, tmp_path):
    layer, path = Linear(2, 1), tmp_path / "新 folder" / "model"
    optimizer = fluid.optimizer.Adam(parameter_list=layer.parameters())
    loss = layer(to_variable(X))
    loss.backward()
    optimizer.minimize(loss)
    with pytest.raises(RuntimeError, match=r"no file .*model.pdparams"):
        fluid.load_dygraph(path)
    fluid.save_dygraph(layer.state_dict(), path)
    assert fluid.load_dygraph(path)[1] is None
    fluid.save_dygraph(optimizer.state_dict(), path)
    parameters, moments = fluid.load_dygraph(path.with_suffix(".pdopt"))
    assert list(parameters) == ["weight", "bias"] and set(moments) > set(optimizer.state_dict())
    np.testing.assert_array_equal(parameters["weight"], layer.weight)


class Shifted(Layer):
    def __init__(self):
        super().__init__()
        self.cell, self.norm = MyRNNCell(), dygraph.BatchNorm(2)

    def forward(self, x):
        return self.norm(self.cell(x)) + to_variable(np.float32([10, 20])), x


def test_tracing_and_running_a_saved_model(imperative, tmp_path):
    model, rows = Shifted(), np.float32([[1, -1], [3, 2], [0, 5]])
    model.eval()
    outputs, traced = dygraph.TracedLayer.trace(model, to_variable(X))
    np.testing.assert_allclose(traced([X])[0], outputs[0])
    model.cell.gain.set_value(np.float32([3, 4]))
    expected = model(to_variable(rows))[0]
    np.testing.assert_allclose(traced([to_variable(rows)])[0], expected)
    traced.save_inference_model(tmp_path, fetch=[0])

    model.train()
    runner = dygraph.StaticModelRunner(tmp_path)
    runner.eval()
    np.testing.assert_allclose(runner(rows), expected)
    runner.train()
    for output in (runner(rows), model(to_variable(rows))[0]):
        (output * output).backward()
    loaded = runner.state_dict()
    for parameter in (model.norm.weight, model.norm.bias):
        gradient = loaded[parameter.name + "@LOADED"].gradient()
        np.testing.assert_allclose(gradient, parameter.gradient(), 1e-5)
    np.testing.assert_allclose(loaded[model.norm._mean.name + "@LOADED"], model.norm._mean)


def test_a_saved_loop_can_be_trained(imperative, tmp_path):
    class Repeated(MyRNNCell):
        @dygraph.declarative
        def forward(self, x):
            seen = []
            while layers.reduce_max(x) < 10:
                x = super().forward(x)
                seen.append(x)
            return layers.concat(seen, axis=0)

    Repeated()(X)
    dygraph.ProgramTranslator().save_inference_model(tmp_path)
    runner = dygraph.StaticModelRunner(tmp_path)
    output = runner(3 * X)
    output.backward()
    assert output.numpy().tolist() == [[6, 0], [12, 0]]
    assert runner.parameters()[0].gradient().tolist() == [15, 0]


def test_a_running_trace_updates_the_layers_statistics(imperative, tmp_path):
    norm, rows = dygraph.BatchNorm(1, momentum=0.5), np.float32([[3], [5]])
    _, traced = dygraph.TracedLayer.trace(norm, to_variable(rows))
    traced.save_inference_model(tmp_path)
    traced([rows])
    traced._switch(is_test=True)
    traced([rows])
    assert norm._mean.numpy() == [3] and len(traced.program.global_block().ops) == 1


def test_a_parameter_behind_a_property(imperative):
    class Tied(Layer):
        weight = property(lambda self: self._w, lambda self, value: setattr(self, "_w", value))

    layer = Tied()
    layer.weight = layer.create_parameter([1])
    assert list(layer.state_dict()) == ["_w", "weight"] and len(layer.parameters()) == 1
    layer.set_dict({"_w": np.float32([4])})
    assert layer.weight.numpy() == [4]
    layer.weight = None
    assert not layer.state_dict()


def test_making_a_parameter_trainable_later(imperative):
    linear, norm = Linear(2, 2, fluid.ParamAttr(trainable=False)), dygraph.BatchNorm(2)
    for parameter in linear.parameters() + norm.parameters():
        parameter.trainable = True
    linear(to_variable(X)).backward()
    assert linear.weight.gradient().tolist() == [[1, 1], [-1, -1]] and norm._mean.stop_gradient


def test_a_mode_reaches_below_a_layer_that_overrides_it(imperative):
    class Block(Layer):
        def __init__(self):
            super().__init__()
            self.norm, self._call = dygraph.BatchNorm(2), "the user's own"

        def train(self):
            super().train()
            self.norm.eval()

        def forward(self, x):
            return self.norm(x)

    model = dygraph.Sequential(Block())
    model[0].train()
    assert not model[0].norm.training
    model.train()
    assert model[0].norm.training and not model(to_variable(X)).stop_gradient


def test_a_list_is_indexed_by_its_members_names(imperative):
    first, second, members = Linear(1, 1), Linear(1, 1), LayerList()
    members[1], members["head"] = first, second
    assert [members[1], members["head"], members[-1]] == [first, second, second]
    members[1] = None
    assert members.sublayers() == [second]
    parameters = dygraph.ParameterList()
    parameters[0] = first.weight
    assert parameters["0"] is parameters[-1] is first.weight


def test_a_pooling_layer_pickled_with_one_window(imperative):
    state = vars(dygraph.Pool2D(1))
    pool = dygraph.Pool2D.__new__(dygraph.Pool2D)
    pool.__setstate__(state | {"_window": (2, "avg", 1, 0, False)})
    assert pool(to_variable(np.float32([[[[1, 2], [3, 6]]]]))).numpy().ravel() == [3]


def test_switching_to_static_mode_for_a_call(imperative):
    assert not dygraph.base.switch_to_static_graph(dygraph.enabled)() and dygraph.enabled()
