"""QuantizeTranspiler: the older form of `slim.quantization`, which changes programs in place."""

from functools import partial
from typing import Any

from refluid.fluid.contrib.slim import quantization
from refluid.fluid.executor import global_scope
from refluid.fluid.framework import (
    IrGraph,
    IrVarNode,
    Program,
    default_main_program,
    default_startup_program,
)
from refluid.fluid.framework.graph import Graph
from refluid.fluid.initializer import Constant

__all__ = ["QuantizeTranspiler"]
__path__: list[str] = []  # a package in Fluid


class QuantizeTranspiler:
    """Quantises every convolution and `mul`. The arguments are QuantizationTransformPass's."""

    def __init__(
        self,
        weight_bits: int = 8,
        activation_bits: int = 8,
        activation_quantize_type: str = "abs_max",
        weight_quantize_type: str = "abs_max",
        window_size: int = 10000,
        moving_rate: float = 0.9,
    ) -> None:
        kinds = activation_quantize_type, weight_quantize_type
        if "channel_wise_abs_max" in kinds:
            raise ValueError("channel_wise_abs_max needs slim's QuantizationTransformPass")
        self.weight_bits, self.activation_bits = bits = weight_bits, activation_bits
        self.activation_quantize_type, self.weight_quantize_type = kinds
        self._transform = quantization.QuantizationTransformPass(
            None, None, *bits, *kinds, window_size, moving_rate, skip_pattern=[]
        )
        self._transform._needs_weight = False

    def training_transpile(
        self, program: Program | None = None, startup_program: Program | None = None
    ) -> None:
        """Add the rounding to a program, and the first values of its scales to the startup one."""
        startup = startup_program or default_startup_program()
        self._transform._initialize = partial(_initialize_in, startup)
        _apply_in_place(self._transform, program)

    def freeze_program(self, program: Program | None, place: Any, scope: Any = None) -> None:
        """Replace the weights in the scope by integers, and have a test program use them so."""
        settings = self.weight_bits, self.activation_bits, self.weight_quantize_type
        freeze = quantization.QuantizationFreezePass(scope or global_scope(), place, *settings)
        _apply_in_place(freeze, program)

    def convert_to_int8(self, program: Program | None, place: Any, scope: Any = None) -> None:
        """Have a frozen program store its weights as int8."""
        _apply_in_place(quantization.ConvertToInt8Pass(scope or global_scope(), place), program)


def _initialize_in(startup: Program, var: IrVarNode, value: float) -> None:
    block = startup.global_block()
    declared = {"shape": var.shape(), "dtype": var.dtype(), "persistable": True}
    block.create_var(name=var.name(), initializer=Constant(value), **declared)


def _apply_in_place(graph_pass: Any, program: Program | None) -> None:
    program = program or default_main_program()
    block, graph = program.global_block().ir, Graph(program.desc)
    graph_pass.apply(IrGraph(graph))
    changed = graph.to_desc().blocks[0]
    # The old declarations stay, since the script's Variables refer to them.
    block.vars = {
        name: var for name, var in (changed.vars | block.vars).items() if name in changed.vars
    }
    block.ops = changed.ops
    program.ir.revision += 1
    program._sync_with_cpp()
