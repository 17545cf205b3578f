"""What programs compute on, and the scopes that keep it between runs."""

from refluid.values.holders import LoDTensor, LoDTensorArray, SelectedRows, hold
from refluid.values.lod import UNKNOWN, Level, LoD, checked_lod
from refluid.values.place import CPUPlace, CUDAPinnedPlace, CUDAPlace, Place
from refluid.values.scope import Scope, ScopeVariable
from refluid.values.sparse_rows import SparseRows
from refluid.values.tensor import UNSET, Array, Spec, Tensor, dense
from refluid.values.tensor_array import PackedArray, TensorArray

__all__ = [
    "UNKNOWN",
    "UNSET",
    "Array",
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "Level",
    "LoD",
    "LoDTensor",
    "LoDTensorArray",
    "PackedArray",
    "Place",
    "Scope",
    "ScopeVariable",
    "SelectedRows",
    "SparseRows",
    "Spec",
    "Tensor",
    "TensorArray",
    "checked_lod",
    "dense",
    "hold",
]
