"""Builds and trains random programs on whatever `paddle.fluid` is: `programs.py SEED COUNT FILE`.

FILE gets one line of JSON for each seed. This runs on Python 3.7 too.
"""

import contextlib
import json
import sys

import numpy as np
import paddle.fluid as fluid
from steps import STEPS, Value

layers, VOCABULARY, CLASSES, RUNS = fluid.layers, 7, 3, 3


class Builder:
    """The choices of one program. Building it again repeats them, with the same parameters."""

    def __init__(self, seed):
        self.seed, self.parameters, self.names = seed, [], []
        self.static = seed % 3 != 0
        self.dtype = "float64" if self.static and seed % 5 == 0 else "float32"

    def pick(self, *options):
        return options[self.random.randint(len(options))]

    def between(self, low, high):
        return int(self.random.randint(low, high + 1))

    def axis(self, x):
        return self.between(1, len(x.shape) - 1)

    def like(self, x):
        return self.pick(*[value for value in self.values if value.shape == x.shape])

    def attr(self):
        regularizer = self.pick(None, None, fluid.regularizer.L2Decay(0.1))
        return fluid.ParamAttr(
            initializer=fluid.initializer.Uniform(-0.5, 0.5, self.between(1, 999)),
            learning_rate=self.pick(1.0, 1.0, 0.5),
            regularizer=regularizer,
        )

    def parameter(self, shape):
        attr = self.attr()
        if self.used == len(self.parameters):
            self.parameters.append(layers.create_parameter(list(shape), self.dtype, attr=attr))
        self.used += 1
        return self.parameters[self.used - 1]

    def input(self, name, shape, run, dtype=None, high=None):
        """An input of the program. Its rows and their LoD change from run to run."""
        dtype, is_ragged, checked = dtype or self.dtype, shape[0] == "steps", self.pick(True, False)

        def batch(run):
            lengths = np.random.RandomState([self.seed, run]).randint(1, 5, 2 + run).tolist()
            random = np.random.RandomState([self.seed, run, len(name)])
            sizes = (sum(lengths) if is_ragged else len(lengths), *shape[1:])
            rows = (random.randint(0, high, sizes) if high else random.randn(*sizes)).astype(dtype)
            if high:  # unless an id repeats, Fluid's sparse momentum skips rows
                rows[-1] = rows[0]
            return fluid.create_lod_tensor(rows, [lengths], fluid.CPUPlace()) if is_ragged else rows

        if not self.static:
            return fluid.dygraph.to_variable(batch(run))
        self.feeds[name] = batch
        if checked:
            return fluid.data(name, [None, *shape[1:]], dtype, int(is_ragged))
        return layers.data(name, shape[1:], dtype=dtype, lod_level=int(is_ragged))

    def first_values(self, run):
        shape = ("batch", *(self.between(1, 4) for _ in range(self.between(1, 3))))
        x = self.input("x", shape, run)
        yield Value(x + self.parameter(shape[1:]), shape)
        if self.static and self.dtype == "float32" and self.pick(True, True, False):
            ids = self.input("ids", ("steps", 1), run, "int64", VOCABULARY)
            size, is_sparse = [VOCABULARY, self.between(1, 4)], self.pick(True, False)
            for _ in range(self.between(1, 2)):  # a shared table sums its gradients
                rows = layers.embedding(ids, size, is_sparse, param_attr="table", dtype=self.dtype)
                yield Value(rows, ("steps", size[1]))

    def build(self, run=0):
        """The loss. `values` has what led to it, and `names` the step behind each."""
        self.random, self.used, self.feeds = np.random.RandomState(self.seed), 0, {}
        self.values = list(self.first_values(run))
        self.names, count = ["input"] * len(self.values), self.between(5, 12)
        while len(self.values) < count:
            function, ranks, rows, static = self.pick(*STEPS)
            x = self.pick(*self.values[-3:])
            if len(x.shape) in ranks and x.shape[0] in rows and (self.static or not static):
                self.names.append(function.__name__)
                self.values.append(function(self, x))
        return self.loss(run)

    def loss(self, run):
        terms = [layers.mean(layers.sin(value.variable)) for value in self.values]
        x = self.pick(*[value for value in self.values if value.shape[0] == "batch"])
        width = int(np.prod(x.shape[1:]))
        logits = layers.mul(x.variable, self.parameter((width, CLASSES)))
        label = self.input("label", ("batch", 1), run, "int64", CLASSES)
        cost = self.pick(
            lambda: layers.softmax_with_cross_entropy(logits, label),
            lambda: layers.cross_entropy(layers.softmax(logits), label),
            lambda: layers.mse_loss(
                logits, fluid.layers.one_hot(label, CLASSES).astype(self.dtype)
            ),
        )
        return layers.sums([*terms, layers.mean(cost())])

    def optimizer(self):
        """Large epsilons keep a gradient that is only rounding error from becoming a whole step."""
        clip, decay, known = fluid.clip, fluid.regularizer, fluid.optimizer
        options = {
            "parameter_list": None if self.static else self.parameters,
            "regularization": self.pick(None, None, decay.L2Decay(0.05), decay.L1Decay(0.05)),
            "grad_clip": self.pick(
                None,
                clip.GradientClipByValue(0.1),
                clip.GradientClipByNorm(0.2),
                clip.GradientClipByGlobalNorm(0.3),
            ),
        }
        if self.dtype == "float64":  # Fluid's other methods and its norms take only float32
            return known.SGD(0.1, options["parameter_list"], options["regularization"])
        make = self.pick(
            lambda: known.SGD(0.1, **options),
            lambda: known.Momentum(0.1, 0.9, use_nesterov=self.pick(True, False), **options),
            lambda: known.Adam(0.05, epsilon=0.01, **options),
            lambda: known.Adagrad(0.05, 0.01, **options),
            lambda: known.RMSProp(0.01, epsilon=0.01, momentum=0.5, **options),
        )
        return make()


def described(tensor, lod=()):
    array = np.array(tensor)
    facts = {"dtype": array.dtype.name, "shape": array.shape, "lod": lod}
    return dict(facts, values=array.ravel().tolist())


def train_program(builder, results):
    fluid.default_startup_program().random_seed = 1
    loss = builder.build()
    parameters = fluid.default_main_program().all_parameters()
    builder.optimizer().minimize(loss)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fetches = [value.variable for value in builder.values] + [loss, *parameters]
    names = [*builder.names, "loss", *(parameter.name for parameter in parameters)]
    for run in range(RUNS):
        feed = {name: batch(run) for name, batch in builder.feeds.items()}
        tensors = executor.run(feed=feed, fetch_list=fetches, return_numpy=False)
        for index, (name, tensor) in enumerate(zip(names, tensors)):
            lod = tensor.recursive_sequence_lengths()
            results[f"run {run}, value {index} ({name})"] = described(tensor, lod)


def train_imperatively(builder, results):
    optimizer = None
    for run in range(RUNS):
        loss = builder.build(run)
        optimizer = optimizer or builder.optimizer()
        loss.backward()
        optimizer.minimize(loss)
        fetches = [value.variable for value in builder.values] + [loss, *builder.parameters]
        names = [*builder.names, "loss", *["parameter"] * len(builder.parameters)]
        for index, (name, variable) in enumerate(zip(names, fetches)):
            results[f"run {run}, value {index} ({name})"] = described(variable.numpy())
        for parameter in builder.parameters:
            parameter.clear_gradient()


def outcome(seed):
    builder, results, error = Builder(seed), {}, None
    programs = fluid.program_guard(fluid.Program(), fluid.Program())
    mode = contextlib.nullcontext() if builder.static else fluid.dygraph.guard(fluid.CPUPlace())
    with programs, fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard(), mode:
        try:
            (train_program if builder.static else train_imperatively)(builder, results)
        except Exception as raised:  # what an engine refuses is part of the outcome
            error = f"{type(raised).__name__}: {' '.join(str(raised).split())[-400:]}"
    return {"seed": seed, "steps": builder.names, "results": results, "error": error}


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    with open(sys.argv[3], "w") as file:
        for seed in range(first, first + count):
            print(json.dumps(outcome(seed)), file=file, flush=True)
