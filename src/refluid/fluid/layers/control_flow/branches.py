"""Branches written as `with` blocks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

from refluid.fluid.framework import Block, Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.control_flow.blocks import ConditionalBlock, before
from refluid.fluid.layers.control_flow.functional import carried_out
from refluid.ops import apply


class Switch:
    """Inside `with Switch() as switch:`, runs the first `switch.case(condition)` that holds."""

    def __init__(self, name: str | None = None) -> None:
        self.helper = LayerHelper("switch", name=name)
        self.inside_scope = False
        self._none_yet: Variable | None = None

    def __enter__(self) -> Self:
        self.inside_scope = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.inside_scope = False

    def case(self, condition: Variable) -> AbstractContextManager[Block]:
        """The block to run if this condition is the first to hold."""
        if not self.inside_scope:
            raise ValueError("case() must be used inside `with Switch() as switch:`")
        earlier, self._none_yet = self._none_yet, apply("logical_not", X=condition)
        if earlier is not None:
            self._none_yet = apply("logical_and", X=earlier, Y=self._none_yet)
            condition = apply("logical_and", X=earlier, Y=condition)
        return ConditionalBlock([condition], is_scalar_condition=True).block()

    def default(self) -> AbstractContextManager[Block]:
        """The block to run if no condition holds."""
        if self._none_yet is None:
            raise ValueError("default() must come after at least one case()")
        return ConditionalBlock([self._none_yet], is_scalar_condition=True).block()


class IfElse:
    """Sends each row through one of two blocks, as `cond` of shape [N, 1] says, and merges them."""

    OUT_IF_ELSE_BLOCKS, IN_IF_ELSE_TRUE_BLOCKS, IN_IF_ELSE_FALSE_BLOCKS = range(3)

    def __init__(self, cond: Variable, name: str | None = None) -> None:
        if not isinstance(cond, Variable):
            raise TypeError(f"IfElse takes a Variable as its condition, not {type(cond).__name__}")
        self.helper, self.cond = LayerHelper("ifelse", name=name), cond
        self.status = IfElse.OUT_IF_ELSE_BLOCKS
        self._halves: dict[str, tuple[Variable, Variable]] = {}
        self._outputs: tuple[list[Any], list[Any]] = [], []

    def true_block(self) -> AbstractContextManager[None]:
        """The block for the rows where the condition holds."""
        return self._block(IfElse.IN_IF_ELSE_TRUE_BLOCKS)

    def false_block(self) -> AbstractContextManager[None]:
        """The block for the other rows."""
        return self._block(IfElse.IN_IF_ELSE_FALSE_BLOCKS)

    @contextmanager
    def _block(self, status: int) -> Iterator[None]:
        if self.status != IfElse.OUT_IF_ELSE_BLOCKS:
            raise ValueError("the blocks of one IfElse cannot be inside each other")
        self.status = status
        with ConditionalBlock([self.cond]).block() as self._body:
            self._body.slices_outside = True
            yield
        if not self._outputs[self._side("a block")]:
            raise ValueError("each block of an IfElse must call output()")
        self.status = IfElse.OUT_IF_ELSE_BLOCKS

    def _side(self, method: str) -> int:
        if self.status == IfElse.OUT_IF_ELSE_BLOCKS:
            raise ValueError(f"{method} must be used inside true_block() or false_block()")
        return self.status - IfElse.IN_IF_ELSE_TRUE_BLOCKS

    def input(self, x: Variable) -> Variable:
        """This block's rows of x."""
        side = self._side("input()")
        if x.name not in self._halves:
            with before(self._body):
                self._halves[x.name] = split_lod_tensor(x, self.cond)
        return self._halves[x.name][side]

    def output(self, *outs: Variable) -> None:
        """Give this block's results."""
        self._outputs[self._side("output()")].extend(carried_out(self._body, x) for x in outs)

    def __call__(self) -> list[Variable]:
        """The results of both blocks, with their rows in the first order."""
        true, false = self._outputs
        if self.status != IfElse.OUT_IF_ELSE_BLOCKS or not (true or false):
            raise ValueError("the results of an IfElse exist only after its blocks")
        if not (true and false):
            return true or false
        if len(true) != len(false):
            raise ValueError(f"one block gives {len(true)} results and the other {len(false)}")
        return [merge_lod_tensor(*pair, self.cond, self.cond) for pair in zip(true, false)]


def split_lod_tensor(input: Variable, mask: Variable, level: int = 0) -> tuple[Variable, Variable]:
    """The rows, or the sequences at a level, where the mask holds; and the others."""
    return apply("split_lod_tensor", X=input, Mask=mask, level=level)


def merge_lod_tensor(
    in_true: Variable, in_false: Variable, x: Variable, mask: Variable, level: int = 0
) -> Variable:
    """Undo `split_lod_tensor(x, mask, level)`."""
    return apply("merge_lod_tensor", X=x, Mask=mask, InTrue=in_true, InFalse=in_false, level=level)
