"""No kernel is registered that the tests never reach."""

import re
from pathlib import Path

from op_table import gradients_too, table_modules

from refluid.backends.cpu.backend import BACKEND
from refluid.backends.interface import POINTWISE

TESTS = Path(__file__).parents[2]


def marked():
    """A test with `pytest.mark.reaches("name")` fails unless it does reach that kernel."""
    sources = "".join(path.read_text() for path in TESTS.rglob("test_*.py"))
    return set(re.findall(r"\w+", " ".join(re.findall(r"mark\.reaches\(([^)]*)\)", sources))))


def test_a_row_or_a_marked_test_reaches_every_kernel_of_every_operator(bindings, forced):
    """It runs the rows itself, so it does not matter which other tests run, or where."""
    elsewhere = marked()
    missing = {
        (op_type, kernel.name)
        for op_type, kernels in BACKEND.kernels.by_type.items()
        for kernel in kernels
        if kernel.name not in elsewhere
    }
    cases = [row for m in table_modules() for case in m.get("CASES", ()) for row in case.expanded()]
    for case in cases:
        if not case.raises and case.op in {t.removesuffix("_backward") for t, _ in missing}:
            with gradients_too(case) as (_, fetches, run):
                run(fetches)
            for binding in filter(lambda binding: binding.kernel, bindings):
                missing -= {(t, binding.kernel.name) for t in (binding.op.type, POINTWISE)}
            bindings.clear()
    assert sorted(missing) == []
