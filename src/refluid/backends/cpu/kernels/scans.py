"""All the steps of a loop in one compiled call."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from refluid.backends.caching import Cell, is_cacheable, lru_cells
from refluid.backends.cpu import pool
from refluid.backends.cpu.kernels.table import kernel_for
from refluid.backends.cpu.scan.program import ScanProgram
from refluid.compiler.fusion.scans import check_body, trace_scan
from refluid.compiler.graph import Body, loop
from refluid.compiler.unsupported import Unsupported, require, worthwhile
from refluid.ops import Context
from refluid.ops.control.rank_tables import RankTable
from refluid.values import Array, PackedArray, Spec, Tensor, TensorArray, dense

FEWEST_STEPS = 6  # tracing takes as long as a few
_MOST_STEPS = 1 << 17  # a program's table of rows grows with them
_PROGRAMS_KEPT, _LONGEST_KEPT = 64, 1 << 11  # for each loop; and in steps

_programs: WeakKeyDictionary[Body, Callable[[Any], Cell]] = WeakKeyDictionary()


@kernel_for("loop")
def compiled_scan(op: loop, steps: Spec | None) -> Callable[..., Any]:
    """Specs do not show an array's layout, so each run can still turn out to be stepwise."""
    if op.body not in _programs:
        check_body(op.body)
        _programs[op.body] = lru_cells(_PROGRAMS_KEPT)
    require(steps and not op.is_branch, "it is a branch")

    def run(
        carried_tensor: list[Any],
        scanned: list[TensorArray],
        captured_tensor: list[Any],
        steps: Array,
        ctx: Context,
    ) -> tuple[Any, ...]:
        try:
            program = _program(op, steps.item(), carried_tensor, scanned, captured_tensor)
        except Unsupported as reason:
            op.body.why_stepwise = str(reason)
        else:
            op.body.why_stepwise = ""
            given = [getattr(x, "data", None) for x in carried_tensor + scanned + captured_tensor]
            return *program.run(given), dense(steps.astype(np.int64).reshape(1))
        return op.run(carried_tensor, scanned, captured_tensor, steps, ctx)

    return run


def _program(
    op: loop, steps: int, carried: list[Tensor], scanned: list[TensorArray], captured: list[Tensor]
) -> ScanProgram:
    worthwhile(steps >= FEWEST_STEPS, "it has too few steps to gain")
    require(0 < steps <= _MOST_STEPS, "it has no steps, or too many")
    require(all(carried) and all(captured), "one of its inputs has no value")
    specs, cell = [*map(_spec, carried + captured)], Cell()
    if steps <= _LONGEST_KEPT and is_cacheable(specs):
        cell = _programs[op.body]((steps, pool.threads(), *specs, *map(_layout, scanned)))
    if cell.value is None:
        try:
            traced = trace_scan(op.body, steps, op.reverse, carried, scanned, captured)
            cell.value = ScanProgram(traced, steps, op.reverse)
        except Unsupported as reason:
            cell.value = str(reason)
    if isinstance(cell.value, str):
        raise Unsupported(cell.value)
    return cell.value


def _spec(tensor: Tensor) -> Spec:
    """All that tracing can see of a value."""
    if isinstance(tensor.data, RankTable):
        return tensor.spec._replace(shape=(tensor.data.level.total,), lod=tensor.data.lod)
    return tensor.spec


def _layout(array: TensorArray) -> Any:
    if not isinstance(array, PackedArray):
        return bool(array.entries())
    return type(array), array.first, array.rows, array.sequences, array.nested, array.data is None
