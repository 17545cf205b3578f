"""Building sub-blocks, and the two that the others stand on: While and ConditionalBlock."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from refluid.autodiff.dataflow import outer_names
from refluid.fluid.framework import Block, Variable, default_main_program, in_dygraph_mode
from refluid.fluid.layer_helper import LayerHelper
from refluid.ir import BlockRef, OpDesc, VarType


@contextmanager
def sub_block(owner: str) -> Iterator[Block]:
    """Have layers build in a new block."""
    if in_dygraph_mode():
        raise RuntimeError(f"{owner} builds a static program; in imperative mode, use Python's own")
    program = default_main_program()
    block = program._create_block()
    try:
        yield block
    finally:
        program.current_block_idx = block.parent_idx


@contextmanager
def before(body: Block) -> Iterator[Block]:
    """From inside a sub-block, have layers build just before the operator that will own it."""
    program, inside = body.program, body.program.current_block_idx
    program.current_block_idx = body.parent_idx
    try:
        yield program.current_block()
    finally:
        program.current_block_idx = inside


def free_names(body: Block) -> tuple[list[str], list[str]]:
    """The variables outside a block that it depends on, and those that it writes."""
    return outer_names(body.program.ir, OpDesc("", attrs={"sub_block": BlockRef(body.idx)}))


def step_scopes(block: Block) -> Variable:
    """Fluid keeps a body's variables in one of these, so saved programs need it."""
    return block.create_var(type=VarType.STEP_SCOPES, stop_gradient=True)


def check_condition(cond: Any, owner: str) -> None:
    """Refuse anything but a variable of one boolean."""
    if not isinstance(cond, Variable):
        raise TypeError(f"the condition of {owner} must be a Variable, not {type(cond).__name__}")
    if cond.dtype != VarType.BOOL or abs(math.prod(cond.shape)) != 1:
        raise TypeError(
            f"the condition of {owner} must be one boolean, but {cond.name!r} is "
            f"{cond.dtype} of shape {list(cond.shape)}; use reduce_all or reduce_any"
        )


class While:
    """Repeats `with loop.block():` as long as `cond` holds. The body must update `cond`."""

    BEFORE_WHILE_BLOCK, IN_WHILE_BLOCK, AFTER_WHILE_BLOCK = range(3)

    def __init__(self, cond: Variable, is_test: bool = False, name: str | None = None) -> None:
        self.helper = LayerHelper("while", name=name)
        check_condition(cond, "While")
        self.cond_var, self.is_test, self.status = cond, is_test, While.BEFORE_WHILE_BLOCK

    @contextmanager
    def block(self) -> Iterator[None]:
        """The loop's body."""
        self.status = While.IN_WHILE_BLOCK
        with sub_block("While") as body:
            yield
        self.status = While.AFTER_WHILE_BLOCK
        parent = body.program.current_block()
        reads, writes = free_names(body)
        _let_gradients_through(parent, writes)
        parent.append_op(
            "while",
            {"X": reads, "Condition": self.cond_var},
            {"Out": writes, "StepScopes": step_scopes(parent)},
            {"sub_block": body, "is_test": self.is_test},
        )


def _let_gradients_through(parent: Block, written: Sequence[str]) -> None:
    """A constant stops gradients, but not once it has become the state of a loop."""
    for block in parent.program.ir.enclosing(parent.ir):
        for op in block.ops:
            if op.type.startswith("fill_") and op.output_names[0] in written:
                variable = parent._var_recursive(op.output_names[0])
                variable.stop_gradient &= variable.ir.dtype.kind != "f"


class ConditionalBlock:
    """Runs `with branch.block():` if a scalar condition holds, or else if no input is empty."""

    def __init__(
        self, inputs: Sequence[Variable], is_scalar_condition: bool = False, name: str | None = None
    ) -> None:
        for condition in inputs if is_scalar_condition else ():
            check_condition(condition, "a branch")
        self.inputs, self.is_scalar_condition = inputs, is_scalar_condition
        self.helper = LayerHelper("conditional_block", name=name)

    @contextmanager
    def block(self) -> Iterator[Block]:
        """The branch's body."""
        with sub_block("A conditional block") as body:
            yield body
        parent = body.program.current_block()
        reads, writes = free_names(body)
        # Fluid refuses an input that has no value yet.
        read = {name for op in body.ops for name in op.input_arg_names}
        parent.append_op(
            "conditional_block",
            {"Cond": self.inputs, "Input": [name for name in reads if name in read]},
            {"Out": writes, "Scope": step_scopes(parent)},
            {"sub_block": body, "is_scalar_condition": self.is_scalar_condition},
        )
