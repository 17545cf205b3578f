import numpy as np

from refluid import fluid
from refluid.fluid import layers


def test_a_crf_learns_the_tags_that_it_then_decodes():
    x = fluid.data("x", [None, 3], lod_level=1)
    label = fluid.data("label", [None, 1], "int64", lod_level=1)
    emission, crf = layers.fc(x, 3), fluid.ParamAttr(name="crf")
    cost = layers.linear_chain_crf(emission, label, crf)
    f1 = layers.chunk_eval(layers.crf_decoding(emission, crf), label, "IOB", 1)[2]
    fluid.optimizer.SGD(0.3).minimize(layers.mean(cost))

    tags, place = np.array([0, 1, 2, 0, 0, 1, 1]), fluid.CPUPlace()
    arrays = {"x": np.eye(3, dtype="float32")[tags], "label": tags[:, None]}
    feed = {name: fluid.create_lod_tensor(rows, [[3, 4]], place) for name, rows in arrays.items()}
    executor = fluid.Executor(place)
    executor.run(fluid.default_startup_program())
    costs, scores = zip(*(executor.run(feed=feed, fetch_list=[cost, f1]) for _ in range(30)))
    assert costs[-1].sum() < costs[0].sum() / 4
    assert scores[-1] == 1


def test_a_crf_that_prefers_nothing_makes_every_path_as_likely():
    x, label = fluid.data("x", [None, 3], lod_level=1), fluid.data("label", [None, 1], "int64", 1)
    cost = layers.linear_chain_crf(x, label, fluid.initializer.Constant(0))
    tags, place = np.array([[0], [1], [2], [0], [0]]), fluid.CPUPlace()
    arrays = {"x": np.zeros((5, 3), "float32"), "label": tags}
    feed = {name: fluid.create_lod_tensor(rows, [[2, 3]], place) for name, rows in arrays.items()}
    fluid.Executor().run(fluid.default_startup_program())
    (got,) = fluid.Executor().run(feed=feed, fetch_list=[cost])
    np.testing.assert_allclose(got, np.log([[3**2], [3**3]]), rtol=1e-6)


def test_chunks_are_scored_and_counted():
    guess, label, length = (
        layers.assign(np.int64(a)) for a in ([[0, 1, 2, 0]], [[0, 1, 2, 2]], [4])
    )
    scores = layers.chunk_eval(guess, label, "IOB", 1, seq_length=length)
    got = fluid.Executor().run(fetch_list=list(scores))
    np.testing.assert_allclose(np.ravel(got), [1 / 2, 1, 2 / 3, 2, 1, 1], rtol=1e-6)
