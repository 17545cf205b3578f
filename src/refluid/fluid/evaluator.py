"""Metrics that gather inside a program, in persistable variables. `fluid.metrics` is simpler."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.fluid import layers, metrics, unique_name
from refluid.fluid.executor import Executor
from refluid.fluid.framework import Program, program_guard
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.updating import state_variable
from refluid.ops import apply


class Evaluator:
    """`states` are the totals, and `metrics` the variables that measure one batch."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self.states: list[Any] = []
        self.metrics: list[Any] = []
        self.helper = LayerHelper(name, **kwargs)
        if self.helper.main_program.current_block_idx:
            raise ValueError("an evaluator cannot be made inside a loop or a branch")

    def reset(self, executor: Executor, reset_program: Program | None = None) -> None:
        """Set the totals to zero."""
        program = reset_program or Program()
        with program_guard(program):
            for state in self._states_in(program):
                apply("fill_constant", shape=state.shape, dtype=state.dtype, out=state)
        executor.run(program)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> Any:
        """The measure over all the runs since the last `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")

    def _create_state(self, suffix: str, dtype: Any, shape: Sequence[int]) -> Any:
        name = f"{unique_name.generate(self.helper.name)}_{suffix}"
        self.states.append(state_variable(name, 0, dtype, shape))
        return self.states[-1]

    def _total_of(self, suffix: str, value: Any) -> Any:
        state = self._create_state(suffix, value.dtype, [1])
        return apply("sum", X=[state, value], out=state)

    def _states_in(self, program: Program) -> list[Any]:
        return [program.global_block()._clone_variable(state) for state in self.states]


class ChunkEvaluator(Evaluator):
    """Precision, recall and F1 of chunks. The arguments are those of `layers.chunk_eval`."""

    def __init__(
        self,
        input: Any,
        label: Any,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: Sequence[int] | None = None,
    ) -> None:
        super().__init__("chunk_eval")
        *self.metrics, predicted, actual, correct = layers.chunk_eval(
            input, label, chunk_scheme, num_chunk_types, excluded_chunk_types
        )
        self.num_infer_chunks = self._total_of("num_infer_chunks", predicted)
        self.num_label_chunks = self._total_of("num_label_chunks", actual)
        self.num_correct_chunks = self._total_of("num_correct_chunks", correct)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> Any:
        program = eval_program or Program()
        scores = metrics.chunk_scores(*executor.run(program, fetch_list=self._states_in(program)))
        return tuple(np.array(score, "float32").reshape(1) for score in scores)


class EditDistance(Evaluator):
    """The mean edit distance, and the share of sequences that have any error."""

    def __init__(
        self, input: Any, label: Any, ignored_tokens: Sequence[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__("edit_distance", **kwargs)
        distances, count = layers.edit_distance(input, label, ignored_tokens=ignored_tokens)
        total = layers.reduce_sum(distances)
        wrong = layers.reduce_sum(
            apply("cast", X=distances > 0, in_dtype="bool", out_dtype="int64")
        )
        self.metrics = [total, wrong]
        self.total_distance = self._total_of("total_distance", total)
        self.seq_num = self._total_of("seq_num", count)
        self.instance_error = self._total_of("instance_error", wrong)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> Any:
        program = eval_program or Program()
        total, count, wrong = (x.astype("float32") for x in self._states_in(program))
        return tuple(executor.run(program, fetch_list=[total / count, wrong / count]))


class DetectionMAP(metrics.DetectionMAP, Evaluator):
    """`metrics.DetectionMAP`, under its older name."""
