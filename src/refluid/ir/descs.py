"""Descriptions of programs, blocks, variables and operators."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from refluid.ir.attributes import BlockRef
from refluid.ir.dtypes import VarType


class Role(IntEnum):
    """The bits of an operator's `op_role` attribute."""

    Forward = 0
    Backward = 1
    Optimize = 2
    RPC = 4
    Dist = 8
    LRSched = 16
    Loss = 256


@dataclass(eq=False)
class VarDesc:
    """A variable as declared. -1 is an unknown size, and an empty shape an unknown shape."""

    name: str
    kind: VarType = VarType.LOD_TENSOR
    dtype: np.dtype = field(default=np.dtype("float32"))
    shape: tuple[int, ...] = ()
    lod_level: int = 0
    persistable: bool = False
    need_check_feed: bool = False
    yields: list["VarDesc"] = field(default_factory=list)  # what a READER gives


@dataclass(eq=False)
class OpDesc:
    """One operator call. Slots map to variable names."""

    type: str
    inputs: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, list[str]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    site: str = ""  # the line that built it; never saved

    @property
    def input_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def output_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    @property
    def sub_block(self) -> int | None:
        index = self.attrs.get("sub_block")
        return index if isinstance(index, BlockRef) else None


@dataclass(eq=False)
class BlockDesc:
    """Operators in order, and the variables that are local to them."""

    idx: int = 0
    parent_idx: int = -1
    vars: dict[str, VarDesc] = field(default_factory=dict)
    ops: list[OpDesc] = field(default_factory=list)
    forward_block_idx: int = -1


@dataclass(eq=False)
class ProgramDesc:
    """Block 0 is what runs; the others are bodies of its loops and branches."""

    blocks: list[BlockDesc] = field(default_factory=lambda: [BlockDesc()])
    revision: int = 0  # whoever edits the program adds one, which retires its cached plans

    def enclosing(self, block: BlockDesc) -> Iterator[BlockDesc]:
        """The block, then its ancestors."""
        yield block
        while block.parent_idx >= 0:
            block = self.blocks[block.parent_idx]
            yield block

    def find_var(self, block: BlockDesc, name: str) -> VarDesc | None:
        """The declaration that a name refers to from inside a block."""
        return next((b.vars[name] for b in self.enclosing(block) if name in b.vars), None)
