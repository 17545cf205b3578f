import re
import runpy
from pathlib import Path

from refluid.autodiff.rules import need_derivative
from refluid.ops import REGISTRY

TESTS = Path(__file__).parents[1]


def ours():
    """Operators that tests define, and derived backward kernels, are not counted."""
    return {
        name: op
        for name, op in REGISTRY.items()
        if op.run.__module__.startswith("refluid.") and not name.endswith("_backward")
    }


def test_every_operator_has_a_row():
    covered = set()
    for path in TESTS.rglob("test_*.py"):
        if re.search(r"^(CASES|ALSO_COVERS) ", path.read_text(), re.MULTILINE):
            module = runpy.run_path(str(path))
            covered.update(getattr(case, "op", None) for case in module.get("CASES", ()))
            covered.update(module.get("ALSO_COVERS", ()))
    assert sorted(ours().keys() - covered) == []


def test_every_operator_has_a_gradient_or_says_that_it_has_none():
    checked = [
        need_derivative(op)
        for name, op in ours().items()
        if op.differentiable
        and not op.backward_for
        and name != "loop"
        and all(
            any(slot.differentiable for slot in side.values()) for side in (op.inputs, op.outputs)
        )
    ]
    assert len(checked) > 100
