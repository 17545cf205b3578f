"""One operator of a run: checking its inputs, and choosing its kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from refluid.backends.caching import Cell, is_cacheable, lru_cells
from refluid.backends.interface import Backend, Kernel
from refluid.compiler.unsupported import Unsupported
from refluid.ir import VarType, need
from refluid.ir.forking import cached_property
from refluid.ops import Op
from refluid.ops.custom import inner_nodes_of
from refluid.ops.inference import check_inputs
from refluid.runtime.binding import Binding, Signature, Values, densify
from refluid.values import Spec

_BINDINGS_KEPT = 256

observers: list[Callable[[Binding], None]] = []
"""Each is told of every new binding."""


class _Types(NamedTuple):
    """What follows from the inputs' dtypes and kinds, which seldom change."""

    key: Any
    kernels: Sequence[Kernel] = ()
    refusals: Sequence[str] = ()
    densified: Sequence[int] = ()


class Step:
    """An operator with so many values in each slot. It is bound anew when their specs change."""

    def __init__(
        self,
        op: Op,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        backend: Backend,
        optimize: bool,
    ) -> None:
        self.op, self.signature, self.backend = op, Signature(type(op), inputs, outputs), backend
        self.reads_attributes = any(op.inputs[slot].attribute for slot in inputs if inputs[slot])
        self.latest: Binding | None = None
        self._optimize, self._types = optimize, _Types(None)

    def bind(self, tensors: Values) -> Binding:
        specs = [tensor and tensor[1] for tensor in tensors]
        attributes = self._given_attributes(tensors) if self.reads_attributes else None
        if (binding := self.latest) and binding.key == (specs, attributes):
            return binding
        if binding and not attributes and is_cacheable(specs):
            cell = self._cells(tuple(specs))
            binding = cell.value = cell.value or self._bind(tensors, specs, attributes)
        else:
            binding = self._bind(tensors, specs, attributes)
        self.latest = binding
        return binding

    @cached_property
    def _cells(self) -> Callable[[Any], Cell]:
        return lru_cells(_BINDINGS_KEPT)

    def _bind(self, tensors: Values, specs: list[Any], attributes: Any) -> Binding:
        """Run the shape rule, and take the first kernel that accepts."""
        op, types = Op.replace(self.op, **attributes) if attributes else self.op, self._types
        if types.key != (key := [spec and spec[1::2] for spec in specs]):
            types = self._types = self._check_types(key, specs)
        binding = Binding(op, self.signature)
        binding.key, binding.densified = (specs, attributes), types.densified
        binding.refusals += types.refusals
        if types.densified:
            tensors = densify(tensors, types.densified)
            specs = [tensor and tensor.spec for tensor in tensors]
        self._choose_kernel(binding, types.kernels, tensors, specs)
        for observer in observers:
            observer(binding)
        return binding

    def _choose_kernel(
        self, binding: Binding, kernels: Sequence[Kernel], tensors: Values, specs: list[Any]
    ) -> None:
        try:
            binding.infer(specs)
        except Unsupported as reason:  # a group leaves an error to the part that has it
            binding.refusals.append(str(reason))
            kernels = ()
        for kernel in kernels:
            try:
                return binding.choose(kernel, tensors)
            except Unsupported as reason:
                binding.refusals.append(f"{kernel.name}: {reason}")
        if inner_nodes_of(binding.op):
            binding.runs_parts = True
        else:
            binding.use(self.backend.reference(binding.op))

    def _check_types(self, key: Any, specs: list[Spec | None]) -> _Types:
        op, spans, table = self.op, self.signature.inputs, self.backend.kernels
        check_inputs(op, {slot: specs[span.start : span.stop] for slot, span in spans.items()})
        densified = [
            index
            for slot, span in spans.items()
            for index in span
            if (spec := specs[index]) and spec.kind == VarType.SELECTED_ROWS
            if spec.kind not in op.inputs[slot].kinds
        ]
        kernels = table.candidates(op) if self._optimize else []
        floats = {spec.dtype for spec in specs if spec and spec.dtype.kind == "f"}
        if kernels and not any(floats <= {dtype} for dtype in table.dtypes):
            given = " and ".join(sorted(map(str, floats)))
            return _Types(key, (), [f"no kernel takes {given}"], densified)
        return _Types(key, kernels, (), densified)

    def _given_attributes(self, tensors: Values) -> dict[str, Any]:
        """The attributes that input tensors stand for."""
        attrs = {}
        for name, slot in reversed(self.op.inputs.items()):
            given = [tensors[i] for i in self.signature.inputs.get(name, ()) if slot.attribute]
            parts = [tensor.data for tensor in given if tensor and tensor.data is not None]
            if parts and len(parts) == len(given):
                numbers = [number for part in parts for number in part.ravel().tolist()]
                if isinstance(getattr(self.op, slot.attribute), list):
                    attrs[slot.attribute] = self.op.converters[slot.attribute](numbers)
                else:
                    need(len(numbers) == 1, f"{name} must hold one number, not {len(numbers)}")
                    attrs[slot.attribute] = numbers[0]
        return attrs
