import numpy as np
import pytest
from op_table import Case, Sparse, each, integers, randn, table_test, uniform

from refluid import fluid
from refluid.backends.cpu.kernels.optimizers import SMALLEST
from refluid.ops import apply

RATE, norm = np.array([0.1]), np.linalg.norm
POWERS = {"Beta1Pow": np.array([0.81]), "Beta2Pow": np.array([0.9])}


def dense(grad):
    table = np.zeros((grad.height, *grad.values.shape[1:]))
    np.add.at(table, grad.rows, grad.values)
    return table


def adam(p, g, m, s, beta1=0.875, rows=..., sparse=False):
    ahead = 0.81 * beta1, 0.9 * 0.75
    power1, power2 = ahead if sparse else (0.81, 0.9)
    mean, square = beta1 * m + (1 - beta1) * g, 0.75 * s + 0.25 * g * g
    new = {"ParamOut": p.copy(), "Moment1Out": m.copy(), "Moment2Out": s.copy()}
    stepped = p - 0.1 * (1 - power2) ** 0.5 / (1 - power1) * mean / (square**0.5 + 1e-8)
    for array, value in zip(new.values(), (stepped, mean, square)):
        array[rows] = value[rows]
    return new | {"Beta1PowOut": ahead[:1], "Beta2PowOut": ahead[1:]}


def shrunk(x):
    return np.sign(x) * np.maximum(abs(x) - 0.1 * 2, 0) / (1 + 0.1 * 3)


def tuned_rows(height, width):
    """Rows for the operators that have tuned kernels, which only large parameters reach."""
    p, g, m, s = (*randn(3, height, width), uniform(0.5, 1, height, width))
    rows = [height - 1, 0, height - 1, *integers(height, height // 3)]
    sparse = Sparse(rows, randn(len(rows), width), height)
    no_rows = Sparse([], randn(0, width), height)
    step, velocity = {"Param": p, "LearningRate": RATE}, 0.8 * m + g
    moments = step | POWERS | {"Moment1": m, "Moment2": s, "beta1": 0.875, "beta2": 0.75}
    return [
        Case("sgd", **step, Grad=g, expect=p - 0.1 * g),
        Case("sgd", **step, Grad=sparse, expect=p - 0.1 * dense(sparse)),
        Case("sgd", **step, Grad=no_rows, expect=p),
        Case("sgd", **step, Grad=g[1:], raises="Grad is"),
        Case("momentum", **step, Grad=g, Velocity=m, mu=0.8, expect={"VelocityOut": velocity}),
        Case(
            "momentum",
            **step,
            Grad=g,
            Velocity=m,
            mu=0.8,
            use_nesterov=True,
            expect=p - 0.1 * (g + 0.8 * velocity),
        ),
        Case(
            "momentum",
            **step,
            Grad=sparse,
            Velocity=m,
            mu=0.8,
            expect=p - 0.1 * (0.8 * m + dense(sparse)),
        ),
        Case("adam", **moments, Grad=g, lazy_mode=each(False, True), expect=adam(p, g, m, s)),
        Case("adam", **moments, Grad=g, Beta1Tensor=np.array([0.5]), expect=adam(p, g, m, s, 0.5)),
        Case("adam", **moments, Grad=sparse, expect=adam(p, dense(sparse), m, s, sparse=True)),
        Case("adam", **moments, Grad=no_rows, expect=adam(p, 0 * g, m, s, sparse=True)),
        Case(
            "adam",
            **moments,
            Grad=sparse,
            lazy_mode=True,
            expect=adam(p, dense(sparse), m, s, sparse=True, rows=rows),
        ),
    ]


def plain_rows():
    p, g, m = randn(3, 4, 3)
    s, u = uniform(2, 3, 2, 4, 3)
    sparse = Sparse([2, 0, 2], randn(3, 3), 4)
    step, rows = {"Param": p, "Grad": g, "LearningRate": RATE}, dense(sparse)
    lars = 0.8 * m + 0.1 * 0.5 * norm(p) / (norm(g) + 0.25 * norm(p)) * (g + 0.25 * p)
    lamb = (0.9 * m + 0.1 * g) / ((0.999 * s + 0.001 * g * g) ** 0.5 + 1e-6) + 0.25 * p
    square, mean = 0.9 * s + 0.1 * g * g, 0.9 * m / 4 + 0.1 * g
    steps = 0.9 * u + 0.1 * g * g * (u + 1e-6) / (square + 1e-6)
    linear = m + g - ((s + g * g) ** 0.5 - s**0.5) / 0.1 * p
    ftrl = (abs(linear) > 1) * (np.sign(linear) - linear) / ((s + g * g) ** 0.5 / 0.1 + 4)
    rms = step | {"Moment": u, "MeanSquare": s, "momentum": 0.5}
    return [
        Case(
            "lars_momentum",
            **step,
            Velocity=m,
            mu=0.8,
            lars_coeff=0.5,
            lars_weight_decay=0.25,
            expect=p - lars,
        ),
        Case(
            "lamb",
            **step,
            **POWERS,
            Moment1=m,
            Moment2=s,
            weight_decay=0.25,
            expect=p - 0.1 * norm(p) / norm(lamb) * lamb,
        ),
        Case(
            "adamax",
            **step,
            Moment=m,
            InfNorm=u / 4,
            Beta1Pow=np.array([0.5]),
            expect=p - 0.2 * (0.9 * m + 0.1 * g) / np.maximum(abs(g), 0.999 * u / 4),
        ),
        Case("adagrad", **step, Moment=s, expect=p - 0.1 * g / (s + g * g) ** 0.5),
        Case(
            "adagrad",
            **step | {"Grad": sparse},
            Moment=s,
            expect={"ParamOut": p - 0.1 * rows / (s + rows**2) ** 0.5, "MomentOut": s + rows**2},
        ),
        Case("decayed_adagrad", **step, Moment=s, decay=0.9, expect=p - 0.1 * g / square**0.5),
        Case(
            "adadelta",
            Param=p,
            Grad=g,
            AvgSquaredGrad=s,
            AvgSquaredUpdate=u,
            rho=0.9,
            expect={"ParamOut": p - g * (steps / square) ** 0.5, "AvgSquaredUpdateOut": steps},
        ),
        Case("rmsprop", **rms, MeanGrad=m, expect=p - u / 2 - 0.1 * g / square**0.5),
        Case(
            "rmsprop",
            **rms,
            MeanGrad=m / 4,
            centered=True,
            expect=p - u / 2 - 0.1 * g / (square - mean**2) ** 0.5,
        ),
        Case("rmsprop", **rms, centered=True, raises="MeanGrad must be given"),
        Case(
            "ftrl",
            **step,
            SquaredAccumulator=s,
            LinearAccumulator=m,
            l1=1.0,
            l2=2.0,
            expect={"ParamOut": ftrl, "LinearAccumOut": linear},
        ),
        Case("proximal_gd", **step, l1=2.0, l2=3.0, expect=shrunk(p - 0.1 * g)),
        Case(
            "proximal_adagrad",
            **step,
            Moment=s,
            l1=2.0,
            l2=3.0,
            expect=shrunk(p - 0.1 * g / (s + g * g) ** 0.5),
        ),
        Case("dpsgd", **step, clip=0.5, sigma=0.0, expect=p - 0.1 * g * 0.5 / norm(g)),
        Case("dpsgd", **step, clip=0.0, raises="must be positive"),
        Case("sgd", **step | {"LearningRate": randn(2)}, raises="one number, not 2"),
        Case(
            "adam",
            **step,
            **POWERS | {"Beta1Pow": np.ones(1)},
            Moment1=m,
            Moment2=s,
            raises="below 1",
        ),
    ]


def average_rows():
    p, a, b, c = randn(4, 2, 3)
    given = {"param": p, "in_sum_1": a, "in_sum_2": b, "in_sum_3": c, "average_window": 0.5}
    given |= {"in_num_accumulates": np.array([2]), "in_old_num_accumulates": np.array([7])}
    given |= {"in_num_updates": np.array([9]), "min_average_window": 2}
    return [
        Case(
            "average_accumulates",
            **given,
            max_average_window=4,
            expect={"out_sum_1": a + p, "out_sum_3": c, "out_num_accumulates": [3]},
        ),
        Case(
            "average_accumulates",
            **given,
            max_average_window=3,
            expect={"out_sum_3": a + b + p, "out_old_num_accumulates": [3]},
        ),
        Case(
            "average_accumulates",
            **given | {"in_num_updates": np.array([16383])},
            max_average_window=9,
            expect={"out_sum_1": 0 * a, "out_sum_2": a + b + p},
        ),
        Case("average_accumulates", **given, max_average_window=1, raises="exceeds the max"),
    ]


CASES = [*tuned_rows(5, 3), *tuned_rows(SMALLEST // 37 + 1, 37), *plain_rows(), *average_rows()]
test_op = table_test(CASES)


def test_dpsgd_adds_noise_of_the_stated_deviation():
    with fluid.dygraph.guard():
        zero, one = (fluid.dygraph.to_variable(np.array([x])) for x in (0.0, 1.0))
        step = {"Param": zero, "Grad": zero, "LearningRate": one, "sigma": 6.0, "batch_size": 2.0}
        noise = [float(apply("dpsgd", **step, seed=7919 * seed)) for seed in range(1, 400)]
    assert np.std(noise) == pytest.approx(3, rel=0.15)
