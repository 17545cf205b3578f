"""A recurrence over the first axis of dense tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.framework import Block, Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.control_flow.blocks import before, free_names, step_scopes, sub_block
from refluid.ir import Strings
from refluid.ops import fits


class StaticRNN:
    """Runs `with rnn.step():` once for each index of its inputs' first axis, which is time."""

    BEFORE_RNN_BLOCK, IN_RNN_BLOCK, AFTER_RNN_BLOCK = range(3)

    def __init__(self, name: str | None = None) -> None:
        self.helper, self.status = LayerHelper("static_rnn", name=name), self.BEFORE_RNN_BLOCK
        self.inputs: dict[str, Variable] = {}
        self.outputs: list[Variable] = []
        self.seq_len = -1
        self._initial: dict[str, Variable] = {}  # by the name of the memory
        self._updates: dict[str, Variable] = {}

    @contextmanager
    def step(self) -> Iterator[None]:
        """The block that describes one step."""
        self.status = self.IN_RNN_BLOCK
        with sub_block("StaticRNN") as self._block:
            self._block.slices_outside = True
            yield
            if not self.inputs:
                raise ValueError("a StaticRNN needs a step_input, to know how many steps to take")
            if stale := self._initial.keys() - self._updates.keys():
                raise AssertionError(f"call update_memory for {sorted(stale)} inside the step")
            states = [self._handed_on(self._updates[name]).name for name in self._initial]
        self.status = self.AFTER_RNN_BLOCK
        parent = self.helper.main_program.current_block()
        parent.append_op(
            "recurrent",
            {
                "inputs": [*self.inputs],
                "initial_states": [*self._initial.values()],
                "parameters": free_names(self._block)[0],
            },
            {"outputs": self.outputs, "step_scopes": step_scopes(parent)},
            {
                "has_states": bool(states),
                "ex_states": Strings(self._initial),
                "states": Strings(states),
                "sub_block": self._block,
            },
        )

    def _body(self, method: str, *variables: Any) -> Block:
        if self.status != self.IN_RNN_BLOCK:
            raise ValueError(f"{method}() must be called inside `with rnn.step():`")
        if not all(isinstance(variable, Variable) for variable in variables):
            raise TypeError(f"{method}() takes Variables")
        return self._block

    def _handed_on(self, variable: Variable) -> Variable:
        return self.helper.apply("rnn_memory_helper", X=variable, dtype=variable.dtype)

    def step_input(self, x: Variable) -> Variable:
        """This step's slice of x."""
        body = self._body("step_input", x)
        if x.name not in self.inputs:
            if not fits(self.seq_len, x.shape[0]):
                raise ValueError(f"{x.name!r} has {x.shape[0]} steps, the others {self.seq_len}")
            self.seq_len = max(self.seq_len, x.shape[0])
            self.inputs[x.name] = body.create_var(
                name=x.name, shape=x.shape[1:] or [1], dtype=x.dtype
            )
        return self.inputs[x.name]

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """The last step's state. At first it is `init`, or a constant as large as the batch."""
        body = self._body("memory", *(given for given in (init, batch_ref) if given is not None))
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("memory() needs either init, or both shape and batch_ref")
            with before(body) as parent:
                init = parent.create_var(
                    name=unique_name.generate(f"{self.helper.name}@memory_boot")
                )
                attrs = {"shape": shape, "value": init_value, "dtype": batch_ref.dtype}
                axes = {"input_dim_idx": ref_batch_dim_idx, "output_dim_idx": init_batch_dim_idx}
                parent.append_op(
                    "fill_constant_batch_size_like",
                    {"Input": batch_ref},
                    {"Out": init},
                    attrs | axes,
                )
        name = unique_name.generate(f"{self.helper.name}@mem")
        self._initial[name] = init
        return body.create_var(name=name, shape=init.shape, dtype=init.dtype)

    def update_memory(self, mem: Variable, var: Variable) -> None:
        """Say what a memory holds in the next step."""
        self._body("update_memory", mem, var)
        if mem.name not in self._initial:
            raise ValueError(f"{mem.name!r} is not a memory of this StaticRNN")
        self._updates[mem.name] = var

    def step_output(self, o: Variable) -> None:
        """Collect a value from every step."""
        body, step = self._body("step_output", o), self._handed_on(o)
        with before(body) as parent:
            shape = [self.seq_len, *step.shape]
            self.outputs.append(parent.create_var(name=step.name, shape=shape, dtype=step.dtype))

    def output(self, *outputs: Variable) -> None:
        """Collect several values from every step."""
        for each in outputs:
            self.step_output(each)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The collected values, stacked over time: one alone, or a list."""
        if self.status != self.AFTER_RNN_BLOCK or not self.outputs:
            raise ValueError("a StaticRNN has results only after a step that calls step_output")
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs
