"""Translates the programs of Paddle 2, in which some operators kept their names but changed.

Those with new names need nothing here: `ops/paddle2` defines them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from refluid.formats.damage import Unsupported
from refluid.ir import BlockDesc, Longs, OpDesc, ProgramDesc, VarDesc, to_dtype

FIRST_VERSION = 2_000_000
FIRST_WITH_RANK_0 = 2_005_000
FIRST_TO_FLOOR_QUOTIENTS = 3_000_000

_ADDED_TYPES = {22: "bfloat16", 23: "complex64", 24: "complex128", 32: "float8", 33: "float8"}
_ADDED_TYPES |= {25: "string", 26: "strings", 27: "vocabulary", 29: "string"}
_ADDED_TYPES |= {30: "sparse COO", 31: "sparse CSR"}
_RENAMED_OPERATORS = {
    "elementwise_mod": "remainder",
    "gather": "gather_v2",
    "memcpy": "assign",
    "share_data": "assign",
    "squeeze2": "squeeze_v2",
    "yolo_box": "yolo_box_v2",
}
_RENAMED_ATTRIBUTES = {
    "flip": {"axis": "dims"},
    "roll": {"axis": "dims"},
    "trace": {"axis1": "dim1", "axis2": "dim2"},
}
# Added attributes, with the value at which the operator is still Fluid's.
_ADDED: dict[str, dict[str, Any]] = {
    "affine_grid": {"align_corners": True},
    "conv2d_transpose": {"output_padding": []},
    "conv3d_transpose": {"output_padding": []},
    "depthwise_conv2d_transpose": {"output_padding": []},
    "grid_sampler": {"mode": "bilinear", "padding_mode": "zeros", "align_corners": True},
    "kldiv_loss": {"log_target": False},
    "pixel_shuffle": {"data_format": "NCHW"},
    "prelu": {"data_format": "NCHW"},
    "round": {"decimals": 0},
    "softplus": {"beta": 1, "threshold": 20},
    "temporal_shift": {"data_format": "NCHW"},
    "thresholded_relu": {"value": 0},
    "unique": {"is_sorted": False},
    "unpool": {"output_size": []},
}
_EXTENDED = {  # the operators that do have those attributes
    "conv2d_transpose": "conv2d_transpose_v2",
    "depthwise_conv2d_transpose": "conv2d_transpose_v2",
    "softplus": "softplus_v2",
}
_FLATTENING = {
    "arg_max": "flatten",
    "arg_min": "flatten",
    "cumsum": "flatten",
    "p_norm": "asvector",
}


class Variables(list[str]):
    """An attribute whose value is in these variables."""


def known_type(code: int) -> int:
    """A type code from a file, unless it is one of those that Paddle 2 added."""
    if code in _ADDED_TYPES:
        raise Unsupported(
            f"the type is {_ADDED_TYPES[code]}, which Fluid lacks. Export the model with float32 "
            "and integer tensors alone, or run it with Paddle"
        )
    return code


def read_scalar(message: Any) -> bool | int | float:
    """A number that carries its own type."""
    if message.type not in (1, 2, 3):
        raise Unsupported("an attribute is a complex number, and refluid has only real ones")
    return (message.b, message.i, message.r)[message.type - 1]


def version_of(message: Any) -> int:
    """The version that saved a program. Development builds wrote 0, or left the field out.

    Only Paddle 2 writes an `op_version_map`. Allowing for rank 0 does no harm to its earlier
    programs, which have no variable of that rank.
    """
    if message.HasField("op_version_map") and message.version.version < FIRST_VERSION:
        return FIRST_WITH_RANK_0
    return message.version.version


def translate(program: ProgramDesc, version: int) -> None:
    """Respell a program that this version saved, so that it means the same to our operators."""
    for block in program.blocks:
        if version >= FIRST_VERSION:
            block.ops = [new for op in block.ops for new in _translated(block, op)]
        for op in block.ops:
            _mark_if_unsupported(op)
            if version >= FIRST_WITH_RANK_0:
                _allow_for_rank_0(program, block, op)
            if version >= FIRST_TO_FLOOR_QUOTIENTS and op.type == "elementwise_floordiv":
                op.type = "floor_divide"


def _translated(block: BlockDesc, op: OpDesc) -> Iterator[OpDesc]:
    attrs = op.attrs
    for new, old in _RENAMED_ATTRIBUTES.get(op.type, {}).items():
        attrs[old] = attrs.pop(new, attrs.get(old))
    if op.type == "assign_value" and attrs.get("values"):
        _list_values(attrs)
    if op.type == "fill_constant" and isinstance(attrs.get("value"), int | float):
        attrs["str_value"] = attrs.get("str_value") or str(attrs["value"] + 0)
    if attrs.pop(_FLATTENING.get(op.type, ""), False) and op.inputs.get("X"):
        name = f"{op.inputs['X'][0]}.flat"
        block.vars[name] = VarDesc(name)
        yield OpDesc("reshape", {"X": op.inputs["X"]}, {"Out": [name]}, {"shape": [-1]})
        op.inputs["X"], attrs["axis"] = [name], 0
    op.type = _RENAMED_OPERATORS.get(op.type, op.type)
    yield op


def _list_values(attrs: dict[str, Any]) -> None:
    values = np.ravel(attrs.pop("values"))
    if to_dtype(attrs.get("dtype", "float32")).kind == "f":
        attrs["fp64_bits"] = Longs(values.astype(np.float64).view(np.int64).tolist())
    else:
        attrs["int64_values"] = Longs(values.astype(np.int64).tolist())


def _mark_if_unsupported(op: OpDesc) -> None:
    """An attribute that we would ignore becomes part of the type, which is then unknown."""
    added = _ADDED.get(op.type, {})
    differing = [f"{k}={op.attrs[k]!r}" for k, v in added.items() if op.attrs.get(k, v) != v]
    if differing and op.type in _EXTENDED:
        op.type, differing = _EXTENDED[op.type], []
    differing += [f"{k}=<variable>" for k, v in op.attrs.items() if isinstance(v, Variables)]
    if differing:
        op.type = f"{op.type}({', '.join(differing)})"


def _allow_for_rank_0(program: ProgramDesc, block: BlockDesc, op: OpDesc) -> None:
    """Our scalars have the shape `(1,)`. That shows only where an operator adds or drops axes."""

    def is_scalar(slot: str) -> bool:
        names = (op.inputs | op.outputs).get(slot)
        var = program.find_var(block, names[0]) if names else None
        return var is not None and not var.shape

    if op.type == "stack" and is_scalar("X"):
        op.type, op.outputs, op.attrs["axis"] = "concat", {"Out": op.outputs.get("Y", [])}, 0
    elif op.type == "unsqueeze2" and is_scalar("X") and isinstance(op.attrs.get("axes"), list):
        op.type, op.attrs["shape"] = "reshape2", [1] * len(op.attrs["axes"])
    elif op.type == "reshape2" and is_scalar("Out") and not op.attrs.get("shape"):
        op.attrs["shape"] = [1]
    elif op.type == "gather_v2" and is_scalar("Index"):
        op.attrs["drops_axis"] = True
