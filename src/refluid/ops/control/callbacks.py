"""Operators that reach out of the program: printing, and calling Python."""

import inspect
import itertools
import zlib
from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np

from refluid.ops import GRAD, Op, Value, anything, apply, many, need, optional, tensors
from refluid.values import Array, LoDTensor, Spec, Tensor, dense, hold


class print_(Op):
    """In again. It prints a summary the first `first_n` times, or always if that is negative."""

    inputs, outputs = {"In": anything}, {"Out": anything}
    effects = views = True
    first_n: int = -1
    message: str = ""
    summarize: int = 20
    tensor_name: str = ""
    print_tensor_name: bool = True
    print_tensor_type: bool = True
    print_tensor_shape: bool = True
    print_tensor_lod: bool = True
    print_phase: str = "BOTH"
    is_forward: bool = True

    def __init__(self, attrs: Mapping[str, Any] | None = None) -> None:
        super().__init__(attrs)
        self.calls = itertools.count()

    def infer(self, in_: Spec) -> Spec:
        return in_

    def run(self, in_tensor: Tensor) -> Tensor:
        shown = self.print_phase != ("BACKWARD" if self.is_forward else "FORWARD")
        if shown and (self.first_n < 0 or next(self.calls) < self.first_n):
            print(self.summary(in_tensor), flush=True)
        return in_tensor

    def summary(self, tensor: Tensor) -> str:
        spec, values = tensor.spec, np.asarray(hold(tensor)).ravel()
        lines = [
            (self.message, self.message),
            (self.print_tensor_name, f"Tensor[{self.tensor_name}]"),
            (self.print_tensor_shape, f"\tshape: {list(spec.shape)}"),
            (self.print_tensor_type, f"\tdtype: {spec.dtype}"),
            (self.print_tensor_lod, f"\tLoD: {[level.offsets.tolist() for level in spec.lod]}"),
        ]
        data = ", ".join(map(str, values if self.summarize < 0 else values[: self.summarize]))
        return "\n".join([*(line for wanted, line in lines if wanted), f"\tdata: {data}"])

    def grad(self, d_out: Value) -> Value:
        attrs = self.attrs | {"is_forward": False, "tensor_name": self.tensor_name + GRAD}
        return apply("print", In=d_out, **attrs)


FUNCTIONS: list[tuple[Callable[..., Any], str]] = []
"""What `py_func` operators call, each with its fingerprint. A program holds indices into this."""


def register(function: Callable[..., Any]) -> tuple[int, str]:
    """Make a function available to `py_func` operators. Returns its index and fingerprint."""
    FUNCTIONS.append(entry := (function, _fingerprint(function)))
    return len(FUNCTIONS) - 1, entry[1]


def _fingerprint(function: Any) -> str:
    """The function's name and a checksum of its code, the same in each process that defines it."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if code := getattr(function, "__code__", None):
        values = (*code.co_consts, *(function.__defaults__ or ()))
        plain = [value for value in values if isinstance(value, int | float | str)]
        return f"{name}#{zlib.crc32(repr((code.co_code, code.co_names, plain)).encode()):08x}"
    return name


class py_func(Op):
    """Call a Python function on LoDTensors.

    The backward function gets the inputs and outputs, less the `skipped` places among them, and
    then the outputs' gradients.
    """

    inputs, outputs = {"X": optional(many(tensors))}, {"Out": many(tensors)}
    effects = True
    forward_callable_id: int = 0
    backward_callable_id: int = -1
    forward_fingerprint: str = ""  # Fluid's files have none
    backward_fingerprint: str = ""
    skipped: list[int] = []

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        return self.backward_callable_id >= 0

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return 0  # the user declares them

    def infer(self) -> None:
        """The user declares the outputs."""

    def run(self, x_tensor: list[Tensor], out_spec: list[Spec]) -> list[Tensor]:
        function = _registered(self.forward_callable_id, self.forward_fingerprint)
        returned = _call(function, x_tensor, len(out_spec))
        need(all(each is not None for each in returned), "the function returned None as an output")
        return list(map(_as_tensor, returned))

    def backward(
        self, x_tensor: list[Tensor], out_tensor: list[Tensor], d_out: list[Array]
    ) -> list[Array]:
        given = [t for i, t in enumerate(x_tensor + out_tensor) if i not in self.skipped]
        function = _registered(self.backward_callable_id, self.backward_fingerprint)
        returned = _call(function, [*given, *map(dense, d_out)], len(x_tensor))
        return [
            np.zeros_like(x) if d_x is None else np.array(d_x, x.dtype).reshape(x.shape)
            for d_x, (x, _, _) in zip(returned, x_tensor)
        ]


def _registered(index: int, fingerprint: str) -> Callable[..., Any]:
    """The function at an index, unless that index means another function in this process."""
    need(
        index < len(FUNCTIONS) and fingerprint in ("", FUNCTIONS[index][1]),
        f"its Python function {fingerprint.partition('#')[0] or index} belongs to the process "
        "that built it; to run it here, first make the same py_func calls in the same order",
    )
    return FUNCTIONS[index][0]


def _call(function: Callable[..., Any], tensors: list[Tensor], count: int) -> list[Any]:
    code = getattr(function, "__code__", None)
    ignores_inputs = code and not code.co_argcount and not code.co_flags & inspect.CO_VARARGS
    returned = function() if ignores_inputs else function(*map(hold, tensors))
    if not count:
        return []
    values = list(returned) if isinstance(returned, list | tuple) else [returned]
    need(len(values) == count, f"the function returned {len(values)} values, not {count}")
    return values


def _as_tensor(value: Any) -> Tensor:
    lod = tensor.spec.lod if isinstance(value, LoDTensor) and (tensor := value.read()) else ()
    return dense(np.array(value, ndmin=1, order="C"), lod)
