"""Operators on SparseRows."""

from refluid.ir import VarType
from refluid.ops import Op, Slot
from refluid.values import Array, SparseRows, Spec, Tensor

_ROWS = Slot(kinds=frozenset({VarType.SELECTED_ROWS}))


class merge_selected_rows(Op):
    """The same table with each row stored once."""

    inputs, outputs = {"X": _ROWS}, {"Out": _ROWS}
    views, differentiable = True, False

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: SparseRows) -> Tensor:
        return x.merged().tensor()


class get_tensor_from_selected_rows(Op):
    """The rows that are stored, without their numbers."""

    inputs = {"X": _ROWS}
    views, differentiable = True, False

    def infer(self, x: Spec) -> Spec:
        return x.replace([-1, *x.shape[1:]])

    def run(self, x: SparseRows) -> Array:
        return x.values
