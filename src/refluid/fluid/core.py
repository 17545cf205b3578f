"""What Fluid implemented natively: tensors, scopes, places, descriptions and predictors."""

from types import SimpleNamespace

import numpy as np

from refluid.fluid import op_functions as ops
from refluid.fluid.dygraph import Layer
from refluid.fluid.dygraph.parallel import ParallelStrategy
from refluid.fluid.dygraph.static_runner import LOADED
from refluid.fluid.flags import AllFlags as globals
from refluid.fluid.flags import (
    _set_eager_deletion_mode,
    _set_fuse_parameter_group_size,
    _set_fuse_parameter_memory_size,
    set_num_threads,
)
from refluid.fluid.framework.descs import AttrType
from refluid.fluid.framework.descs import BlockDescView as BlockDesc
from refluid.fluid.framework.descs import OpDescView as OpDesc
from refluid.fluid.framework.descs import ProgramDescView as ProgramDesc
from refluid.fluid.framework.descs import VarDescView as VarDesc
from refluid.fluid.framework.graph import (
    Graph,
    Node,
    build_adjacency_list,
    graph_num,
    graph_safe_remove_nodes,
    has_circle,
    topology_sort,
)
from refluid.fluid.framework.varbase import VarBase
from refluid.fluid.inference import (
    AnalysisConfig,
    AnalysisPredictor,
    NativeConfig,
    NativePaddlePredictor,
    PaddleBuf,
    PaddleDType,
    PaddlePlace,
    PaddlePredictor,
    PaddleTensor,
    ZeroCopyTensor,
    create_paddle_predictor,
)
from refluid.fluid.op import ScopeOperator as Operator
from refluid.fluid.op_registry import (
    _get_all_register_op_kernels,
    get_grad_op_desc,
    get_op_attrs_default_value,
    has_grad_op_maker,
    has_infer_inplace,
    op_support_gpu,
)
from refluid.fluid.places import get_cuda_device_count, is_compiled_with_cuda
from refluid.ir import EnforceNotMet, EOFException, Role
from refluid.ops import GRAD
from refluid.values import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    LoDTensor,
    LoDTensorArray,
    Place,
    Scope,
    SelectedRows,
)
from refluid.values import ScopeVariable as Variable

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


def from_dlpack(capsule: object) -> LoDTensor:
    """A copy of what another library's `to_dlpack` gave, from the host's memory."""
    tensor = LoDTensor()
    tensor.set(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule)))
    return tensor


def loaded_var_suffix() -> str:
    """What StaticModelRunner adds to the names of the parameters that it loads."""
    return LOADED


def save_op_compatible_info(program: ProgramDesc) -> None:
    """Has no effect. It told Paddle 1.5 and earlier which operators they might misread."""


def is_compiled_with_dist() -> bool:
    """False: refluid has no parameter servers."""
    return False


def is_compiled_with_mkldnn() -> bool:
    """False: refluid has kernels of its own."""
    return False
