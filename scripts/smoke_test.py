"""What differs most between systems: compiled kernels, loaders with workers, and saving beside a
reader. `make wine` runs it on a Python for Windows. If LAC is installed, that runs too.
"""

import importlib.util
import multiprocessing
import sys
import tempfile
import warnings

import numpy as np

import refluid
from refluid import fluid

SAVES = 100


def tagger():
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    gates = fluid.layers.fc(fluid.layers.embedding(words, [50, 64]), 3 * 64)
    return fluid.layers.fc(fluid.layers.dynamic_gru(gates, 64), 5)


def keep_loading(folder, has_loaded, should_stop):
    while not should_stop.is_set():
        refluid.load(folder)
        has_loaded.set()


def save_beside_a_reader(folder):
    out, executor = tagger(), fluid.Executor()
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(folder, ["words"], [out], executor)
    has_loaded, should_stop = events = multiprocessing.Event(), multiprocessing.Event()
    reader = multiprocessing.Process(target=keep_loading, args=(folder, *events), daemon=True)
    reader.start()
    assert has_loaded.wait(120), "the reader did not start"
    with warnings.catch_warnings(action="error"):
        for _ in range(SAVES):
            fluid.io.save_inference_model(folder, ["words"], [out], executor)
    should_stop.set()
    reader.join()
    assert reader.exitcode == 0, "a load failed"
    print(f"{SAVES} saves succeeded beside a reader")


def serve(folder):
    exact, rough = (refluid.load(folder, precision=p)([range(40)]) for p in ("float32", "int8"))
    np.testing.assert_allclose(rough, exact, atol=0.01)
    print("The compiled kernels run")


def load_with_workers():
    with fluid.dygraph.guard():
        loader = fluid.io.DataLoader(np.eye(4)[:, None], batch_size=2, num_workers=2)
        assert sum(x.numpy().sum() for [x] in loader) == 4
    print("A loader with workers runs")


def tag_with_lac():
    refluid.install()
    from LAC import LAC

    assert LAC().run("百度是一家高科技公司")[1] == ["ORG", "v", "m", "n", "n"]
    print("LAC tags a sentence")


if __name__ == "__main__":
    print(sys.platform, sys.version)
    with tempfile.TemporaryDirectory() as scratch:
        save_beside_a_reader(scratch)
        serve(scratch)
    load_with_workers()
    if importlib.util.find_spec("LAC"):
        tag_with_lac()
