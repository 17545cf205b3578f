from pathlib import Path

from op_table import every_case, has_second_derivative, table_modules

from refluid.autodiff.rules import need_derivative
from refluid.ops import REGISTRY

FIRST_ORDER_ONLY = Path(__file__).with_name("no_second_derivative.txt")


def ours():
    """Operators that tests define, and derived backward kernels, are not counted."""
    return {
        name: op
        for name, op in REGISTRY.items()
        if op.__module__.startswith("refluid.") and not name.endswith("_backward")
    }


def differentiable():
    return {
        name: op
        for name, op in ours().items()
        if op.differentiable
        and not op.backward_for
        and name != "loop"
        and all(
            any(slot.differentiable for slot in side.values()) for side in (op.inputs, op.outputs)
        )
    }


def test_every_operator_has_a_row():
    covered = {case.op for case in every_case()}
    for module in table_modules():
        covered.update(module.get("ALSO_COVERS", ()))
    assert sorted(ours().keys() - covered) == []


def test_every_operator_has_a_gradient_or_says_that_it_has_none():
    assert len([need_derivative(op) for op in differentiable().values()]) > 100


def test_the_operators_with_no_second_derivative_are_those_listed():
    """Every row of any other operator has its second derivative checked."""
    found = {name for name, op in differentiable().items() if not has_second_derivative(op)}
    listed = set(FIRST_ORDER_ONLY.read_text().split())
    add, remove = sorted(found - listed), sorted(listed - found)
    assert found == listed, f"in {FIRST_ORDER_ONLY.name}, add {add} and remove {remove}"
