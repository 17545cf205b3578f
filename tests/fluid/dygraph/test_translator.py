"""A saved program must give, on other inputs too, what its function gives in imperative mode."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import dygraph, layers
from refluid.fluid.dygraph import ProgramTranslator, declarative, to_variable

SCALE = 3.0
CALLS = 0


def branches(x):
    total = layers.reduce_sum(x)
    if total > 3:
        y, k = x * 2, 1
    elif total > 0:
        y, k = x + 1, 2.5
    else:
        y, k = -x, 3
    return y * k


def one_sided(x):
    if layers.mean(x).numpy()[0] > 0:
        doubled = x * 2
        x = doubled + SCALE
    return x


def early_returns(x):
    if layers.mean(x) < 0:
        return x * 0, x
    x = x + 1
    if layers.mean(x) > 2:
        return x * 2, x
    return x * 3, -x


def logic(x):
    mean = layers.mean(x)
    y = x + 1 if 0 < mean < 1 else x - 1
    if not mean > 1 and (mean > 0 or mean < -1):
        y = y * 5
    return y if mean else -y


def halving(x):
    steps = 0
    while layers.reduce_max(layers.abs(x)) > 0.1:
        x = x / 2
        steps += 1
    return x + steps / 2, steps


def jumps(x):
    total, i = 0, 0
    while True:
        i += 1
        if layers.reduce_sum(layers.abs(x)) < i:
            break
        if i % 2 == 0:
            continue
        total = total + i * x
    return x + total


def over_rows(x):
    state = None
    for index, row in enumerate(x):
        state = row if state is None else layers.tanh(state + row * index)
    return state


def over_a_range(x):
    rows = []
    for i in range(x.shape[0] - 1, -1, -2):
        rows.append(x[i] * (i + 0.5))
    return layers.concat(rows, axis=0), rows[-1] * len(rows)


def nested_loops(x):
    total = layers.zeros([1], "float32")
    for i in range(len(x)):
        for j in range(i):
            if x[i][0] > x[j][0]:
                total += x[i][1]
    return total


def return_from_a_loop(x):
    for row in x:
        if layers.reduce_sum(row) > 1.5:
            return row
    return x[0] * 0


def python_loop_with_a_tensor_break(x):
    for factor in (2, 3, 4):
        if layers.mean(x) > 1:
            break
        x = x * factor
    else:
        x = x - 100
    return x


def swapping(x):
    a, b = x, x + 1
    for _ in range(x.shape[0]):
        a, b = b, a + b
    return a


def growing(x):
    y = x[:1]
    while len(y) < 2 * len(x):
        y = layers.concat([y, y + 1], axis=0)
    return layers.reshape(y, [y.shape[0] * y.shape[1]])


def replacing_items(x):
    rows = []
    for row in x:
        rows.append(row)
    for i in range(1, x.shape[0]):
        rows[i] = rows[i - 1] + rows[i]
    if layers.mean(x) > 0:
        rows[-1] = rows[0] * 2
    return layers.concat(rows, axis=0)


def lower_rank_on_the_left(x):
    return layers.reduce_sum(x, 0) * x


def containers(x):
    parts = {"a": x, "b": [x, x]}
    if layers.mean(x) > 0:
        parts["a"] = x * 2
        parts["b"][1] = x * 3
    return parts["a"] + sum(part for part in parts["b"])


def helpers(x):
    global CALLS
    CALLS += 1
    offset = to_variable(np.array([1, 2], "float32"))

    def shifted(y, by=1):
        if layers.mean(y) > 0:
            y = y + offset * by
        return y

    return dygraph.no_grad(one_sided)(shifted(x, by=2))


def numbers_of_two_kinds(x):
    size = len(x) if layers.mean(x) > 0 else len(x) / 4
    return x * size


def explicit_control_flow(x):
    def step(i, y):
        return i + 1, y * 2 if layers.mean(y) < 2 else y

    _, y = layers.while_loop(lambda i, y: i < 3, step, [layers.zeros([1], "int64"), x])
    return layers.cond(layers.mean(y) > 0, lambda: declarative(one_sided)(y), lambda: x - 1)


def builtins(x):
    count = max(1, min(int(layers.reduce_sum(x)), 3))
    for left, right in zip(x, reversed(x)):
        if any([left[0] > right[0], bool(left[1] > 1)]):
            count += 1
    return x * float(count)


def needs_its_sizes(x):
    return x + to_variable(np.ones(x.shape[1:], "float32")) * len(x.shape)


INPUTS = [
    np.float32(rows)
    for rows in (
        [[1, 2], [0.5, 3]],
        [[0.25, 0.5], [0.125, 0.25], [0.5, 0.25]],
        [[-3, -1]],
        [[0.5, -1], [-2, 1], [1, 1], [0, -1], [3, -2]],
    )
]


def saved_results(folder, inputs):
    executor = fluid.Executor()
    program, feeds, targets = fluid.io.load_inference_model(folder, executor)
    return [executor.run(program, {feeds[0]: x}, targets) for x in inputs]


def check(function, folder, inputs=INPUTS):
    with dygraph.guard():
        expected = [[y.numpy() for y in layers.utils.flatten(function(x))] for x in inputs]
        ProgramTranslator().save_inference_model(folder)
    for found, wanted in zip(saved_results(folder, inputs), expected):
        for a, b in zip(found, wanted, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-5, strict=True)


@pytest.fixture(autouse=True)
def translator():
    ProgramTranslator.reset()
    yield ProgramTranslator.get_instance()
    ProgramTranslator.reset()


@pytest.mark.parametrize(
    "function",
    [
        branches,
        one_sided,
        early_returns,
        logic,
        halving,
        jumps,
        over_rows,
        over_a_range,
        nested_loops,
        return_from_a_loop,
        python_loop_with_a_tensor_break,
        swapping,
        growing,
        replacing_items,
        lower_rank_on_the_left,
        containers,
        helpers,
        numbers_of_two_kinds,
        explicit_control_flow,
        builtins,
        needs_its_sizes,
    ],
)
def test_the_saved_program_agrees(function, tmp_path):
    check(declarative(function), tmp_path)


class Gate(dygraph.Layer):
    def forward(self, x):
        if layers.mean(x) > 0:
            x = x * 2
        return x


class Loud(Gate):
    def forward(self, x):
        self.__last = x
        if layers.reduce_max(x) > 1:
            self.__last = super().forward(x) + 1
        return self.__last


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.body = dygraph.Sequential(Loud(), dygraph.Linear(2, 2), dygraph.BatchNorm(2))
        self.offset = to_variable(np.float32([1, 2]))

    @declarative
    def forward(self, x, rounds=2):
        for _ in range(rounds):
            x = self.body(x) + self.offset
        return x


def test_a_layer_trains_and_is_saved_with_its_latest_parameters(tmp_path):
    with dygraph.guard():
        net = Net()
        before = net.body[2].bias.numpy()
        loss = layers.mean(net(INPUTS[0]))
        loss.backward()
        fluid.optimizer.SGD(0.5, parameter_list=net.parameters()).minimize(loss)
        assert not np.array_equal(net.body[2].bias.numpy(), before)
        net.eval()
    check(lambda x: net(x, rounds=3), tmp_path)


def test_get_program_gives_programs_that_run(translator):
    with dygraph.guard():
        net = Net()
        net.eval()
        expected = net(INPUTS[1]).numpy()
        main, startup, [x], outputs = translator.get_program(net.forward, INPUTS[0])
    executor = fluid.Executor()
    executor.run(startup)
    np.testing.assert_allclose(executor.run(main, {x.name: INPUTS[1]}, outputs)[0], expected, 1e-5)
    assert translator.get_program_cache()[-1].main_program is main
    assert len(main.all_parameters()) == 6


def test_a_function_builds_into_a_static_program_and_has_gradients():
    x = fluid.data("x", [None, 2])
    x.stop_gradient = False
    y, _ = dygraph.dygraph_to_static_func(halving)(x)
    found = fluid.Executor().run(feed={"x": INPUTS[0]}, fetch_list=[y, *fluid.gradients(y, x)])
    np.testing.assert_allclose(found[0], INPUTS[0] / 32 + 2.5)
    np.testing.assert_allclose(found[1], np.full((2, 2), 1 / 32))


def test_rewritten_code_is_plain_python_on_python_values(translator):
    def search(numbers, limit):
        found = []
        for number in numbers:
            try:
                if 12 // number > limit:
                    continue
            except ZeroDivisionError:
                break
            found.append(number)
        else:
            return found, "all"
        return found, "some"

    rewritten = translator.get_func(search)
    assert rewritten is not search and "_static.iterate(" in translator.get_code(search)
    for numbers in ([1, 6, 4], [6, 0, 4], []):
        assert rewritten(numbers, 3) == search(numbers, 3)


def test_what_cannot_be_translated_is_an_error_at_its_line(translator):
    def mixed(x):
        if layers.mean(x) > 0:
            x, mode = -x, "up"
        else:
            mode = "down"
        return x * len(mode)

    def filtered(x):
        return [x for _ in range(2) if layers.mean(x) > 0]

    with pytest.raises(NameError, match="mode") as caught:
        translator.get_program(mixed, INPUTS[0])
    assert "len(mode)" in str(caught.traceback[-1].statement)
    with pytest.raises(NotImplementedError, match="comprehension"):
        translator.get_program(filtered, INPUTS[0])


def test_translation_can_be_switched_off(translator, tmp_path):
    translator.enable(False)
    assert declarative(type)(INPUTS[0]) is np.ndarray
    with pytest.raises(AssertionError, match="nothing to save"):
        translator.save_inference_model(tmp_path)
