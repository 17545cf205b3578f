"""The same elements in another order."""

import numpy as np

from refluid.ir import Longs
from refluid.ops import Op, Value, apply, axis_of, need, tensors
from refluid.ops.tensor.reshape import WITH_XSHAPE
from refluid.values import Array, Spec


class transpose(Op):
    inputs = {"X": tensors}
    views = True
    axis: list[int]

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        need(
            sorted(axis_of(axis, x.ndim) for axis in self.axis) == list(range(x.ndim)),
            f"the order {self.axis} must name each of the {x.ndim} axes once",
        )
        return x.replace([x.shape[axis] for axis in self.axis], lod=()), x.replace([0, *x.shape])

    def run(self, x: Array) -> Array:
        return np.ascontiguousarray(x.transpose(self.axis), like=x)

    def grad(self, d_out: Value) -> Value:
        return apply("transpose", X=d_out, axis=np.argsort(np.mod(self.axis, len(self.axis))))


transpose.variant("transpose2", outputs=WITH_XSHAPE)


class Mirror(Op):
    """Reverses some axes, and so is its own gradient."""

    inputs = {"X": tensors}

    def axes(self, ndim: int) -> tuple[int, ...]:
        (named,) = self.attrs.values()
        return tuple({axis_of(axis, ndim) for axis in named})

    def infer(self, x: Spec) -> Spec:
        self.axes(x.ndim)
        return x

    def run(self, x: Array) -> Array:
        return np.flip(x, self.axes(x.ndim)).copy()

    def grad(self, d_out: Value) -> Value:
        return apply(self.type, X=d_out, **self.attrs)


class flip(Mirror):
    dims: list[int]


class reverse(Mirror):
    axis: list[int]

    def infer(self, x: Spec) -> Spec:
        return super().infer(x).replace(lod=())


class roll(Op):
    """Shifts along each of `dims`. What falls off one end comes back at the other."""

    inputs = {"X": tensors}
    shifts: Longs = Longs()
    dims: Longs = Longs()

    def infer(self, x: Spec) -> Spec:
        need(
            len(self.shifts) == len([axis_of(axis, x.ndim) for axis in self.dims]),
            f"shifts {self.shifts} must have one number for each of dims {self.dims}",
        )
        return x

    def run(self, x: Array) -> Array:
        return np.roll(x, self.shifts, self.dims) if self.dims else x.copy()

    def grad(self, d_out: Value) -> Value:
        return apply("roll", X=d_out, shifts=[-shift for shift in self.shifts], dims=self.dims)
