"""The sums from which ModelAverage takes a parameter's mean over recent steps."""

from typing import Any

from refluid.ir import Long
from refluid.ops import Op, floats, ints, need
from refluid.ops.optimizers.step import check_numbers, check_step
from refluid.values import Array, Spec

_STATE = dict.fromkeys(["sum_1", "sum_2", "sum_3"], floats)
_STATE |= dict.fromkeys(["num_accumulates", "old_num_accumulates", "num_updates"], ints)
_STEPS_PER_PARTIAL_SUM = 16384  # a longer sum would lose the low bits of each term


class average_accumulates(Op):
    """Add `param` to the open window's sum, which is `sum_1 + sum_2`.

    A window that is long enough closes and replaces the one before it, in `sum_3`.
    """

    inputs = {"param": floats} | {f"in_{name}": slot for name, slot in _STATE.items()}
    outputs = {f"out_{name}": slot for name, slot in _STATE.items()}
    updates = {f"out_{name}": f"in_{name}" for name in _STATE}
    differentiable = False
    average_window: float = 0.0
    min_average_window: Long = Long(10000)
    max_average_window: Long

    def infer(
        self,
        param: Spec,
        in_sum_1: Spec,
        in_sum_2: Spec,
        in_sum_3: Spec,
        in_num_accumulates: Spec,
        in_old_num_accumulates: Spec,
        in_num_updates: Spec,
    ) -> Any:
        shortest, longest = self.min_average_window, self.max_average_window
        need(shortest <= longest, f"min_average_window, {shortest}, exceeds the max, {longest}")
        sums = in_sum_1, in_sum_2, in_sum_3
        counts = in_num_accumulates, in_old_num_accumulates, in_num_updates
        names = [*self.updates.values()]
        check_step(param, None, **dict(zip(names[:3], sums)))
        check_numbers(**dict(zip(names[3:], counts)))
        return *sums, *counts

    def run(
        self,
        param: Array,
        in_sum_1: Array,
        in_sum_2: Array,
        in_sum_3: Array,
        in_num_accumulates: Array,
        in_old_num_accumulates: Array,
        in_num_updates: Array,
    ) -> Any:
        recent, earlier, closed = in_sum_1, in_sum_2, in_sum_3
        length, closed_length, steps = in_num_accumulates, in_old_num_accumulates, in_num_updates
        recent += param
        length += 1
        steps += 1
        if steps.item() % _STEPS_PER_PARTIAL_SUM == 0:
            earlier += recent
            recent[...] = 0
        window = min(self.max_average_window, int(steps.item() * self.average_window))
        if length.item() >= max(self.min_average_window, window):
            closed[...], closed_length[...] = recent + earlier, length
            recent[...] = earlier[...] = length[...] = 0
        return recent, earlier, closed, length, closed_length, steps
