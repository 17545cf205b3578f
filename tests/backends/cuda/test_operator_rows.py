"""Every row of the operators' tables, on the GPU's plain path and on its kernels."""

import runpy
from pathlib import Path

import op_table
import pytest

from refluid import fluid
from refluid.backends import backend_for
from refluid.ops import Context
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan

OPS = Path(__file__).parents[2] / "ops"
TABLES = sorted(path for path in OPS.rglob("test_*.py") if "\nCASES " in path.read_text())
assert TABLES


def check_row(case, place, optimize):
    """Its outputs and gradients are the CPU's, and what that refuses is refused."""
    inputs = case.inputs("float64" if case.raises else "float32")
    with op_table._static(case, inputs) as (variables, outputs, run):
        fetches, varied = [*outputs.values()], [variables[name] for name in case.varied(inputs)]
        if case.smooth and not case.raises and varied and (floats := op_table._floats(outputs)):
            fetches += filter(None, fluid.gradients([out * out for out in floats], varied))
        feeds = {name: feed_value(name, op_table._container(v), None) for name, v in inputs.items()}
        program, names = fluid.default_main_program().ir, [fetch.name for fetch in fetches]
        plan = Plan(program, list(feeds), names, optimize, backend_for(place))
        found = plan.run(feeds, Context(place=place))
        for got, want in zip(found, [] if case.raises else run(fetches, optimize=False)):
            assert (got.spec, op_table._dense(got.data).dtype) == (want.spec, want.spec.dtype)
            op_table._close(got.data, want.data, 1e-4)


@pytest.mark.parametrize("optimize", [False, True], ids=["plain", "kernels"])
@pytest.mark.parametrize("table", TABLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_operator_rows(gpu, forced, monkeypatch, table, optimize):
    monkeypatch.setenv("REFLUID_OPTIMIZE", str(int(optimize)))
    for case in (row for given in runpy.run_path(table)["CASES"] for row in given.expanded()):
        print(case.op, case.raises)
        if case.raises:
            with pytest.raises(fluid.core.EnforceNotMet, match=case.raises):
                check_row(case, gpu, optimize)
        else:
            check_row(case, gpu, optimize)
