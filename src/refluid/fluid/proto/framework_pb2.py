"""The messages of a saved program under Fluid's names, for tools that read or edit one.

refluid itself reads the same bytes through the more lenient messages of `formats/schema.py`.
"""

from refluid.formats.schema import Messages, define
from refluid.ir import VarType as _VarType

_TENSOR = [(1, "tensor!", "VarType.TensorDesc"), (2, "lod_level", "int32")]
_MESSAGES: Messages = {
    "Version": [(1, "version", "int64")],
    "ProgramDesc": [
        (1, "blocks*", "BlockDesc"),
        (3, "op_compatible_map", "OpCompatibleMap"),
        (4, "version", "Version"),
    ],
    "BlockDesc": [
        (1, "idx!", "int32"),
        (2, "parent_idx!", "int32"),
        (3, "vars*", "VarDesc"),
        (4, "ops*", "OpDesc"),
        (5, "forward_block_idx=-1", "int32"),
    ],
    "VarDesc": [
        (1, "name!", "string"),
        (2, "type!", "VarType"),
        (3, "persistable", "bool"),
        (4, "need_check_feed", "bool"),
    ],
    "VarType": [
        (1, "type!", "VarType.Type"),
        (2, "selected_rows", "VarType.TensorDesc"),
        (3, "lod_tensor", "VarType.LoDTensorDesc"),
        (4, "tensor_array", "VarType.LoDTensorArrayDesc"),
        (5, "reader", "VarType.ReaderDesc"),
        (7, "tuple", "VarType.Tuple"),
    ],
    "VarType.TensorDesc": [(1, "data_type!", "VarType.Type"), (2, "dims*", "int64")],
    "VarType.LoDTensorDesc": _TENSOR,
    "VarType.LoDTensorArrayDesc": _TENSOR,
    "VarType.ReaderDesc": [(1, "lod_tensor*", "VarType.LoDTensorDesc")],
    "VarType.Tuple": [(1, "element_type*", "VarType.Type")],
    "OpDesc": [
        (1, "inputs*", "OpDesc.Var"),
        (2, "outputs*", "OpDesc.Var"),
        (3, "type!", "string"),
        (4, "attrs*", "OpDesc.Attr"),
        (5, "is_target", "bool"),
    ],
    "OpDesc.Var": [(1, "parameter!", "string"), (2, "arguments*", "string")],
    "OpDesc.Attr": [
        (1, "name!", "string"),
        (2, "type!", "AttrType"),
        (3, "i", "int32"),
        (4, "f", "float"),
        (5, "s", "string"),
        (6, "ints*", "int32"),
        (7, "floats*", "float"),
        (8, "strings*", "string"),
        (10, "b", "bool"),
        (11, "bools*", "bool"),
        (12, "block_idx", "int32"),
        (13, "l", "int64"),
        (14, "blocks_idx*", "int32"),
        (15, "longs*", "int64"),
    ],
    "OpProto": [
        (1, "type!", "string"),
        (2, "inputs*", "OpProto.Var"),
        (3, "outputs*", "OpProto.Var"),
        (4, "attrs*", "OpProto.Attr"),
        (5, "comment!", "string"),
    ],
    "OpProto.Var": [
        (1, "name!", "string"),
        (2, "comment!", "string"),
        (3, "duplicable", "bool"),
        (4, "intermediate", "bool"),
        (5, "dispensable", "bool"),
    ],
    "OpProto.Attr": [
        (1, "name!", "string"),
        (2, "type!", "AttrType"),
        (3, "comment!", "string"),
        (4, "generated", "bool"),
    ],
    "CompatibleInfo": [(1, "version!", "string"), (2, "type!", "CompatibleInfo.Type")],
    "OpCompatibleMap": [
        (1, "pair*", "OpCompatibleMap.OpCompatiblePair"),
        (2, "default_required_version", "string"),
    ],
    "OpCompatibleMap.OpCompatiblePair": [
        (1, "op_name!", "string"),
        (2, "compatible_info!", "CompatibleInfo"),
    ],
}


def _numbered(names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split())}


_ENUMS = {
    "AttrType": _numbered(
        "INT FLOAT STRING INTS FLOATS STRINGS BOOLEAN BOOLEANS BLOCK LONG BLOCKS LONGS"
    ),
    "CompatibleInfo.Type": _numbered("COMPATIBLE DEFINITELY_NOT POSSIBLE BUG_FIX PRECISION_CHANGE"),
    "VarType.Type": {kind.name: int(kind) for kind in _VarType},
}
globals().update(define("framework.proto", "paddle.framework.proto", _MESSAGES, _ENUMS, __name__))
