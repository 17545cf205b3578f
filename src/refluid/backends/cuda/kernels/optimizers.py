"""SGD, momentum and Adam, for one parameter or for many in a launch. Rates stay on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda import faults
from refluid.backends.cuda.kernels.embedding import add_sparse, zeros
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.backends.cuda.launch import Module, by_value
from refluid.backends.cuda.passes import JOINED, JointUpdate
from refluid.backends.cuda.sums import tickets
from refluid.compiler.fusion.programs import by_slot
from refluid.compiler.unsupported import require
from refluid.ir import VarType
from refluid.values import SparseRows

_OPTIMIZERS = Module("optimizers")
_ENTRIES, _WORDS = 48, 9  # in a table and in an entry. A launch carries at most 4 KB
_CHUNK = 4096
_BAD_POWER = "beta1 and beta2, and their powers, must be below 1"
_SLOTS = {  # in the order of an Entry
    "sgd": ["Param", "Grad", "LearningRate"],
    "momentum": ["Param", "Grad", "LearningRate", "Velocity"],
    "adam": ["Param", "Grad", "LearningRate", "Moment1", "Moment2", "Beta1Pow", "Beta2Pow"],
}


@kernel_for(*JOINED, *(f"joint_{name}" for name in JOINED))
def update(op: Any, *inputs: Any) -> Callable[..., Any]:
    one = op.one if isinstance(op, JointUpdate) else op
    specs = dict(zip(op.inputs, by_slot(op, inputs)))
    are_dense = all(grad.kind == VarType.LOD_TENSOR for grad in specs["Grad"])
    require(are_dense or not getattr(one, "lazy_mode", False), "it updates only some rows")
    constants = {"ENTRIES": _ENTRIES, "CHUNK": _CHUNK}
    function = _OPTIMIZERS.function(one.type, specs["Param"][0].dtype, **constants)
    settings = _settings(one)

    def launch(entries: list[tuple[Any, ...]], were_sparse: bool) -> None:
        for start in range(0, len(entries), _ENTRIES):
            blocks, table = _table(some := entries[start : start + _ENTRIES])
            function(blocks, table, len(some), *settings(were_sparse))

    def run(*inputs: Any) -> tuple[Any, ...]:
        given = dict(zip(op.inputs, by_slot(op, inputs)))
        for array in (array for slot in op.updates.values() for array in given[slot]):
            array.forget_host()
        entries = [*zip(*(given[slot] for slot in _SLOTS[one.type]))]
        launch([entry for entry in entries if not isinstance(entry[1], SparseRows)], False)
        for param, grad, rate, *state in (e for e in entries if isinstance(e[1], SparseRows)):
            if one.type == "sgd":
                add_sparse(param, grad, rate)
            else:
                launch(
                    [(param, add_sparse(zeros(param.shape, param.dtype), grad), rate, *state)], True
                )
        return tuple([given[slot][0] if op is one else given[slot] for slot in op.updates.values()])

    return run


def _table(entries: list[tuple[Any, ...]]) -> tuple[int, np.ndarray]:
    blocks, words = 0, []
    for arrays in entries:
        entry = [blocks, arrays[0].size, *(array.contiguous().data.ptr for array in arrays)]
        words += entry + [0] * (_WORDS - len(entry))
        blocks += max(-(-arrays[0].size // _CHUNK), 1)
    return blocks, by_value(words, _ENTRIES * _WORDS)


def _settings(op: Any) -> Callable[[bool], tuple[Any, ...]]:
    """The arguments after the table, given whether the gradients were sparse."""
    if op.type == "adam":
        check = faults.Check(op, _BAD_POWER)
        numbers = np.float64(op.beta1), np.float64(op.beta2), op.epsilon
        return lambda were_sparse: (*check.arguments(), *numbers, were_sparse, tickets())
    more = (op.mu, op.use_nesterov) if op.type == "momentum" else ()
    return lambda were_sparse: (faults.record(), *more)
