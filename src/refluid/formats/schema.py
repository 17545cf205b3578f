"""The protobuf messages in Fluid's files, built from a table when first needed.

Strings are declared as bytes and enumerations as integers, which is the same on the wire, so that
a bad value reaches our own checks.
"""

from functools import cache
from typing import Any

from refluid.ir.forking import no_fork

# Fields are (number, name, type). `!` marks a required one and `*` a repeated one.
_MESSAGES = {
    "Program": [(1, "blocks*", "Block"), (4, "version", "Version")],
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
    with no_fork:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="fluid.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message: Any = file.message_type.add(name=name)
        for number, spelling, kind in fields:
            message.field.add(
                name=spelling.rstrip("!*"),
                number=number,
                label=_LABELS.get(spelling[-1], "LABEL_OPTIONAL"),
                type="TYPE_MESSAGE" if kind in _MESSAGES else f"TYPE_{kind.upper()}",
                type_name=f".{kind}" if kind in _MESSAGES else None,
            )
    pool = descriptor_pool.DescriptorPool()  # a private one cannot clash with a real Paddle's
    pool.Add(file)
    find = pool.FindMessageTypeByName
    return {name: message_factory.GetMessageClass(find(name)) for name in _MESSAGES}
