"""`program.desc`, `block.desc`, `op.desc` and `var.desc`: Fluid's low-level view of a program."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from refluid.autodiff.dataflow import is_gradient, is_structural
from refluid.fluid.framework.building import attribute_value, declare_gradients, infer_outputs
from refluid.formats.program import FLUID_VERSION, parse_program, serialize_part, serialize_program
from refluid.ir import (
    BlockDesc,
    BlockRef,
    BlockRefs,
    Bools,
    Floats,
    Long,
    Longs,
    OpDesc,
    ProgramDesc,
    Strings,
    VarDesc,
    VarType,
    dtype_code,
    need,
    to_dtype,
)
from refluid.ops import lookup

AttrType = IntEnum(
    "AttrType",
    "INT FLOAT STRING INTS FLOATS STRINGS BOOL BOOLS BLOCK LONG BLOCKS LONGS",
    start=0,
    module=__name__,
)
_ATTR_TYPES = [
    *(int, float, str, list, Floats, Strings, bool, Bools),
    *(BlockRef, Long, BlockRefs, Longs),
]


def attr_type(value: Any) -> AttrType:
    """The type under which an attribute is stored."""
    return AttrType(_ATTR_TYPES.index(type(attribute_value(value))))


class VarDescView:
    """Reads and changes a variable's declaration. Made from a name, it belongs to no program."""

    VarType = VarType

    def __init__(
        self, var: VarDesc | str, program: ProgramDesc | None = None, block: BlockDesc | None = None
    ) -> None:
        self.ir = VarDesc(var) if isinstance(var, str) else var
        self.program = program or ProgramDesc()
        self.block = block or BlockDesc(vars={self.ir.name: self.ir})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VarDescView) and self.ir is other.ir

    def __hash__(self) -> int:
        return hash(self.ir)

    def _set(self, **fields: Any) -> None:
        vars(self.ir).update(fields)
        self.program.revision += 1

    def name(self) -> str:
        return self.ir.name

    def set_name(self, name: str) -> None:
        self.block.vars[name] = self.block.vars.pop(self.ir.name)
        self._set(name=name)

    def type(self) -> Any:
        return self.ir.kind

    def set_type(self, kind: Any) -> None:
        self._set(kind=VarType(kind))

    def shape(self) -> list[int]:
        return list(self.ir.shape)

    get_shape = shape

    def set_shape(self, shape: Iterable[int]) -> None:
        self._set(shape=tuple(map(int, shape)))

    def dtype(self) -> Any:
        return dtype_code(self.ir.dtype)

    def set_dtype(self, dtype: Any) -> None:
        self._set(dtype=to_dtype(dtype))

    def lod_level(self) -> int:
        return self.ir.lod_level

    def set_lod_level(self, lod_level: int) -> None:
        self._set(lod_level=lod_level)

    def persistable(self) -> bool:
        return self.ir.persistable

    def set_persistable(self, persistable: bool) -> None:
        self._set(persistable=bool(persistable))

    def need_check_feed(self) -> bool:
        return self.ir.need_check_feed

    def set_need_check_feed(self, check: bool) -> None:
        self._set(need_check_feed=check)

    def shapes(self) -> list[list[int]]:
        """Of what a reader yields, as are `dtypes` and `lod_levels`."""
        return [list(var.shape) for var in self.ir.yields]

    def dtypes(self) -> list[Any]:
        return [dtype_code(var.dtype) for var in self.ir.yields]

    def lod_levels(self) -> list[int]:
        return [var.lod_level for var in self.ir.yields]

    def set_shapes(self, shapes: Sequence[Iterable[int]]) -> None:
        self._set_yields("shape", [tuple(shape) for shape in shapes])

    def set_dtypes(self, dtypes: Sequence[Any]) -> None:
        self._set_yields("dtype", [to_dtype(dtype) for dtype in dtypes])

    def set_lod_levels(self, lod_levels: Sequence[int]) -> None:
        self._set_yields("lod_level", lod_levels)

    def _set_yields(self, member: str, values: Sequence[Any]) -> None:
        yields = [*self.ir.yields, *(VarDesc("") for _ in values)][: len(values)]
        for var, value in zip(yields, values):
            setattr(var, member, value)
        self._set(yields=yields)

    def serialize_to_string(self) -> bytes:
        return serialize_part(self.ir)


@dataclass(frozen=True)
class OpDescView:
    """Reads and changes an operator, with no checks until `infer_shape`. It may stand alone."""

    program: ProgramDesc = field(default_factory=ProgramDesc)
    _block: BlockDesc = field(default_factory=BlockDesc)
    ir: OpDesc = field(default_factory=lambda: OpDesc(""))

    def _put(self, table: dict[str, Any], key: str, value: Any) -> None:
        table[key] = value
        self.program.revision += 1

    def type(self) -> str:
        return self.ir.type

    def set_type(self, op_type: str) -> None:
        self._put(vars(self.ir), "type", op_type)

    def block(self) -> "BlockDescView":
        return BlockDescView(self.program, self._block)

    def input(self, slot: str) -> list[str]:
        return list(self.ir.inputs.get(slot, ()))

    def output(self, slot: str) -> list[str]:
        return list(self.ir.outputs.get(slot, ()))

    def inputs(self) -> dict[str, list[str]]:
        return copy.deepcopy(self.ir.inputs)

    def outputs(self) -> dict[str, list[str]]:
        return copy.deepcopy(self.ir.outputs)

    def input_names(self) -> list[str]:
        return sorted(self.ir.inputs)

    def output_names(self) -> list[str]:
        return sorted(self.ir.outputs)

    def input_arg_names(self) -> list[str]:
        return [name for slot in self.input_names() for name in self.ir.inputs[slot]]

    def output_arg_names(self) -> list[str]:
        return [name for slot in self.output_names() for name in self.ir.outputs[slot]]

    def set_input(self, slot: str, names: Iterable[str]) -> None:
        self._put(self.ir.inputs, slot, list(names))

    def set_output(self, slot: str, names: Iterable[str]) -> None:
        self._put(self.ir.outputs, slot, list(names))

    def _rename_input(self, old_name: str, new_name: str) -> None:
        for slot, names in self.ir.inputs.items():
            self.set_input(slot, [new_name if name == old_name else name for name in names])

    def _rename_output(self, old_name: str, new_name: str) -> None:
        for slot, names in self.ir.outputs.items():
            self.set_output(slot, [new_name if name == old_name else name for name in names])

    def has_attr(self, name: str) -> bool:
        return name in self.ir.attrs

    def attr_names(self) -> list[str]:
        return list(self.ir.attrs)

    def attr(self, name: str) -> Any:
        need(name in self.ir.attrs, f"{self.ir.type} has no attribute {name!r}")
        value = self.ir.attrs[name]
        return list(value) if isinstance(value, list) else value

    def attr_type(self, name: str) -> AttrType:
        self.attr(name)
        return attr_type(self.ir.attrs[name])

    def _block_attr_id(self, name: str) -> int:
        return int(self.attr(name))

    def _blocks_attr_ids(self, name: str) -> list[int]:
        return list(map(int, self.attr(name)))

    def _set_attr(self, name: str, value: Any) -> None:
        self._put(self.ir.attrs, name, attribute_value(value))

    set_block_attr = set_blocks_attr = _set_attr

    def set_serialized_attr(self, name: str, data: bytes) -> None:
        self._set_attr(name, data.decode(errors="backslashreplace"))

    def remove_attr(self, name: str) -> None:
        self.ir.attrs.pop(name, None)
        self.program.revision += 1

    def set_is_target(self, is_target: bool) -> None:
        """Does nothing: pruning is told its targets."""

    def copy_from(self, other: "OpDescView") -> None:
        vars(self.ir).update(vars(copy.deepcopy(other.ir)))
        self.program.revision += 1

    def check_attrs(self) -> None:
        """Check the attributes, and fill in the defaults."""
        if not is_structural(self.ir.type):
            self.ir.attrs.update(lookup(self.ir.type)(self.ir.attrs).stored_attrs)

    def infer_shape(self, block: "BlockDescView") -> None:
        """Declare the outputs' shapes, dtypes and kinds."""
        if is_gradient(self.ir):
            declare_gradients(self.program, block.ir, self.ir)
        elif not is_structural(self.ir.type):  # a sub-block's own operators declare its results
            infer_outputs(self.program, block.ir, self.ir, lookup(self.ir.type)(self.ir.attrs))

    infer_var_type = infer_shape

    def serialize_to_string(self) -> bytes:
        return serialize_part(self.ir)


@dataclass(frozen=True)
class BlockDescView:
    """A block's variables and operators."""

    program: ProgramDesc
    ir: BlockDesc

    @property
    def id(self) -> int:
        return self.ir.idx

    @property
    def parent(self) -> int:
        return self.ir.parent_idx

    def get_forward_block_idx(self) -> int:
        return self.ir.forward_block_idx

    def _set_forward_block_idx(self, idx: int) -> None:
        self.ir.forward_block_idx = idx

    def all_vars(self) -> list[VarDescView]:
        return [VarDescView(var, self.program, self.ir) for var in self.ir.vars.values()]

    def var(self, name: str | bytes) -> VarDescView:
        """The block's variable of that name, made if need be."""
        var = self.ir.vars.setdefault(_text(name), VarDesc(_text(name)))
        return VarDescView(var, self.program, self.ir)

    def has_var(self, name: str | bytes) -> bool:
        return _text(name) in self.ir.vars

    def find_var(self, name: str | bytes) -> VarDescView | None:
        return self.var(name) if self.has_var(name) else None

    def find_var_recursive(self, name: str | bytes) -> VarDescView | None:
        blocks = (BlockDescView(self.program, block) for block in self.program.enclosing(self.ir))
        return next((block.var(name) for block in blocks if block.has_var(name)), None)

    def has_var_recursive(self, name: str | bytes) -> bool:
        return self.find_var_recursive(name) is not None

    def _rename_var(self, name: str | bytes, new_name: str | bytes) -> None:
        """Rename a variable, also in this block's operators."""
        need(self.has_var(name), f"there is no variable {_text(name)!r} in block {self.id}")
        self.var(name).set_name(_text(new_name))
        for op in map(self.op, range(self.op_size())):
            op._rename_input(_text(name), _text(new_name))
            op._rename_output(_text(name), _text(new_name))

    def _remove_var(self, name: str | bytes) -> None:
        self.ir.vars.pop(_text(name), None)
        self.program.revision += 1

    def op_size(self) -> int:
        return len(self.ir.ops)

    def op(self, index: int) -> OpDescView:
        return OpDescView(self.program, self.ir, self.ir.ops[index])

    def _insert_op(self, index: int) -> OpDescView:
        self.ir.ops.insert(index, OpDesc(""))
        self.program.revision += 1
        return self.op(index)

    def append_op(self) -> OpDescView:
        return self._insert_op(len(self.ir.ops))

    def _prepend_op(self) -> OpDescView:
        return self._insert_op(0)

    def _remove_op(self, start: int, end: int) -> None:
        del self.ir.ops[start:end]
        self.program.revision += 1

    def serialize_to_string(self) -> bytes:
        return serialize_part(self.ir)


class ProgramDescView:
    """A program's blocks. Made from nothing, from bytes, or as a copy of another."""

    def __init__(self, source: "bytes | ProgramDescView | ProgramDesc | None" = None) -> None:
        self.ir = source if isinstance(source, ProgramDesc) else ProgramDesc()
        if isinstance(source, bytes):
            self.parse_from_string(source)
        elif isinstance(source, ProgramDescView):
            self.ir = copy.deepcopy(source.ir)

    def num_blocks(self) -> int:
        return len(self.ir.blocks)

    def block(self, index: int) -> BlockDescView:
        return BlockDescView(self.ir, self.ir.blocks[index])

    def append_block(self, parent: BlockDescView) -> BlockDescView:
        self.ir.blocks.append(BlockDesc(len(self.ir.blocks), parent.id))
        return self.block(-1)

    def flush(self) -> None:
        """Does nothing: every change takes effect at once."""

    def _version(self) -> int:
        return FLUID_VERSION

    def _set_version(self, version: int = FLUID_VERSION) -> None:
        """Does nothing: every program is saved as one of Fluid 1.8.5."""

    def get_feed_target_names(self) -> list[str]:
        feeds = [op for op in self.ir.blocks[0].ops if op.type == "feed"]
        return [op.output_names[0] for op in sorted(feeds, key=lambda op: op.attrs["col"])]

    def get_fetch_target_names(self) -> list[str]:
        fetches = [op for op in self.ir.blocks[0].ops if op.type == "fetch"]
        return [op.input_names[0] for op in sorted(fetches, key=lambda op: op.attrs["col"])]

    def serialize_to_string(self) -> bytes:
        return serialize_program(self.ir)

    def parse_from_string(self, data: bytes) -> bool:
        self.ir.blocks = parse_program(data).blocks
        self.ir.revision += 1
        return True


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name
