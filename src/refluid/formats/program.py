"""Programs as bytes: `__model__`, `.pdmodel`, `.json`, and what `serialize_to_string` gives."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from refluid.formats import paddle2, paddle3
from refluid.formats.damage import (
    HEAD_BYTES,
    PROGRAM,
    DamagedFile,
    Unsupported,
    explain,
    in_context,
)
from refluid.formats.limits import MAX_BLOCK_DEPTH, MAX_LOD_LEVELS, MAX_PROGRAM_BYTES, MAX_RANK
from refluid.formats.schema import new_message, parse_message
from refluid.ir import (
    BlockDesc,
    BlockRef,
    BlockRefs,
    Bools,
    EnforceNotMet,
    Floats,
    Long,
    Longs,
    OpDesc,
    ProgramDesc,
    Strings,
    VarDesc,
    VarType,
    dtype_code,
    to_dtype,
)

FLUID_VERSION = 1008005


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


# The field that holds each type of attribute, and what it is read as. In order of type code.
_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "i": int,
    "f": float,
    "s": _text,
    "ints": list,
    "floats": Floats,
    "strings": lambda strings: Strings(map(_text, strings)),
    "b": bool,
    "bools": Bools,
    "block_idx": BlockRef,
    "l": Long,
    "blocks_idx": BlockRefs,
    "longs": Longs,
    "float64s": Floats,
    "var_name": lambda name: paddle2.Variables([_text(name)]),
    "vars_name": lambda names: paddle2.Variables(map(_text, names)),
    "float64": float,
    "scalar": paddle2.read_scalar,
    "scalars": lambda scalars: [*map(paddle2.read_scalar, scalars)],
}
ATTRIBUTE_FIELDS = list(_ATTRIBUTES)
_MARKED = {
    Long: "l",
    Longs: "longs",
    BlockRef: "block_idx",
    BlockRefs: "blocks_idx",
    Floats: "floats",
    Strings: "strings",
    Bools: "bools",
}
# For unmarked values: the first row that fits them all gives the field for one, and for a list.
_UNMARKED: list[tuple[Callable[[Any], bool], str, str]] = [
    (lambda x: type(x) is not bool and isinstance(x, int) and -(2**31) <= x < 2**31, "i", "ints"),
    (lambda x: isinstance(x, bool), "b", "bools"),
    (lambda x: isinstance(x, int), "l", "longs"),
    (lambda x: isinstance(x, int | float), "f", "floats"),
    (lambda x: isinstance(x, str), "s", "strings"),
]


def parse_program(data: bytes, source: str = "the program") -> ProgramDesc:
    """The program that the bytes describe. `source` names them in an error."""
    try:
        if len(data) > MAX_PROGRAM_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_PROGRAM_BYTES:,} bytes")
        if paddle3.is_json_program(data):
            return paddle3.read_program(data)
        message = parse_message("Program", data)
        program = ProgramDesc([*map(_read_block, message.blocks)])
        _check_blocks(program.blocks)
        paddle2.translate(program, paddle2.version_of(message))
    except ValueError as cause:
        head = bytes(data[:HEAD_BYTES])
        raise DamagedFile(explain(source, PROGRAM, head, cause)) from None
    return program


def serialize_program(desc: ProgramDesc) -> bytes:
    """The bytes that Fluid reads as this program."""
    blocks = [_block_fields(block) for block in desc.blocks]
    message = new_message("Program", blocks=blocks, version={"version": FLUID_VERSION})
    return message.SerializeToString()


def serialize_part(part: VarDesc | OpDesc | BlockDesc) -> bytes:
    """The bytes of one variable, operator or block by itself."""
    if isinstance(part, VarDesc):
        return new_message("Var", **_var_fields(part)).SerializeToString()
    if isinstance(part, OpDesc):
        return new_message("Op", **_op_fields(part)).SerializeToString()
    return new_message("Block", **_block_fields(part)).SerializeToString()


def _read_block(block: Any) -> BlockDesc:
    variables = {var.name: var for var in map(_read_var, block.vars)}
    forward = block.forward_block_idx if block.HasField("forward_block_idx") else -1
    return BlockDesc(block.idx, block.parent_idx, variables, [*map(_read_op, block.ops)], forward)


def _read_var(message: Any) -> VarDesc:
    name, declared = _text(message.name), message.type
    try:
        kind = VarType(paddle2.known_type(declared.kind))
        if kind == VarType.SELECTED_ROWS:
            var = _read_tensor_type(declared.selected_rows, 0)
        else:
            nested = getattr(declared, _nested_field(kind))
            var = _read_tensor_type(nested.tensor, nested.lod_level)
        var.yields = [_read_tensor_type(t.tensor, t.lod_level) for t in declared.reader.lod_tensor]
    except ValueError as cause:
        raise in_context(f"in the variable {name!r}", cause) from None
    var.name, var.kind = name, kind
    var.persistable, var.need_check_feed = message.persistable, message.need_check_feed
    return var


def _nested_field(kind: VarType) -> str:
    return "tensor_array" if kind == VarType.LOD_TENSOR_ARRAY else "lod_tensor"


def _read_tensor_type(tensor: Any, lod_level: int) -> VarDesc:
    if len(tensor.dims) > MAX_RANK:
        raise ValueError(f"the rank {len(tensor.dims)} is above the limit of {MAX_RANK}")
    if lod_level > MAX_LOD_LEVELS:
        raise ValueError(f"the LoD level {lod_level} is above the limit of {MAX_LOD_LEVELS}")
    code = tensor.data_type if tensor.HasField("data_type") else VarType.FP32
    dtype = to_dtype(paddle2.known_type(code))
    # Fluid's shape rules multiply unknown sizes, so any negative number stands for one.
    shape = tuple(max(size, -1) for size in tensor.dims)
    return VarDesc("", dtype=dtype, shape=shape, lod_level=max(lod_level, 0))


def _read_op(message: Any) -> OpDesc:
    inputs, outputs = (
        {_text(slot.name): [*map(_text, slot.arguments)] for slot in slots}
        for slots in (message.inputs, message.outputs)
    )
    op = OpDesc(_text(message.type), inputs, outputs)
    for attr in message.attrs:
        if not 0 <= attr.type < len(ATTRIBUTE_FIELDS):
            raise Unsupported(
                f"the attribute {_text(attr.name)!r} of {op.type!r} has the type {attr.type}, "
                "which neither Fluid nor Paddle 2 knows; a later Paddle may have saved it"
            )
        field = ATTRIBUTE_FIELDS[attr.type]
        op.attrs[_text(attr.name)] = _ATTRIBUTES[field](getattr(attr, field))
    return op


def _check_blocks(blocks: list[BlockDesc]) -> None:
    """Links only lead from a block to later ones, so there is no cycle, and one pass will do."""
    if not blocks:
        raise ValueError("it has no blocks")
    depths = [0] * len(blocks)
    owned: set[int] = set()
    for index, block in enumerate(blocks):
        parents = range(index) if index else [-1]
        if block.idx != index or block.parent_idx not in parents:
            raise ValueError(f"block {index} has idx {block.idx} and parent {block.parent_idx}")
        if not -1 <= block.forward_block_idx < len(blocks):
            raise ValueError(f"block {index} refers to the missing block {block.forward_block_idx}")
        if index:
            depths[index] = max(depths[index], depths[block.parent_idx] + 1)
        if depths[index] > MAX_BLOCK_DEPTH:
            raise ValueError(f"its blocks nest deeper than the limit of {MAX_BLOCK_DEPTH}")
        for op, body in _bodies(block):
            owns = not op.type.endswith("_grad")  # a gradient may share its operator's body
            if not index < body < len(blocks) or (owns and body in owned):
                raise ValueError(f"{op.type!r} in block {index} cannot have block {body} as body")
            depths[body] = max(depths[body], depths[index] + 1)
            if owns:
                owned.add(body)


def _bodies(block: BlockDesc) -> Iterator[tuple[OpDesc, int]]:
    for op in block.ops:
        for value in op.attrs.values():
            if isinstance(value, BlockRef):
                yield op, value
            elif isinstance(value, BlockRefs):
                yield from ((op, body) for body in value)


def _block_fields(block: BlockDesc) -> dict[str, Any]:
    return {
        "idx": block.idx,
        "parent_idx": block.parent_idx,
        "vars": [_var_fields(var) for var in block.vars.values()],
        "ops": [_op_fields(op) for op in block.ops],
        "forward_block_idx": block.forward_block_idx if block.forward_block_idx >= 0 else None,
    }


def _var_fields(var: VarDesc) -> dict[str, Any]:
    declared: dict[str, Any] = {"kind": int(var.kind)}
    if var.kind == VarType.SELECTED_ROWS:
        declared["selected_rows"] = _tensor_type_fields(var)["tensor"]
    elif var.kind == VarType.READER:
        declared["reader"] = {"lod_tensor": [*map(_tensor_type_fields, var.yields)]}
    elif var.kind in (VarType.LOD_TENSOR, VarType.LOD_TENSOR_ARRAY):
        declared[_nested_field(var.kind)] = _tensor_type_fields(var)
    return {
        "name": var.name.encode(),
        "type": declared,
        "persistable": bool(var.persistable),
        "need_check_feed": bool(var.need_check_feed) or None,
    }


def _tensor_type_fields(var: VarDesc) -> dict[str, Any]:
    tensor = {"data_type": int(dtype_code(var.dtype)), "dims": [*map(int, var.shape)]}
    return {"tensor": tensor, "lod_level": var.lod_level}


def _op_fields(op: OpDesc) -> dict[str, Any]:
    inputs, outputs = (
        [{"name": slot.encode(), "arguments": map(str.encode, names)} for slot, names in slots]
        for slots in (op.inputs.items(), op.outputs.items())
    )
    attrs = [_attr_fields(op, name, value) for name, value in op.attrs.items() if value is not None]
    return {"type": op.type.encode(), "inputs": inputs, "outputs": outputs, "attrs": attrs}


def _attr_fields(op: OpDesc, name: str, value: Any) -> dict[str, Any]:
    listed = isinstance(value, list | tuple | np.ndarray)
    items = [_plain(item) for item in (value if listed else [value])]
    fitting = (fields[listed] for fits, *fields in _UNMARKED if all(map(fits, items)))
    field = _MARKED.get(type(value)) or next(fitting, None)
    if field is None:
        raise EnforceNotMet(
            f"cannot save the operator {op.type!r}: its attribute {name!r} is a "
            f"{type(value).__name__}, and a file holds only numbers, strings and lists of them"
        )
    items = [item.encode() if isinstance(item, str) else item for item in items]
    return {
        "name": name.encode(),
        "type": ATTRIBUTE_FIELDS.index(field),
        field: items if listed else items[0],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return int(dtype_code(value))
    return value.item() if isinstance(value, np.generic) else value
