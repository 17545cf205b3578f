"""A small tagger for the tests of saving, loading and serving."""

import os

import numpy as np

from refluid import fluid
from refluid.fluid import layers

IDS = np.array([[3], [1], [4], [1], [5]], "int64")
LOD = [[0, 2, 5]]


class Tagger:
    """Embedding, GRU and `fc`, with an optimizer, started in the global scope."""

    def __init__(self, vocabulary=50):
        self.main, self.startup = fluid.Program(), fluid.Program()
        with fluid.program_guard(self.main, self.startup), fluid.unique_name.guard():
            words = fluid.data("words", [None, 1], "int64", lod_level=1)
            embedded = layers.embedding(words, [vocabulary, 16], param_attr="table")
            hidden = layers.dynamic_gru(layers.fc(embedded, 24, param_attr="input/w"), 8)
            self.scores = layers.fc(hidden, 4, param_attr="output")
            self.test = self.main.clone(for_test=True)
            fluid.optimizer.Adam(0.1).minimize(layers.mean(self.scores))
        self.executor = fluid.Executor(fluid.CPUPlace())
        self.executor.run(self.startup)

    def run(self, program=None, target=None):
        feed = {"words": fluid.create_lod_tensor(IDS, [[2, 3]], fluid.CPUPlace())}
        fetch = [self.scores if target is None else target]
        return np.array(self.executor.run(program or self.test, feed, fetch, return_numpy=False)[0])

    def export(self, folder, **options):
        arguments = folder, ["words"], [self.scores], self.executor, self.main
        return fluid.io.save_inference_model(*arguments, **options)

    def state(self):
        """A copy of every persistable value."""
        names = [var.name for var in fluid.io.get_program_persistable_vars(self.main)]
        return {name: np.array(fluid.global_scope().var(name).get_tensor()) for name in names}

    def fill(self, value):
        state = {name: np.full_like(array, value) for name, array in self.state().items()}
        fluid.set_program_state(self.main, state)


def in_child(work):
    """The exit code of a forked process that returns it from `work`."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    code = 255
    try:
        code = work()
    finally:
        os._exit(code)


def predictor_for(*paths):
    return fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(*paths))


def predict(predictor, ids=IDS, lod=LOD):
    return predictor.run([fluid.core.PaddleTensor(ids, lod=lod)])[0].as_ndarray()


def predict_zero_copy(predictor, ids=IDS, lod=LOD):
    words = predictor.get_input_tensor("words")
    words.set_lod(lod)
    words.copy_from_cpu(ids)
    predictor.zero_copy_run()
    return predictor.get_output_tensor(predictor.get_output_names()[0]).copy_to_cpu()


def save_table_imperatively(tagger, folder):
    table = tagger.state()["table"]
    with fluid.dygraph.guard():
        weight = fluid.dygraph.Linear(*table.shape).weight
        weight.set_value(table)
        fluid.save_dygraph({"table": weight}, folder / "layer")


# name: (save, load), each a function of a Tagger and a folder
CHECKPOINTS = {
    "separate": (
        lambda t, folder: fluid.io.save_persistables(t.executor, folder, t.main),
        lambda t, folder: fluid.io.load_persistables(t.executor, folder, t.main),
    ),
    "combined": (
        lambda t, folder: fluid.io.save_persistables(t.executor, folder, t.main, "all"),
        lambda t, folder: fluid.io.load_persistables(t.executor, folder, t.main, "all"),
    ),
    "pickles": (
        lambda t, folder: fluid.save(t.main, folder / "state"),
        lambda t, folder: fluid.load(t.main, folder / "state"),
    ),
}
WAYS_TO_SAVE = CHECKPOINTS | {
    "state dictionary": (
        save_table_imperatively,
        lambda t, folder: fluid.set_program_state(t.main, fluid.load_dygraph(folder / "layer")[0]),
    ),
    "inference model": (
        Tagger.export,
        lambda t, folder: fluid.io.load_inference_model(folder, t.executor),
    ),
    "combined inference model": (
        lambda t, folder: t.export(folder, params_filename="all"),
        lambda t, folder: fluid.io.load_inference_model(folder, t.executor, None, "all"),
    ),
}
