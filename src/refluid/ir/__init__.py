"""Programs as plain data: descriptions, dtypes and errors."""

from refluid.ir.attributes import BlockRef, BlockRefs, Bools, Floats, Long, Longs, Strings
from refluid.ir.descs import BlockDesc, OpDesc, ProgramDesc, Role, VarDesc
from refluid.ir.dtypes import VarType, dtype_code, to_dtype
from refluid.ir.errors import DtypeError, EnforceNotMet, EOFException, calling_site, need

__all__ = [
    "BlockDesc",
    "BlockRef",
    "BlockRefs",
    "Bools",
    "DtypeError",
    "EOFException",
    "EnforceNotMet",
    "Floats",
    "Long",
    "Longs",
    "OpDesc",
    "ProgramDesc",
    "Role",
    "Strings",
    "VarDesc",
    "VarType",
    "calling_site",
    "dtype_code",
    "need",
    "to_dtype",
]
