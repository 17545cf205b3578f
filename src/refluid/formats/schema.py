"""The protobuf messages in Fluid's files, built from a table when first needed.

Strings are declared as bytes and enumerations as integers, which is the same on the wire, so that
a bad value reaches our own checks.
"""

from functools import cache
from typing import Any

from refluid.ir.forking import no_fork

Messages = dict[str, list[tuple[int, str, str]]]
"""Fields are (number, name, type). `!` marks a required one, `*` a repeated one, `=` a default."""

_MESSAGES: Messages = {
    "Program": [(1, "blocks*", "Block"), (4, "version", "Version"), (5, "op_version_map", "bytes")],
    "Version": [(1, "version", "int64")],
    "Block": [
        (1, "idx!", "int32"),
        (2, "parent_idx!", "int32"),
        (3, "vars*", "Var"),
        (4, "ops*", "Op"),
        (5, "forward_block_idx", "int32"),
    ],
    "Var": [
        (1, "name!", "bytes"),
        (2, "type!", "VarType"),
        (3, "persistable", "bool"),
        (4, "need_check_feed", "bool"),
    ],
    "VarType": [
        (1, "kind!", "int32"),
        (2, "selected_rows", "Tensor"),
        (3, "lod_tensor", "LoDTensor"),
        (4, "tensor_array", "LoDTensor"),
        (5, "reader", "Reader"),
    ],
    "Tensor": [(1, "data_type!", "int32"), (2, "dims*", "int64")],
    "LoDTensor": [(1, "tensor!", "Tensor"), (2, "lod_level", "int32")],
    "Reader": [(1, "lod_tensor*", "LoDTensor")],
    "Op": [
        (1, "inputs*", "Slot"),
        (2, "outputs*", "Slot"),
        (3, "type!", "bytes"),
        (4, "attrs*", "Attr"),
    ],
    "Slot": [(1, "name!", "bytes"), (2, "arguments*", "bytes")],
    "Attr": [
        (1, "name!", "bytes"),
        (2, "type!", "int32"),
        (3, "i", "int32"),
        (4, "f", "float"),
        (5, "s", "bytes"),
        (6, "ints*", "int32"),
        (7, "floats*", "float"),
        (8, "strings*", "bytes"),
        (10, "b", "bool"),
        (11, "bools*", "bool"),
        (12, "block_idx", "int32"),
        (13, "l", "int64"),
        (14, "blocks_idx*", "int32"),
        (15, "longs*", "int64"),
        (16, "float64s*", "double"),  # Paddle 2 added those from here on
        (17, "var_name", "bytes"),
        (18, "vars_name*", "bytes"),
        (19, "float64", "double"),
        (20, "scalar", "Scalar"),
        (21, "scalars*", "Scalar"),
    ],
    "Scalar": [(1, "type!", "int32"), (2, "b", "bool"), (3, "i", "int64"), (4, "r", "double")],
}
_LABELS = {"!": "LABEL_REQUIRED", "*": "LABEL_REPEATED"}


def new_message(name: str, **fields: Any) -> Any:
    """A message of the named type."""
    return _classes()[name](**fields)


def parse_message(name: str, data: bytes) -> Any:
    """A message from its bytes. ValueError if they are not one, or lack a required field."""
    message = new_message(name)
    from google.protobuf.message import DecodeError

    try:
        message.ParseFromString(data)
    except DecodeError:
        raise ValueError(f"{len(data)} bytes do not parse as a {name} description") from None
    if not message.IsInitialized():
        raise ValueError(f"the required field {message.FindInitializationErrors()[0]} is missing")
    return message


@cache
def _classes() -> dict[str, Any]:
    return define("fluid.proto", "refluid", _MESSAGES, {}, __name__)


def define(
    file_name: str, package: str, messages: Messages, enums: dict[str, dict[str, int]], module: str
) -> dict[str, Any]:
    """What a generated `_pb2` module would hold, by name. `Outer.Inner` is a nested type."""
    with no_fork:
        from google.protobuf import descriptor_pb2, descriptor_pool
        from google.protobuf.internal import builder

    file = descriptor_pb2.FileDescriptorProto(name=file_name, package=package, syntax="proto2")
    scopes: dict[str, Any] = {"": file}
    for path, fields in messages.items():
        outer, _, name = path.rpartition(".")
        scopes[path] = (scopes[outer].nested_type if outer else file.message_type).add(name=name)
        for number, spelling, kind in fields:
            named = "MESSAGE" if kind in messages else "ENUM" if kind in enums else None
            spelling, _, default = spelling.partition("=")
            scopes[path].field.add(
                name=spelling.rstrip("!*"),
                number=number,
                label=_LABELS.get(spelling[-1], "LABEL_OPTIONAL"),
                type=f"TYPE_{named or kind.upper()}",
                type_name=named and f".{package}.{kind}",
                default_value=default or None,
            )
    for path, numbers in enums.items():
        outer, _, name = path.rpartition(".")
        values = [{"name": member, "number": number} for member, number in numbers.items()]
        scopes[outer].enum_type.add(name=name, value=values)
    pool = descriptor_pool.DescriptorPool()  # a private one cannot clash with a real Paddle's
    contents = {"DESCRIPTOR": pool.AddSerializedFile(file.SerializeToString())}
    builder.BuildTopDescriptorsAndMessages(contents["DESCRIPTOR"], module, contents)
    return contents
