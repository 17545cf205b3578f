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
