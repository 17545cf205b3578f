"""Any pointwise operator, or group of them, as generated kernels: one for each loop."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.codegen import Variant, generated
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.backends.cuda.launch import FLOATS, MOST_ELEMENTS
from refluid.backends.cuda.sums import SumGrid
from refluid.backends.interface import POINTWISE
from refluid.compiler.fusion.programs import Sizes, by_slot, loop_program
from refluid.compiler.fusion.schedule import Loop
from refluid.compiler.unsupported import require
from refluid.ops import Op


@kernel_for(POINTWISE)
def generated_kernels(op: Op, *inputs: Any) -> Callable[..., Any]:
    specs = by_slot(op, inputs)
    present = [spec for given in specs for spec in given if spec]
    floats = [spec.dtype for spec in present if spec.dtype.kind == "f"]
    require(floats or any(spec.shape != (1,) for spec in present), "the host may know its inputs")
    dtype = (floats or FLOATS)[0]
    program, sizes = loop_program(op, specs, dtype)
    launches = [
        (_launcher(loop, variant, sizes), operands)
        for loop, operands in zip(program.loops, program.operands)
        for variant in _variants(loop, dtype)
    ]
    written = [(sizes.of(b.shape), b.dtype) for b in program.buffers[len(program.inputs) :]]
    results = [[r and (r[0], sizes.of(r[1])) for r in slot] for slot in program.results]
    lists = [slot.many for slot in op.outputs.values()]

    def run(*inputs: Any) -> tuple[Any, ...]:
        given = by_slot(op, inputs)
        arrays = [given[slot][index] for slot, index in program.inputs]
        arrays += [empty(*buffer) for buffer in written]
        for launch, operands in launches:
            launch(*[arrays[index] for index in operands])
        made = [[r and arrays[r[0]].reshape(r[1]) for r in slot] for slot in results]
        return tuple([each if is_list else each[0] for each, is_list in zip(made, lists)])

    return run


def _variants(loop: Loop, dtype: np.dtype) -> Iterator[Variant]:
    """A kernel for each set of dimensions that is summed over. The first does the stores too."""
    require(not any(view.offset for view in loop.operands), "it takes a slice")
    require(all(mode != "max" for mode, _ in loop.stores), "it takes a maximum along an axis")
    dimensions = tuple(d for d, size in enumerate(loop.sizes) if size != 1)
    moving = tuple(tuple(d for d in dimensions if own[d]) for own in loop.strides)
    stores = tuple(operand for mode, operand in loop.stores if mode == "store")
    sums = [operand for mode, operand in loop.stores if mode == "sum"]
    for kept in dict.fromkeys(moving[operand] for operand in sums) or [dimensions]:
        alike = tuple(operand for operand in sums if moving[operand] == kept)
        yield Variant(loop.code, dtype, dimensions, moving, stores, alike)
        stores = ()


def _launcher(loop: Loop, variant: Variant, sizes: Sizes) -> Callable[..., None]:
    shape, function = sizes.of(loop.sizes), generated(variant)
    require(math.prod(shape) <= MOST_ELEMENTS, "it has too many elements to count in 32 bits")
    numbers = [
        *[shape[d] for d in variant.dimensions],
        *[sizes[own[d]] for own, moving in zip(loop.strides, variant.moving) for d in moving],
        *loop.constants,
    ]
    results, terms = (math.prod(shape[d] for d in own) for own in (variant.kept, variant.summed))
    if not variant.sums:
        return lambda *arrays: function.each(results, *numbers, *arrays)
    across = variant.dimensions[-1:] == variant.kept[-1:]
    grid = SumGrid(results, terms, across, variant.dtype, len(variant.sums))
    return lambda *arrays: function(grid.blocks, *grid.arguments(), *numbers, *arrays)
