import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers, optimizer

X = {"x": np.ones((2, 1), "float32")}


def parameter(name, value):
    return layers.create_parameter(
        [1], "float32", name, None, False, fluid.initializer.Constant(value)
    )


def values(names="dg"):
    return [np.array(fluid.global_scope().find_var(name).get_tensor()).item() for name in names]


def two_tasks(first=None, second=None, **options):
    """Two losses over the same two parameters, each with an optimizer."""
    product = fluid.data("x", [None, 1]) * parameter("d", 2) * parameter("g", 3)
    losses = layers.mean(product), layers.mean(product * 2)
    updates = [
        optimizer.SGD(0.1, **options).minimize(loss, parameter_list=chosen)
        for loss, chosen in zip(losses, (first, second))
    ]
    fluid.Executor().run(fluid.default_startup_program())
    return losses, updates


KINDS = {
    "plain": lambda program, loss: program,
    "clone": lambda program, loss: program.clone(),
    "parsed": lambda program, loss: program.parse_from_string(program.desc.serialize_to_string()),
    "compiled": lambda program, loss: fluid.CompiledProgram(program),
    "parallel": lambda program, loss: fluid.CompiledProgram(program).with_data_parallel(
        loss.name, places=fluid.cpu_places(2)
    ),
}


@pytest.mark.parametrize("use_prune", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fetched_optimizer_is_the_only_one_that_runs(kind, use_prune):
    losses, updates = two_tasks()
    program = KINDS[kind](fluid.default_main_program(), losses[1])
    fluid.Executor().run(program, X, [losses[1], updates[1]], use_prune=use_prune)
    assert values() == pytest.approx([1.4, 2.6])
    fluid.Executor().run(program, X, [updates[0][0]], use_prune=use_prune)
    assert values() == pytest.approx([1.14, 2.46])


@pytest.mark.parametrize("kind", KINDS)
def test_use_prune_alone_keeps_every_optimizer_and_nothing_else(kind):
    losses, _ = two_tasks(["d"], ["g"])
    layers.increment(layers.create_global_var([1], 0, "float32", True, name="n"))
    fluid.Executor().run(fluid.default_startup_program())
    program = KINDS[kind](fluid.default_main_program(), losses[0])
    fluid.Executor().run(program, X, [losses[0]], use_prune=True)
    assert values("dgn") == pytest.approx([1.7, 2.6, 0])


def test_a_clone_for_testing_never_trains():
    losses, updates = two_tasks()
    for fetches in ([losses[0]], [losses[0], updates[0]]):
        fluid.Executor().run(None, X, fetches, use_prune=True)
        before = values()
        fluid.Executor().run(fluid.default_main_program().clone(True), X, fetches, use_prune=True)
        assert values() == before


def test_a_fetched_optimizer_keeps_its_clipping_and_decay():
    clip, decay = fluid.clip.GradientClipByValue(5), fluid.regularizer.L2Decay(1)
    _, updates = two_tasks(grad_clip=clip, regularization=decay)
    fluid.Executor().run(None, X, [updates[1]])
    assert values() == pytest.approx([2 - 0.1 * (5 + 2), 3 - 0.1 * (4 + 3)])


def test_an_inference_program_holds_no_earlier_update():
    two_tasks()
    out = fluid.default_main_program().global_block().var("d") * 2
    assert [op.type for op in fluid.default_main_program()._prune(out).global_block().ops] == [
        "scale"
    ]


def test_a_compiled_program_is_the_program_as_it_was_then():
    loss = layers.mean(parameter("d", 2) * 1)
    compiled = fluid.CompiledProgram(fluid.default_main_program())
    _, [(_, gradient)] = optimizer.SGD(1.0).minimize(loss)
    fluid.Executor().run(fluid.default_startup_program())
    fluid.Executor().run(compiled, fetch_list=[loss])
    assert values("d") == [2]
    assert fluid.Executor().run(compiled, fetch_list=[gradient]) == [1]


def test_a_clone_for_testing_keeps_everything_of_a_program_that_does_not_train():
    x = fluid.data("x", [None, 1])
    x.stop_gradient = False
    fetches = [*fluid.gradients(x * x, x), layers.exponential_decay(1.0, 1, 0.5)]
    clone = fluid.default_main_program().clone(for_test=True)
    fluid.Executor().run(fluid.default_startup_program())
    for expected in (1, 0.5):
        gradient, rate = fluid.Executor().run(clone, X, fetches)
        assert (gradient.tolist(), rate) == ([[2], [2]], expected)
