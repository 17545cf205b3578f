"""A pointwise node as a loop that a product calls on each finished part of its result."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.pointwise.launch import FLOAT, Launch
from refluid.compiler.fusion.programs import loop_program
from refluid.compiler.graph import Node, Symbol
from refluid.compiler.unsupported import require
from refluid.values import Array, Spec


class EpilogueLoop:
    """Its dimensions begin at the axes `boundaries` of the head's result, the symbol `source`."""

    def __init__(
        self,
        node: Node,
        specs: Mapping[Symbol, Spec],
        source: Symbol,
        boundaries: tuple[int, ...],
        may_overwrite: bool,
    ) -> None:
        self._inputs = [node.inputs.get(slot, []) for slot in node.op.inputs]
        self._outputs = [node.outputs.get(slot, []) for slot in node.op.outputs]
        self._source, self._shape = source, specs[source].shape
        given: Any = [[specs[symbol] for symbol in each] for each in self._inputs]
        program, sizes = loop_program(node.op, given, FLOAT, boundaries)
        require(len(program.loops) == 1, "the work after it is not one loop")
        (loop,), (operands,) = program.loops, program.operands
        require(all(mode == "store" for mode, _ in loop.stores), "the work after it has a sum")
        require(sizes.of(loop.operands[0].shape) == self._shape, "its result is broadcast")
        self._launch = Launch(program, sizes)

        # The last store comes after every load, so it can go where the head's result was.
        last, is_returned = operands[loop.stores[-1][1]], program.returns_an_input
        fits = may_overwrite and not is_returned and program.buffers[last].dtype == FLOAT
        self._in_place = last if fits else None

    def run(self, values: dict[Symbol, Any], head: Callable[[Any, Array], object]) -> None:
        """Call `head(epilogue, out)`, and add its result and the node's outputs to `values`."""
        launch, (loop,) = self._launch, self._launch.loops
        out = values[self._source] = pool.empty_aligned(*self._shape)
        arrays = launch.inputs([[values.get(symbol) for symbol in each] for each in self._inputs])
        for index, (make, shape, dtype) in enumerate(launch.written, len(arrays)):
            arrays.append(out if index == self._in_place else make(shape, dtype))
        table = np.frombuffer(loop.table(arrays), np.uint8)
        head((loop.compiled.address, pool.address(table), 0, 0, 0), out)
        for symbols, results in zip(self._outputs, launch.results(arrays)):
            values.update(zip(symbols, results))
