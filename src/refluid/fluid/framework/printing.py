"""Programs as text, in the layout of protobuf's text format that Fluid prints."""

import json
from collections.abc import Iterable
from typing import Any

from refluid.fluid.framework.descs import attr_type
from refluid.formats.program import ATTRIBUTE_FIELDS
from refluid.ir import BlockDesc, OpDesc, VarDesc, VarType, dtype_code


def _field(name: str, value: Any) -> str:
    return f"{name}: {json.dumps(value, ensure_ascii=False)}\n"


def _message(name: str, *parts: str | Iterable[str]) -> str:
    body = "".join("".join(part) for part in parts)
    return f"{name} {{\n{''.join(f'  {line}' for line in body.splitlines(True))}}}\n"


def variable_text(var: VarDesc) -> str:
    """A variable in protobuf's text format."""
    tensor = [f"data_type: {dtype_code(var.dtype).name}\n", *(f"dims: {n}\n" for n in var.shape)]
    with_lod = _message("tensor", tensor), _field("lod_level", var.lod_level)
    details = {
        VarType.LOD_TENSOR: _message("lod_tensor", with_lod),
        VarType.LOD_TENSOR_ARRAY: _message("tensor_array", with_lod),
        VarType.SELECTED_ROWS: _message("selected_rows", tensor),
    }
    declared = _message("type", f"type: {var.kind.name}\n", details.get(var.kind, ""))
    return _field("name", var.name) + declared + _field("persistable", var.persistable)


def operator_text(op: OpDesc) -> str:
    """An operator in protobuf's text format."""
    slots = [
        _message(side, _field("parameter", slot), (_field("arguments", name) for name in names))
        for side, given in (("inputs", op.inputs), ("outputs", op.outputs))
        for slot, names in given.items()
    ]
    attrs = [_attribute_text(name, value) for name, value in op.attrs.items()]
    return "".join([*slots, _field("type", op.type), *attrs])


def _attribute_text(name: str, value: Any) -> str:
    kind = attr_type(value)
    values = (
        _field(ATTRIBUTE_FIELDS[kind], v) for v in (value if isinstance(value, list) else [value])
    )
    return _message("attrs", _field("name", name), f"type: {kind.name}\n", values)


def block_text(block: BlockDesc, variables: Iterable[str]) -> str:
    """A block, with its variables already as text."""
    return _message(
        "blocks",
        _field("idx", block.idx),
        _field("parent_idx", block.parent_idx),
        (_message("vars", text) for text in variables),
        (_message("ops", operator_text(op)) for op in block.ops),
    )
