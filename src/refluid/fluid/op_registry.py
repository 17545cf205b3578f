"""What `core` tells of the registered operators and their gradients."""

from collections.abc import Collection
from typing import Any

from refluid.autodiff.dataflow import EMPTY, gradient_type, primal_name
from refluid.autodiff.rules import NoDerivative, need_derivative
from refluid.backends import backend_for
from refluid.fluid.framework.descs import OpDescView
from refluid.fluid.places import is_compiled_with_cuda
from refluid.ir import OpDesc, Role
from refluid.ops import GRAD, REGISTRY, lookup
from refluid.ops.attributes import stored_form
from refluid.values import CPUPlace


def has_grad_op_maker(op_type: str) -> bool:
    """Whether this is a registered operator with a gradient."""
    if op_type not in REGISTRY:
        return False
    try:
        need_derivative(REGISTRY[op_type])
    except NoDerivative:
        return False
    return REGISTRY[op_type].differentiable


def has_infer_inplace(op_type: str) -> bool:
    """Whether an output of the operator may share an input's memory."""
    return op_type in REGISTRY and bool(REGISTRY[op_type].views or REGISTRY[op_type].updates)


def op_support_gpu(op_type: str) -> bool:
    """With a GPU, true of every operator: one without a kernel there runs on the host."""
    return op_type in REGISTRY and is_compiled_with_cuda()


def get_op_attrs_default_value(op_type: str | bytes) -> dict[str, Any]:
    """The attributes that may be left out, with the values that they then have."""
    kind = lookup(op_type.decode() if isinstance(op_type, bytes) else op_type)
    return {n: stored_form(getattr(kind, n)) for n in kind.converters if hasattr(kind, n)}


def get_grad_op_desc(
    op_desc: OpDescView, no_grad_set: Collection[str], grad_sub_block: Any = ()
) -> tuple[list[OpDescView], dict[str, str]]:
    """The gradient operator, to be put after the operator, and whose gradient each name is.

    `no_grad_set` holds the names of gradients that are not wanted.
    """
    forward = op_desc.ir
    if not has_grad_op_maker(lookup(forward.type).type):
        return [], {}
    op = lookup(forward.type)(forward.attrs)
    seeds = {s + GRAD: [n + GRAD for n in op_desc.output(s)] for s in op.results}

    def gradient(name: str) -> str:
        var = op_desc.program.find_var(op_desc.block().ir, name)
        is_float = var is None or var.dtype.kind == "f"
        return name + GRAD if is_float and name + GRAD not in no_grad_set else EMPTY

    outputs = {slot + GRAD: list(map(gradient, op_desc.input(slot))) for slot in op.sources}
    inputs = op_desc.outputs() | op_desc.inputs() | seeds
    attrs = forward.attrs | {"op_role": int(Role.Backward)}
    outputs = {slot: names for slot, names in outputs.items() if set(names) - {EMPTY}}
    if not outputs:
        return [], {}
    desc = OpDesc(gradient_type(forward.type), inputs, outputs, attrs)
    names = [name for given in (seeds | outputs).values() for name in given if name != EMPTY]
    return [OpDescView(ir=desc)], {name: primal_name(name) for name in names}


def _get_all_register_op_kernels() -> dict[str, list[str]]:
    """The names of the CPU's kernels for each operator, and for each gradient operator."""
    table = backend_for(CPUPlace()).kernels
    kernels = {gradient_type(t): ["rule"] for t in REGISTRY if has_grad_op_maker(t)}
    for op_type in REGISTRY:
        kernels[op_type] = [*(each.name for each in table.by_type.get(op_type, ())), "reference"]
    return kernels
