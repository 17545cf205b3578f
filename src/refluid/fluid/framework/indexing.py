"""`variable[...]`, with Python's rules, in static and imperative mode alike."""

import operator
from collections.abc import Iterator
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.framework.state import default_main_program, in_dygraph_mode, in_program_of
from refluid.ir import EnforceNotMet, VarType
from refluid.ops import apply
from refluid.ops.tracing import Operand

FAR = 2**31 - 1  # a bound past any end, which a file's 32-bit attribute can hold
WHOLE, BACKWARDS = (None, None, None), (None, None, -1)


class OutOfRange(EnforceNotMet, IndexError):
    """A subscript names an axis or an element that the variable does not have."""


class Indexing:
    """Subscripts are integers, slices, `...` and None. A bound may be a variable of one number."""

    dtype: Any
    shape: Any
    name: Any
    type: Any

    def __getitem__(self, item: Any) -> Any:
        with in_program_of(self):
            return self._taken_outside_steps(item)

    def _taken_outside_steps(self, item: Any) -> Any:
        program = default_main_program()
        block = program.current_block()
        if not block.slices_outside or block.has_var(self.name) or _varies(item):
            return self._subscripted(item)
        program.current_block_idx = block.parent_idx
        try:
            return self[item]
        finally:
            program.current_block_idx = block.idx

    def _subscripted(self, item: Any) -> Any:
        is_array = self.type == VarType.LOD_TENSOR_ARRAY
        shape = [-1] if is_array else self.shape
        subscripts = _spelled_out(item, len(shape))
        spans, dropped, mirrored = {}, [], []
        for axis, subscript in enumerate(each for each in subscripts if each is not None):
            if not isinstance(subscript, slice):
                spans[axis] = _element(subscript, axis, shape[axis] if shape else -1)
                dropped.append(axis)
            elif _is(subscript, BACKWARDS) and not is_array:
                mirrored.append(axis)
            elif not _is(subscript, WHOLE):
                spans[axis] = _span(subscript)

        result = self
        if mirrored:
            result = apply("reverse", out=self._part("slice_reverse"), X=result, axis=mirrored)
        if spans:
            op_type, attrs = _slicing(spans)
            out = self._part(op_type)
            result = apply(op_type, out=out, Input=result, decrease_axis=dropped, **attrs)
        kept = [each for each in subscripts if each is None or isinstance(each, slice)]
        added = [axis for axis, each in enumerate(kept) if each is None]
        added = added[len(dropped) == len(shape) :]  # one element has an axis of size 1 already
        return apply("unsqueeze2", X=result, axes=added) if added else result

    def _part(self, suffix: str) -> Any:
        """In a program, a variable named after this one."""
        if in_dygraph_mode():
            return None
        block, name = default_main_program().current_block(), self.name
        while block.program.ir.find_var(block.ir, name):
            name = unique_name.generate(f"{self.name}_{suffix}")
        return block.create_var(name=name, dtype=self.dtype)

    def __iter__(self) -> Iterator[Any]:
        if self.type == VarType.LOD_TENSOR_ARRAY or not self.shape or self.shape[0] < 0:
            raise TypeError(f"cannot iterate over {self.name!r}: its length is not yet known")
        return map(self.__getitem__, range(self.shape[0]))


def _spelled_out(item: Any, ndim: int) -> list[Any]:
    """The subscripts, with whole slices in place of `...`."""
    subscripts = list(item) if isinstance(item, tuple) else [item]
    used = sum(each is not None and each is not Ellipsis for each in subscripts)
    gaps = [i for i, each in enumerate(subscripts) if each is Ellipsis]
    if used > ndim > 0:
        raise OutOfRange(f"{used} subscripts are too many for a variable of rank {ndim}")
    if len(gaps) > bool(ndim):
        raise OutOfRange("`...` may appear once, and only if the variable's rank is known")
    for gap in gaps:
        subscripts[gap : gap + 1] = [slice(None)] * (ndim - used)
    return subscripts


def _varies(item: Any) -> bool:
    """Whether a subscript holds a variable."""
    parts = (item.start, item.stop, item.step) if isinstance(item, slice) else item
    return any(map(_varies, parts)) if isinstance(parts, tuple) else isinstance(item, Operand)


def _is(span: slice, bounds: tuple[int | None, ...]) -> bool:
    own = span.start, span.stop, span.step
    return not any(isinstance(each, Operand) for each in own) and own == bounds


def _bound(value: Any) -> Any:
    if isinstance(value, Operand):
        return value
    if not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(
            f"a subscript must be an integer, a slice or a Variable of one integer, not a "
            f"{type(value).__name__}; to pick several rows use layers.gather"
        )
    return max(-FAR, min(operator.index(value), FAR))


def _element(subscript: Any, axis: int, size: int) -> tuple[Any, Any, int]:
    index = _bound(subscript)
    if isinstance(index, int) and size >= 0 and not -size <= index < size:
        raise OutOfRange(f"the index {index} is out of range for axis {axis}, of size {size}")
    return index, FAR if isinstance(index, int) and index == -1 else index + 1, 1


def _span(span: slice) -> tuple[Any, Any, Any]:
    step = 1 if span.step is None else _bound(span.step)
    first, last = (-1, -FAR) if isinstance(step, int) and step < 0 else (0, FAR)
    start = first if span.start is None else _bound(span.start)
    return start, last if span.stop is None else _bound(span.stop), step


def _slicing(spans: dict[int, tuple[Any, Any, Any]]) -> tuple[str, dict[str, Any]]:
    """The operator that takes these spans by axis, and its attributes."""
    starts, ends, steps = zip(*spans.values())
    flags = [1 if all(isinstance(n, int) for n in span) else -1 for span in spans.values()]
    attrs = {"axes": list(spans), "starts": starts, "ends": ends, "infer_flags": flags}
    if all(isinstance(step, int) and step == 1 for step in steps):
        return "slice", attrs
    return "strided_slice", attrs | {"strides": steps}
