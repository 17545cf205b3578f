"""What Fluid implemented natively: tensors, scopes, places, descriptions and predictors."""

from types import SimpleNamespace

from refluid.ir import Role
from refluid.ops import GRAD
from refluid.values import (
    LoDTensor,
    Scope,
)

Tensor, _Scope = LoDTensor, Scope

op_proto_and_checker_maker = SimpleNamespace(
    OpRole=Role,
    kOpRoleAttrName=lambda: "op_role",
    kOpRoleVarAttrName=lambda: "op_role_var",
    kOpNameScopeAttrName=lambda: "op_namescope",
    kOpCreationCallstackAttrName=lambda: "op_callstack",
    kOpDeviceAttrName=lambda: "op_device",
)


def grad_var_suffix() -> str:
    """What a gradient's name ends in."""
    return GRAD


def is_compiled_with_mkldnn() -> bool:
    """False: refluid has kernels of its own."""
    return False
