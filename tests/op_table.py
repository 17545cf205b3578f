"""Operator tests as tables: each row is one call, and every check runs on every row.

    CASES = [
        Case("softmax", X=randn(3, 4), axis=each(-1, 0), expect=some_numpy_function),
        Case("mul", X=randn(2, 3), Y=randn(4, 5), raises="3 columns"),
    ]
    test_op = table_test(CASES)

Float inputs are float64, so that finite differences are exact enough; the check of the tuned
kernels casts them to float32.
"""

import contextlib
import itertools
import math
import re
import runpy
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from refluid import fluid
from refluid.autodiff.rules import NoDerivative, need_derivative
from refluid.compiler import unsupported
from refluid.ops import Context, apply_all, lookup
from refluid.runtime import node_gradients, tape
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan
from refluid.values import SparseRows


def randn(*shape):
    """Normal values, the same on every run whichever tests are collected."""
    return np.random.default_rng([*shape, _line()]).standard_normal(shape)


def uniform(low, high, *shape):
    return np.random.default_rng([*shape, _line()]).uniform(low, high, shape)


def integers(high, *shape):
    return np.random.default_rng([*shape, _line()]).integers(0, high, shape)


def _line():
    """A seed that differs for each call in a table."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return frame.f_lineno * 1000 + frame.f_lasti % 1000


@dataclass
class Ragged:
    rows: np.ndarray
    lengths: list


def ragged(*lengths, width=3, rows=None):
    """An input with a LoD: one list of lengths per level, and random rows unless given."""
    return Ragged(randn(sum(lengths[-1]), width) if rows is None else np.asarray(rows), [*lengths])


@dataclass
class Sparse:
    """A SelectedRows input."""

    rows: list
    values: np.ndarray
    height: int


class each(tuple):
    """Several values of one argument: the row stands for every combination."""

    def __new__(cls, *values):
        return super().__new__(cls, values)


class Case:
    """An operator with its inputs and attributes, by their names.

    `expect` is the first output, a dict of outputs by slot, or a function that gives either from
    the input arrays, in the order written. `lod` is the first output's lengths. `raises` is a
    pattern for the error. `smooth=False` is for a row where finite differences mean nothing.
    """

    def __init__(self, op, /, expect=None, lod=None, raises=None, smooth=True, **arguments):
        self.op, self.arguments = op, arguments
        self.expect, self.lod, self.raises, self.smooth = expect, lod, raises, smooth

    def expanded(self):
        options = [v if isinstance(v, each) else [v] for v in self.arguments.values()]
        for values in itertools.product(*options):
            chosen = dict(zip(self.arguments, values))
            yield Case(self.op, self.expect, self.lod, self.raises, self.smooth, **chosen)

    def inputs(self, dtype="float64"):
        """The inputs by a name of their own, with floats in this dtype."""
        named = {}
        for slot, given in self.arguments.items():
            if slot in lookup(self.op).inputs and given is not None:
                for i, value in enumerate(given if isinstance(given, list) else [given]):
                    array = _array(value)
                    narrowed = array.astype(dtype) if array.dtype == "float64" else array
                    named[f"{slot}.{i}"] = _with_array(value, narrowed)
        return named

    def call(self, variables):
        """Apply the operator, and return its outputs by slot and index."""
        kind, slots = lookup(self.op), {}
        for name, variable in variables.items():
            slots.setdefault(name.rpartition(".")[0], []).append(variable)
        attrs = {key: value for key, value in self.arguments.items() if key not in kind.inputs}
        outputs = apply_all(self.op, **slots, **attrs)
        return {
            (slot, i): variable
            for slot, given in outputs.items()
            for i, variable in enumerate(given if isinstance(given, list) else [given])
            if variable is not None and not kind.outputs[slot].scratch
        }

    def varied(self, inputs):
        """The names of the inputs that take a gradient."""
        kind = lookup(self.op)
        return [
            name
            for name, value in inputs.items()
            if kind.differentiable
            and kind.inputs[name.rpartition(".")[0]].differentiable
            and _array(value).dtype.kind == "f"
            and not isinstance(value, Sparse)
        ]


def _array(value):
    if isinstance(value, Ragged | Sparse):
        return value.rows if isinstance(value, Ragged) else value.values
    return np.asarray(value)


def _with_array(value, array):
    if isinstance(value, Sparse):
        return Sparse(value.rows, array, value.height)
    return Ragged(array, value.lengths) if isinstance(value, Ragged) else array


def _container(value):
    if isinstance(value, Sparse):
        selected = fluid.core.SelectedRows(value.rows, value.height)
        selected.get_tensor().set(value.values)
        return selected
    if isinstance(value, Ragged):
        return fluid.create_lod_tensor(value.rows, value.lengths, fluid.CPUPlace())
    return value.copy()


def _dense(data):
    return data.to_dense() if isinstance(data, SparseRows) else data


@contextlib.contextmanager
def _static(case, inputs):
    """A program with the case's operator in it. Gives its variables, outputs and a runner."""
    program = fluid.Program()
    with fluid.program_guard(program, fluid.Program()), fluid.unique_name.guard():
        variables = {}
        for name, value in inputs.items():
            _, spec, _ = feed_value(name, _container(value), None)
            shape = [-1, *spec.shape[1:]] if spec.lod else spec.shape
            variables[name] = program.global_block().create_var(
                spec.kind, name, shape, spec.dtype, len(spec.lod)
            )

        def run(fetches, given=inputs, optimize=True):
            feeds = {name: feed_value(name, _container(v), None) for name, v in given.items()}
            plan = Plan(program.ir, list(feeds), [v.name for v in fetches], optimize)
            results = plan.run(feeds, Context())
            for name, value in given.items():
                held = getattr(feeds[name].data, "values", feeds[name].data)
                np.testing.assert_array_equal(held, _array(value), f"{name} was overwritten")
            return results

        yield variables, case.call(variables), run


def _eager(case, inputs):
    tensors = {name: feed_value(name, _container(value), None) for name, value in inputs.items()}
    variables = {name: fluid.core.VarBase.holding(t, name) for name, t in tensors.items()}
    for name in case.varied(inputs):
        variables[name].stop_gradient = False
    return variables, case.call(variables)


def _close(got, want, tolerance=1e-7):
    got, want = _dense(got), np.asarray(_dense(want))
    assert got.shape == want.shape
    scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1.0)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def _directions(values, seed):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(np.shape(value)) for value in values]


def _floats(outputs):
    return [v for v in outputs.values() if not v.stop_gradient and v.type.name == "LOD_TENSOR"]


def gives_what_is_expected(case):
    """Also: the data agrees with its run-time spec, and that with the declaration."""
    inputs = case.inputs()
    with _static(case, inputs) as (_, outputs, run):
        results = dict(zip(outputs, run(outputs.values(), optimize=False)))
    for key, (data, spec, _) in results.items():
        assert (_dense(data).shape, _dense(data).dtype) == (spec.shape, spec.dtype), key
        declared = outputs[key].ir
        assert declared.dtype == spec.dtype, key
        assert len(declared.shape) in (0, spec.ndim), key
        assert all(size in (-1, actual) for size, actual in zip(declared.shape, spec.shape)), key
        assert not spec.lod or spec.lod[-1].total == spec.shape[0], key
    expect = case.expect(*map(_array, inputs.values())) if callable(case.expect) else case.expect
    first = next(iter(results))
    for slot, want in (expect if isinstance(expect, dict) else {first[0]: expect}).items():
        if want is not None:
            got = [tensor.data for (name, _), tensor in results.items() if name == slot]
            many = lookup(case.op).outputs[slot].many
            for got_part, want_part in zip(got, want if many else [want], strict=True):
                _close(got_part, want_part, 1e-6)
    if case.lod is not None:
        assert [level.lengths.tolist() for level in results[first].spec.lod] == case.lod


def modes_agree(case):
    """Also: only an operator that says so returns a view of an input."""
    inputs = case.inputs()
    with _static(case, inputs) as (_, outputs, run):
        static = run(outputs.values())
    with fluid.dygraph.guard():
        variables, eager = _eager(case, inputs)
    for variable, tensor in zip(eager.values(), static, strict=True):
        _close(variable.tensor.data, tensor.data)
        assert variable.tensor.spec == tensor.spec
        for given in () if lookup(case.op).views else variables.values():
            assert not np.shares_memory(_dense(variable.tensor.data), _dense(given.tensor.data))


@contextlib.contextmanager
def gradients_too(case):
    """In float32: the inputs, the outputs followed by the inputs' gradients, and a runner."""
    inputs = case.inputs("float32")
    with _static(case, inputs) as (variables, outputs, run):
        fetches, varied = [*outputs.values()], [variables[n] for n in case.varied(inputs)]
        if case.smooth and varied and _floats(outputs):
            weighted = [out * out for out in _floats(outputs)]
            fetches += filter(None, fluid.gradients(weighted, varied))
        yield inputs, fetches, run


def kernels_match_reference(case, forcing=(True, False)):
    """With every kernel made to take work of any size, and then as they choose."""
    with gradients_too(case) as (_, fetches, run):
        reference = run(fetches, optimize=False)
        for force in forcing:
            with mock.patch.object(unsupported, "force_kernels", force):
                results = run(fetches) + run(fetches[:1])  # alone, it has nothing to fuse with
            for tuned, plain in zip(results, reference + reference[:1], strict=True):
                assert _dense(tuned.data).dtype == _dense(plain.data).dtype == plain.spec.dtype
                _close(tuned.data, plain.data, 1e-4)


def has_second_derivative(op):
    try:
        need_derivative(op, 2)
    except NoDerivative:
        return False
    return True


def _check_derivative(case, inputs, variables, targets, run, seed):
    """Compare the weighted targets' gradient with a difference, along one random direction."""
    names = case.varied(case.inputs())
    weights = _directions([tensor.data for tensor in run(targets)], seed)
    block, given = fluid.default_main_program().global_block(), []
    for i, (target, weight) in enumerate(zip(targets, weights)):
        given.append(block.create_var(name=f"w{seed}.{i}", shape=target.shape, dtype=target.dtype))
        inputs[given[-1].name] = weight.astype(target.ir.dtype)
    found = fluid.gradients(targets, [variables[name] for name in names], given)
    steps = dict(zip(names, _directions([_array(inputs[name]) for name in names], seed + 1)))

    def value(distance):
        moved = {n: _with_array(inputs[n], _array(inputs[n]) + distance * steps[n]) for n in names}
        return sum(
            (_dense(t.data) * w).sum() for t, w in zip(run(targets, inputs | moved), weights)
        )

    difference = (value(1e-6) - value(-1e-6)) / 2e-6
    found = {name: gradient for name, gradient in zip(names, found) if gradient is not None}
    for optimize in (True, False):
        gradients = dict(zip(found, run(found.values(), inputs, optimize)))
        derivative = sum(
            (_dense(tensor.data) * steps[name]).sum() for name, tensor in gradients.items()
        )
        assert derivative == pytest.approx(difference, rel=1e-5, abs=1e-6)
    return found, gradients, weights


def gradients_match_differences(case):
    """First and second order. Only those in no_second_derivative.txt may refuse the second."""
    inputs = case.inputs()
    with _static(case, inputs) as (variables, outputs, run):
        if not (targets := _floats(outputs)):
            return
        found, gradients, weights = _check_derivative(case, inputs, variables, targets, run, 0)
        dense = [g for name, g in found.items() if isinstance(gradients[name].data, np.ndarray)]
        excused = () if has_second_derivative(lookup(case.op)) else [NoDerivative]
        with contextlib.suppress(*excused):
            if dense:
                _check_derivative(case, inputs, variables, [g * g for g in dense], run, 2)

    with fluid.dygraph.guard():
        variables, eager = _eager(case, case.inputs())
        results = [eager[key] for key, out in outputs.items() if any(out is t for t in targets)]
        seeds = [
            (out, fluid.dygraph.to_variable(weight.astype(out.tensor.spec.dtype)))
            for out, weight in zip(results, weights)
        ]
        for uses in (math.inf, 0):  # with the rules applied step by step, and compiled
            with mock.patch.object(node_gradients, "USES", uses):
                taped = tape.tape_gradients(seeds, retain_graph=True)
            for name, tensor in gradients.items():
                found = taped.get(variables[name].autograd)
                _close(found.tensor.data if found else 0 * _dense(tensor.data), tensor.data)


def is_refused(case):
    with pytest.raises(fluid.core.EnforceNotMet, match=case.raises):  # noqa: SIM117
        with _static(case, case.inputs()) as (_, outputs, run):
            run(outputs.values())
    with fluid.dygraph.guard(), pytest.raises(fluid.core.EnforceNotMet, match=case.raises):
        _eager(case, case.inputs())


def _checks(case):
    if case.raises:
        return [is_refused]
    checks = [gives_what_is_expected, modes_agree, kernels_match_reference]
    return checks + [gradients_match_differences] * bool(case.smooth and case.varied(case.inputs()))


def table_test(cases):
    """One parametrized test of every row and check."""
    rows = [row for case in cases for row in case.expanded()]
    parameters = [
        pytest.param(row, check, id=f"{row.op}-{i}-{check.__name__}")
        for i, row in enumerate(rows)
        for check in _checks(row)
    ]

    @pytest.mark.parametrize(("case", "check"), parameters)
    def test_op(case, check):
        check(case)

    return test_op


@cache
def table_modules():
    """The globals of every test module that has CASES, or ALSO_COVERS for what it tests by hand."""
    paths = sorted(Path(__file__).parent.rglob("test_*.py"))
    tables = [p for p in paths if re.search(r"^(CASES|ALSO_COVERS) ", p.read_text(), re.MULTILINE)]
    return [runpy.run_path(str(path)) for path in tables]


def every_case():
    cases = [case for module in table_modules() for case in module.get("CASES", ())]
    return [row for case in cases if isinstance(case, Case) for row in case.expanded()]
