"""Every tuned kernel keeps inside its arrays, and lets NaN through as its reference kernel does."""

import inspect
import runpy
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from op_table import (
    Case,
    Ragged,
    Sparse,
    each,
    gradients_too,
    integers,
    kernels_match_reference,
    ragged,
    randn,
    uniform,
)

from refluid import fluid
from refluid.backends.cpu import jit, pool

MARGIN = 512  # bytes, a multiple of the widest vector
GUARD = 0xFF  # NaN as a float, so a stray read spoils the result; and -1 as an index

LENGTHS, WIDTH = [0, 31, 1, 0, 18], 37
STEP = {"Param": randn(450, WIDTH), "LearningRate": np.array([0.1])}
DENSE, SPARSE = randn(450, WIDTH), Sparse([449, 0, 7, 449], randn(4, WIDTH), 450)
MOMENTS = {"Moment1": randn(450, WIDTH), "Moment2": uniform(1, 2, 450, WIDTH)}
POWERS = {"Beta1Pow": np.array([0.9]), "Beta2Pow": np.array([0.99])}
CRF = {"Emission": ragged(LENGTHS, width=WIDTH), "Transition": randn(WIDTH + 2, WIDTH)}
TABLE = [
    Case(
        "gru",
        Input=ragged(LENGTHS, width=3 * WIDTH),
        H0=each(None, randn(5, WIDTH)),
        Weight=randn(WIDTH, 3 * WIDTH) / 6,
        Bias=randn(1, 3 * WIDTH),
    ),
    Case(
        "gru_unit",
        Input=randn(50, 3 * WIDTH),
        HiddenPrev=randn(50, WIDTH),
        Weight=randn(WIDTH, 3 * WIDTH) / 6,
    ),
    Case(
        "lstm",
        Input=ragged(LENGTHS, width=4 * WIDTH),
        Weight=randn(WIDTH, 4 * WIDTH) / 6,
        Bias=randn(1, 7 * WIDTH),
        is_reverse=True,
    ),
    *(
        Case(
            f"trainable_{cell}",
            X=ragged(LENGTHS, width=5),
            Projection=[randn(5, gates * WIDTH)] * 2,
            Weight=[randn(WIDTH, gates * WIDTH) / 6] * 2,
            Bias=[randn(1, biases * WIDTH)] * 2,
            backwards=[False, True],
        )
        for cell, gates, biases in [("gru", 3, 3), ("lstm", 4, 7)]
    ),
    Case("crf_decoding", **CRF),
    Case("linear_chain_crf", **CRF, Label=ragged(LENGTHS, rows=integers(WIDTH, 50, 1))),
    Case(
        "fused_elemwise_activation",
        X=DENSE,
        Y=each(randn(WIDTH), randn(450, WIDTH)),
        functor_list=each(["relu", "elementwise_add"], ["elementwise_mul", "tanh"]),
    ),
    Case("sgd", **STEP, Grad=each(DENSE, SPARSE)),
    Case("momentum", **STEP, Grad=DENSE, Velocity=randn(450, WIDTH), mu=0.9),
    Case("adam", **STEP, **MOMENTS, **POWERS, Grad=each(DENSE, SPARSE)),
]
LARGE = sorted(Path(__file__).parents[1].glob("backends/cpu/kernels/test_*.py"))
assert LARGE
for module in (runpy.run_path(str(path)) for path in LARGE):
    TABLE += module.get("CASES", []) + module.get("TABLE", [])
every_case = pytest.mark.parametrize(
    "case", [c for row in TABLE for c in row.expanded() if not c.raises], ids=lambda case: case.op
)


def guarded(array, extent):
    """`array` as a view of a copy of `extent`, which has guards before, within and after it."""
    low, high = np.lib.array_utils.byte_bounds(extent)
    buffer = np.full(high - low + 3 * MARGIN, GUARD, np.uint8)
    shift = MARGIN + (low - buffer.ctypes.data) % MARGIN - low  # keeps the alignment
    view, copy = (
        np.ndarray(each.shape, each.dtype, buffer, each.ctypes.data + shift, each.strides)
        for each in (array, extent)
    )
    copy[...] = extent
    return view, copy, buffer


def call_with_guards(compiled, *arguments):
    """A kernel may write only to the view that it is given, and read only that view's buffer."""
    moved, parameters = {}, inspect.signature(compiled.function).parameters.values()
    for parameter, array in zip(parameters, arguments, strict=True):
        if type(array) is np.ndarray and array.size:
            is_output = get_args(parameter.annotation)[1].mutable and array.flags.writeable
            extent = array.base if type(array.base) is np.ndarray and not is_output else array
            moved[parameter.name] = *guarded(array, extent), array if is_output else None
    given = [moved.get(p.name, [a])[0] for p, a in zip(parameters, arguments)]
    result = compiled.dispatcher(*given)
    for name, (view, copy, buffer, output) in moved.items():
        if output is not None:
            output[...] = view
        copy.view(f"i{copy.itemsize}")[...] = -1
        assert (buffer == GUARD).all(), f"{compiled.function} wrote outside {name}"
    return result


def share_in_turns(kernel, work, *arguments, count=0):
    for index in range(count := count or pool.parts(work)):
        kernel(*arguments, (index, count))


@every_case
def test_guards_round_every_array_stay_unread_and_unwritten(case, monkeypatch):
    monkeypatch.setattr(jit.Compiled, "__call__", call_with_guards)
    monkeypatch.setattr(pool, "_configured", lambda: 3)
    monkeypatch.setattr(pool, "GRAIN", 1)
    monkeypatch.setattr(pool, "PART_GRAIN", 1)
    # Tasks may share an output, which is copied whole, so they take turns.
    monkeypatch.setattr(pool, "run", lambda tasks, count=None: [task() for task in tasks])
    monkeypatch.setattr(pool, "share", share_in_turns)
    kernels_match_reference(case, forcing=[True])


@every_case
def test_a_nan_reaches_the_same_places(case, forced):
    with gradients_too(case) as (inputs, fetches, run):
        first = next(iter(inputs.values()))  # a copy, if it holds floats
        array = first.rows if isinstance(first, Ragged) else first
        if array.dtype.kind == "f":
            array.flat[array.size // 2 + 1] = np.nan
        for fetch, *results in zip(fetches, run(fetches), run(fetches, optimize=False)):
            tuned, plain = (np.isnan(result.data) for result in results)
            if "pool" in case.op and "@GRAD" in fetch.name:  # no one place holds a NaN maximum
                assert tuned.sum() == plain.sum()
            elif "conv2d" in case.op:  # Winograd's method mixes the pixels of a tile
                assert (tuned >= plain).all() and tuned.any() == plain.any()
            else:
                np.testing.assert_array_equal(tuned, plain, fetch.name)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("spoilt", [False, True], ids=["guards", "nan"])
def test_the_kernels_that_only_a_whole_network_reaches(cell, spoilt, monkeypatch):
    """A recurrence fused with its embedding, and the gradient of a max-pooled convolution."""
    fluid.default_startup_program().random_seed = 1
    layers, words = fluid.layers, fluid.data("words", [None, 1], "int64", 1)
    embedded = layers.embedding(words, [20, WIDTH], param_attr="table")
    if cell == "gru":
        states = layers.dynamic_gru(layers.fc(embedded, 3 * WIDTH), WIDTH)
    else:
        states = layers.dynamic_lstm(layers.fc(embedded, 4 * WIDTH), 4 * WIDTH)[0]
    pooled = layers.sequence_pool(layers.sequence_conv(embedded, 35), "max")
    executor, scope = fluid.Executor(), fluid.global_scope()
    executor.run(fluid.default_startup_program())
    fetches = [states] if spoilt else [states, *fluid.gradients(pooled, embedded)]
    if spoilt:
        table = np.array(scope.var("table").get_tensor())
        table[7, 3] = np.nan
        scope.var("table").get_tensor().set(table)
    # No three words recur, since rounding would decide which of two equal windows is the maximum.
    ids = np.stack(np.divmod(np.arange(150), 20), 1).reshape(300, 1)
    feed = {"words": fluid.create_lod_tensor(ids, [[0, 3, 297]], fluid.CPUPlace())}
    monkeypatch.setattr(jit.Compiled, "__call__", call_with_guards)
    results = []
    for optimize in "110":  # the second run recalls the rows that the first projected
        monkeypatch.setenv("REFLUID_OPTIMIZE", optimize)
        results.append([executor.run(None, feed, [f], return_numpy=False)[0] for f in fetches])
    for first, second, plain in zip(*results):
        assert np.isnan(plain).any() == spoilt
        np.testing.assert_allclose([first, second], [plain, plain], atol=1e-4)
