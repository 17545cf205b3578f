"""A recurrence over sequences of different lengths, with no padding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from refluid.fluid.framework import Block, Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.control_flow import arrays
from refluid.fluid.layers.control_flow.blocks import While, before
from refluid.ops import apply


class DynamicRNN:
    """Runs `with rnn.block():` once per time step, on all the sequences that are that long.

    Inside, the batch is ordered from the longest sequence to the shortest, and shrinks.
    """

    BEFORE_RNN, IN_RNN, AFTER_RNN = range(3)

    def __init__(self, name: str | None = None) -> None:
        self.helper, self.status = LayerHelper("dynamic_rnn", name=name), self.BEFORE_RNN
        self.cond = self.helper.create_variable_for_type_inference("bool", stop_gradient=True)
        self.while_op = While(self.cond)
        self.lod_rank_table: Any = None
        self.zero_idx: Any = None
        self.outputs: list[Variable] = []
        self._inputs: list[Variable] = []
        self._collected: list[Variable] = []
        self._states: dict[str, Variable] = {}  # each memory's array, by the memory's name
        self._updates: list[tuple[Variable, Variable]] = []

    @contextmanager
    def block(self) -> Iterator[None]:
        """The block that describes one step."""
        if self.status != self.BEFORE_RNN:
            raise ValueError("a DynamicRNN has only one block")
        self.step_idx, self.status = _zero(), self.IN_RNN
        with self.while_op.block():
            self._block = self.helper.main_program.current_block()
            self._block.slices_outside = True
            yield
            self._need_input("the end of the block")
            apply("increment", X=self.step_idx, out=self.step_idx)
            for state, array in self._updates:
                arrays.array_write(state, self.step_idx, array)
            self._check_for_more()
        self.status = self.AFTER_RNN
        self.outputs = [arrays.array_to_lod_tensor(x, self.lod_rank_table) for x in self._collected]

    def _check_for_more(self) -> None:
        apply("less_than", X=self.step_idx, Y=self.max_seq_len, out=self.cond)

    def _body(self, method: str, *variables: Any) -> Block:
        if self.status != self.IN_RNN:
            raise ValueError(f"{method}() must be called inside `with rnn.block():`")
        if not all(isinstance(variable, Variable) for variable in variables):
            raise TypeError(f"{method}() takes Variables")
        return self._block

    def _need_input(self, what: str, error: type[Exception] = ValueError) -> None:
        if self.lod_rank_table is None:
            raise error(f"step_input() must come before {what}")

    def step_input(self, x: Variable, level: int = 0) -> Variable:
        """This step's item of each sequence of x. All step inputs must share their lengths."""
        with before(self._body("step_input", x)):
            if self.lod_rank_table is None:
                self.lod_rank_table = arrays.lod_rank_table(x, level)
                self.max_seq_len = arrays.max_sequence_len(self.lod_rank_table)
                self._check_for_more()
            self._inputs.append(arrays.lod_tensor_to_array(x, self.lod_rank_table))
        return arrays.array_read(self._inputs[-1], self.step_idx)

    def static_input(self, x: Variable) -> Variable:
        """The whole sequences of x, or its rows, for those that are still alive."""
        body = self._body("static_input", x)
        self._need_input("static_input()", RuntimeError)
        with before(body):
            ranked = arrays.reorder_lod_tensor_by_rank(x, self.lod_rank_table)
        return arrays.shrink_memory(ranked, self.step_idx, self.lod_rank_table)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: Any = "float32",
    ) -> Variable:
        """The last step's state. At first it is `init`, or rows of `shape` filled with `value`.

        Pass `need_reorder=True` if `init` is in the order of the batch, as it usually is.
        """
        body = self._body("memory", *[init] * (init is not None))
        self._need_input("memory()")
        if init is None and shape is None:
            raise ValueError("memory() needs either init or shape")
        with before(body):
            self.zero_idx = self.zero_idx or _zero()
            if init is None:
                first = arrays.array_read(self._inputs[0], self.zero_idx)
                init = _rows_like(first, [-1, *(shape or ())], value, dtype)
            elif need_reorder:
                init = arrays.reorder_lod_tensor_by_rank(init, self.lod_rank_table)
            states = arrays.array_write(init, self.zero_idx)
        state = arrays.array_read(states, self.step_idx)
        state = arrays.shrink_memory(state, self.step_idx, self.lod_rank_table)
        self._states[state.name] = states
        return state

    def update_memory(self, ex_mem: Variable, new_mem: Variable) -> None:
        """Say what a memory holds in the next step."""
        self._body("update_memory", ex_mem, new_mem)
        if ex_mem.name not in self._states:
            raise ValueError(f"{ex_mem.name!r} is not a memory of this DynamicRNN")
        self._updates.append((new_mem, self._states[ex_mem.name]))

    def output(self, *outputs: Variable) -> None:
        """Collect values from every step."""
        body = self._body("output", *outputs)
        for each in outputs:
            with before(body):
                self._collected.append(arrays.create_array(each.dtype))
            arrays.array_write(each, self.step_idx, self._collected[-1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The collected values, as sequences in the batch's order: one alone, or a list."""
        if self.status != self.AFTER_RNN:
            raise ValueError("a DynamicRNN has results only after its block")
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs


def _zero() -> Variable:
    return apply("fill_constant", shape=[1], dtype="int64", value=0)


def _rows_like(x: Variable, shape: list[int], value: float, dtype: Any) -> Variable:
    if dtype == "float32" and x.dtype.name == "FP64":  # the default follows the input
        dtype = x.dtype
    return apply("fill_constant_batch_size_like", Input=x, shape=shape, value=value, dtype=dtype)
