"""A static program."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from refluid.fluid.framework import pruning
from refluid.fluid.framework.block import Block
from refluid.fluid.framework.descs import ProgramDescView
from refluid.fluid.framework.operator import Operator, as_list
from refluid.fluid.framework.variable import Parameter, Variable
from refluid.formats.program import parse_program
from refluid.ir import BlockDesc, ProgramDesc, Role, VarType


class Program:
    """Blocks of operators. Layers build one, and an Executor runs it."""

    _global_seed = 0
    # What code written for parameter servers reads from a local program.
    _is_distributed = _is_chief = False
    _distributed_lookup_table = _fleet_opt = _pipeline_opt = None

    def __init__(self) -> None:
        self._adopt(ProgramDesc())
        self._seed = Program._global_seed
        self._op_role: int = Role.Forward
        self._op_role_var: list[str] = []

    def _adopt(self, desc: ProgramDesc) -> None:
        self.ir, self.current_block_idx = desc, 0
        self.blocks = [Block(self, index) for index in range(len(desc.blocks))]

    @staticmethod
    def _construct_from_desc(desc: ProgramDesc | ProgramDescView) -> "Program":
        program = Program()
        program._adopt(desc if isinstance(desc, ProgramDesc) else desc.ir)
        return program

    @staticmethod
    def parse_from_string(binary_str: bytes) -> "Program":
        """The program that `desc.serialize_to_string()` wrote. It has no Parameters."""
        return Program._construct_from_desc(parse_program(binary_str))

    @property
    def desc(self) -> ProgramDescView:
        return ProgramDescView(self.ir)

    @property
    def random_seed(self) -> int:
        """The seed that random operators get as they are added. With 0 they are not seeded."""
        return self._seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if not isinstance(seed, int):
            raise ValueError(f"random_seed must be an int, not a {type(seed).__name__}")
        self._seed = seed

    def global_seed(self, seed: int = 0) -> None:
        """Set the random seed of this program and of all that are made later."""
        Program._global_seed = self.random_seed = seed

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def block(self, index: int) -> Block:
        """A block by its index."""
        return self.blocks[index]

    def global_block(self) -> Block:
        """Block 0, the one that runs."""
        return self.blocks[0]

    def current_block(self) -> Block:
        """The block that layers are adding to."""
        return self.blocks[self.current_block_idx]

    def _create_block(self, parent_idx: int | None = None) -> Block:
        parent = self.current_block_idx if parent_idx is None else parent_idx
        self.current_block_idx = len(self.blocks)
        self.ir.blocks.append(BlockDesc(self.current_block_idx, parent))
        self.blocks.append(Block(self, self.current_block_idx))
        return self.current_block()

    def _rollback(self) -> None:
        self.current_block_idx = self.current_block().parent_idx

    def _sync_with_cpp(self) -> None:
        self.blocks += [Block(self, i) for i in range(len(self.blocks), len(self.ir.blocks))]
        for block in self.blocks:
            block._sync_with_cpp()

    def list_vars(self) -> Iterator[Variable]:
        """The variables of every block."""
        for block in self.blocks:
            yield from list(block.vars.values())

    def all_parameters(self) -> list[Parameter]:
        """The parameters, in the order in which they were made."""
        return [parameter for block in self.blocks for parameter in block.all_parameters()]

    def clone(self, for_test: bool = False) -> "Program":
        """A copy. One for testing does not train, and its dropout and batch norm act as in use."""
        if for_test:
            return self._edited(pruning.drop_training, pruning.switch_to_test)
        program = self._edited()
        program.current_block_idx = self.current_block_idx
        return program

    def _prune(self, targets: Any) -> "Program":
        return self._prune_with_input([], targets)

    def _prune_with_input(self, feeded_var_names: Sequence[str] | str, targets: Any) -> "Program":
        """A copy that computes only the targets: variables, their names, or operators."""
        feeds, targets = set(as_list(feeded_var_names)), as_list(targets)
        if not all(isinstance(target, str | Variable | Operator) for target in targets):
            raise ValueError("the targets must be Variables, their names, or Operators")
        ops = [target.ir for target in targets if isinstance(target, Operator)]
        names = [getattr(t, "name", t) for t in targets if not isinstance(t, Operator)]
        for name in names:
            self.global_block().var(name)
        return self._edited(lambda desc: pruning.keep_needed(desc, feeds, names, ops))

    def _inference_optimize(self, prune_read_op: bool = True) -> "Program":
        """A copy in test mode, without its readers if so asked."""

        def drop_readers(desc: ProgramDesc) -> None:
            block = desc.blocks[0]
            readers = {name for name, var in block.vars.items() if var.kind == VarType.READER}
            block.ops = [
                op for op in block.ops if readers.isdisjoint(op.input_names + op.output_names)
            ]
            block.vars = {name: var for name, var in block.vars.items() if name not in readers}

        return self._edited(pruning.switch_to_test, *[drop_readers] * prune_read_op)

    def _edited(self, *edits: Callable[[ProgramDesc], None]) -> "Program":
        """A copy with some edits to its description. Its variables keep their Python side."""
        desc, originals = ProgramDesc([]), {}
        for block in self.blocks:
            variables = {name: copy.copy(var) for name, var in block.ir.vars.items()}
            originals.update({variables[name]: block.vars[name] for name in variables})
            ops = [copy.copy(op) for op in block.ir.ops]
            for op in ops:
                op.inputs, op.outputs, op.attrs = dict(op.inputs), dict(op.outputs), dict(op.attrs)
            desc.blocks.append(replace(block.ir, vars=variables, ops=ops))
        for edit in edits:
            edit(desc)

        program = copy.copy(self)
        program._adopt(desc)
        for block in program.blocks:
            for name, var in block.ir.vars.items():
                variable = block._vars[name] = copy.copy(originals[var])
                variable.block, variable.ir, variable.op = block, var, None
            for operator in block.ops:
                for name in operator.ir.output_names:
                    if name in block._vars:
                        block._vars[name].op = operator
        return program

    def _copy_param_info_from(self, other: "Program") -> None:
        self.global_block()._copy_param_info_from(other.global_block())

    def _copy_dist_param_info_from(self, other: "Program") -> None:
        """Does nothing: only parameter servers have such information."""

    def _version(self) -> int:
        return self.desc._version()

    def _get_desc(self) -> ProgramDescView:
        return self.desc

    @property
    def _current_role(self) -> int:
        return self._op_role

    @_current_role.setter
    def _current_role(self, role: int) -> None:
        self._op_role = role

    @contextmanager
    def _role_guard(self, role: int, names: Sequence[str] = ()) -> Iterator[None]:
        old = self._op_role, self._op_role_var
        self._op_role, self._op_role_var = role, list(names)
        try:
            yield
        finally:
            self._op_role, self._op_role_var = old

    def _backward_role_guard(self) -> Any:
        return self._role_guard(Role.Backward)

    def _optimized_guard(self, param_and_grads: Sequence[Any]) -> Any:
        names = [getattr(each, "name", each) for each in param_and_grads if each is not None]
        return self._role_guard(Role.Optimize, names)

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> Any:
        return self._role_guard(Role.LRSched | (Role.Optimize if is_with_opt else 0))

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        """The program, as protobuf text."""
        return "".join(block.to_string(throw_on_error, with_details) for block in self.blocks)

    def __repr__(self) -> str:
        return self.to_string(True)
