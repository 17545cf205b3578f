"""The operator with which StaticRNN carries a memory from step to step."""

import numpy as np

from refluid.ops import Op, Value, apply, constant, maybe_unset, optional, tensors
from refluid.ops.gradients import assign
from refluid.values import Array, Spec


class rnn_memory_helper(assign):
    """X again, with its LoD. `dtype` only declares."""

    inputs, outputs = {"X": tensors}, {"Out": tensors}
    dtype: np.dtype = np.dtype("float32")


class rnn_memory_helper_grad(Op):
    """Out@GRAD again; or zeros like X where there is none, as at the last step."""

    inputs = {
        "X": constant(tensors),
        "Out": optional(constant(maybe_unset(tensors))),
        "Out@GRAD": optional(maybe_unset(tensors)),
    }
    outputs = {"X@GRAD": tensors}
    views = True
    dtype: np.dtype = np.dtype("float32")

    def infer(self, x: Spec, d_out: Spec | None) -> Spec:
        return d_out if d_out and d_out.shape else x.replace(lod=())

    def run(self, x_spec: Spec, d_out: Array | None) -> Array:
        return np.zeros(x_spec.shape, x_spec.dtype) if d_out is None else d_out

    def grad(self, d_d_x: Value) -> Value:
        return apply("assign", X=d_d_x)
