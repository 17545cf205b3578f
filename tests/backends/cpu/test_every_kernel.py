"""No kernel is registered that the tests never reach."""

import re
from pathlib import Path

from op_table import every_case, gradients_too

from refluid.backends.cpu.backend import BACKEND
from refluid.backends.interface import POINTWISE

TESTS = Path(__file__).parents[2]


def marked():
    """A test with the marker `reaches` fails unless it does reach that kernel."""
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
    for case in every_case():
        if not case.raises and case.op in {t.removesuffix("_backward") for t, _ in missing}:
            with gradients_too(case) as (_, fetches, run):
                run(fetches), run(fetches[:1])
            for binding in filter(lambda binding: binding.kernel, bindings):
                missing -= {(t, binding.kernel.name) for t in (binding.op.type, POINTWISE)}
            bindings.clear()
    assert not missing, f"give these a row, or mark a test that reaches them: {sorted(missing)}"
