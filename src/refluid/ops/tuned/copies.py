"""Large copies and sums of tensors, which NumPy does well, shared among the threads by rows."""

from itertools import accumulate
from typing import Any

import numpy as np

from refluid import kernels
from refluid.ir import VarType
from refluid.ops import size, tuned_kernel
from refluid.ops.gradients import sum_
from refluid.ops.math.elementwise import elementwise_add
from refluid.ops.tensor.join import concat
from refluid.ops.tensor.permute import transpose
from refluid.values import Array, Spec

COST = 32  # multiply-adds that take as long as one element of the result


def _is_large(*specs: Spec) -> bool:
    return kernels.pool.shares(sum(size(spec.shape) for spec in specs) * COST) > 1


def _filled(shape: Any, fill: Any, *arrays: Array) -> Array:
    out = np.empty(shape, arrays[0].dtype)
    kernels.pool.by_rows(fill, COST, [out, *arrays])
    return out


def _add(out: Array, *terms: Array) -> None:
    np.add(terms[0], terms[1], out)
    for term in terms[2:]:
        out += term


def _large_terms(self: sum_, x: list[Spec]) -> bool:
    alike = all(term.kind == VarType.LOD_TENSOR and term.shape == x[0].shape for term in x)
    return alike and len(x) > 1 and _is_large(x[0])


@tuned_kernel("sum", when=_large_terms)
def _sum(self: sum_, x: list[Array]) -> Array:
    return _filled(x[0].shape, _add, *x)


@tuned_kernel("elementwise_add", when=lambda _, x, y: x.shape == y.shape and _is_large(x))
def _elementwise_add(self: elementwise_add, x: Array, y: Array) -> Array:
    return _filled(x.shape, _add, x, y)


@tuned_kernel("transpose", when=lambda _, x: _is_large(x))
@tuned_kernel("transpose2", when=lambda _, x: _is_large(x))
def _transpose(self: transpose, x: Array) -> Array:
    x = x.transpose(self.axis)
    return x if x.flags.c_contiguous else _filled(x.shape, np.copyto, x)


def _large_side_by_side(self: concat, x: list[Spec]) -> bool:
    return all(each.ndim > 1 and self.axis % each.ndim for each in x) and _is_large(*x)


@tuned_kernel("concat", when=_large_side_by_side)
def _concat(self: concat, x: list[Array], out_spec: Spec) -> Array:
    return _filled(out_spec.shape, lambda out, *parts: np.concatenate(parts, self.axis, out), *x)


@tuned_kernel("concat_backward", when=_large_side_by_side)
def _concat_backward(self: concat, x_spec: list[Spec], d_out: Array) -> list[Array]:
    d_x = [np.empty(each.shape, d_out.dtype) for each in x_spec]
    cuts = [*accumulate(each.shape[self.axis] for each in x_spec[:-1])]

    def cut(whole: Array, *parts: Array) -> None:
        for part, piece in zip(parts, np.split(whole, cuts, self.axis)):
            part[...] = piece

    kernels.pool.by_rows(cut, COST, [d_out, *d_x])
    return d_x
