"""From a graph that simulates quantisation to one whose weights are integers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.contrib.slim.quantization import operands
from refluid.fluid.contrib.slim.quantization.editing import (
    Editor,
    in_scope,
    load,
    named,
    ops_of,
    remove_unused,
    store,
)
from refluid.fluid.framework import IrGraph, IrOpNode, IrVarNode
from refluid.ops.quantization.grid import abs_max, along, highest_level, nonzero
from refluid.values import Array

QUANTIZERS = [
    *(f"fake_quantize_{kind}abs_max" for kind in ("", "range_", "moving_average_")),
    "fake_channel_wise_quantize_abs_max",
]
DEQUANTIZERS = ["fake_dequantize_max_abs", "fake_channel_wise_dequantize_max_abs"]


@dataclass(frozen=True)
class _Rounding:
    """The way from `source` through a quantiser to `levels`, and back to `restored`."""

    source: IrVarNode
    levels: IrVarNode
    scale: IrVarNode
    restored: IrVarNode


def _rounding_of(restored: IrVarNode) -> _Rounding | None:
    for last in (op for op in restored.inputs if op.name() in DEQUANTIZERS):
        levels = named(last.inputs, last.input("X")[0])
        for first in (op for op in levels.inputs if op.name() in QUANTIZERS):
            source = named(first.inputs, first.input("X")[0])
            scale = named(first.outputs, first.output("OutScale")[0])
            return _Rounding(source, levels, scale, restored)
    return None


def _products(graph: IrGraph) -> list[tuple[IrOpNode, _Rounding, _Rounding]]:
    """Each operator that reads a rounded activation and a rounded weight, with those two."""
    found = []
    for op in ops_of(graph, operands.WITH_WEIGHTS):
        given = [_rounding_of(named(op.inputs, name)) for name in operands.input_names(op.op())]
        by_kind = {each.source.persistable(): each for each in given if each}
        if len(by_kind) == 2:
            found.append((op, by_kind[False], by_kind[True]))
    return found


def _is_read(var: IrVarNode) -> bool:
    return bool(var.outputs)


class QuantizationFreezePass:
    """Replaces each weight in the scope by its integers, which it holds as floats.

    Operators then multiply integers, and their results are scaled back. The bits and the type
    must be those of the QuantizationTransformPass. `quantizable_op_type` has no effect.
    """

    def __init__(
        self,
        scope: Any,
        place: Any,
        weight_bits: int = 8,
        activation_bits: int = 8,
        weight_quantize_type: str = "abs_max",
        quantizable_op_type: Any = None,
    ) -> None:
        assert scope is not None, "QuantizationFreezePass needs the scope that holds the weights"
        self._scope, self._kind = scope, weight_quantize_type
        self._weight_bits, self._activation_bits = weight_bits, activation_bits

    def apply(self, graph: IrGraph) -> IrGraph:
        """Change a graph for testing, and return it."""
        products = _products(graph)
        # Everything is read before anything is written, so that an error loses no weight.
        frozen = {weight: self._frozen(weight) for _, _, weight in products}
        for op, activation, weight in products:
            graph.update_input_link(activation.restored, activation.levels, op)
            graph.update_input_link(weight.restored, weight.levels, op)
            self._scale_result(graph, op, activation.scale, frozen[weight][1])
        for rounding in dict.fromkeys(each for _, *pair in products for each in pair):
            if not _is_read(rounding.restored):
                graph.safe_remove_nodes(rounding.restored.inputs)
        for weight, (levels, _) in frozen.items():
            self._store_weight(graph, weight, levels)
        remove_unused(graph)
        graph.resolve_hazard()
        return graph

    def _frozen(self, weight: _Rounding) -> tuple[Array, Array]:
        """A weight's integers and scales."""
        value = load(self._scope, weight.source.name())
        if self._kind in ("abs_max", "channel_wise_abs_max"):
            scale = abs_max(value, 0 if self._kind != "abs_max" and value.ndim == 4 else None)
        else:
            scale = load(self._scope, weight.scale.name())
        scale = nonzero(scale)
        top = highest_level(self._weight_bits)
        return np.rint(value / along(scale, value.ndim, 0) * top), scale

    def _store_weight(self, graph: IrGraph, weight: _Rounding, levels: Array) -> None:
        """In its own place, unless an operator that is not quantised reads it too."""
        (quantizer,) = weight.levels.inputs
        products = [op for op in weight.levels.outputs if op.name() not in DEQUANTIZERS]
        home = weight.source
        if _is_read(weight.restored) or home.outputs != [quantizer]:
            name = f"{home.name()}.frozen"
            home = graph.create_persistable_node(name, home.type(), home.shape(), home.dtype())
        for op in products:
            graph.update_input_link(weight.levels, home, op)
        if not _is_read(weight.levels):
            graph.safe_remove_nodes(quantizer)
        store(self._scope, home.name(), levels)

    def _scale_result(self, graph: IrGraph, op: IrOpNode, scale: IrVarNode, scales: Array) -> None:
        editor = Editor(graph, in_scope(self._scope), op)
        result = named(op.outputs, operands.output_name(op.op()))
        readers = result.outputs
        # Operators inside a loop or a branch know the result only by its name.
        keeps_name = any(reader.op().has_attr("sub_block") for reader in readers)
        out = editor.like(result, result.name() + ("" if keeps_name else ".dequantized"))
        bits = [self._weight_bits, self._activation_bits]
        if self._kind == "channel_wise_abs_max" and op.name() in operands.CONVOLUTIONS:
            name = unique_name.generate("channel_scale")
            given = [editor.stored(name, result.dtype(), 0, len(scales)), scale]
            store(self._scope, name, scales)
            is_last = op.op().ir.attrs.get("data_format") == "NHWC"
            attrs = {"quant_bits": bits} | ({"x_num_col_dims": 3} if is_last else {})
            editor.operator(DEQUANTIZERS[1], {"X": result, "Scales": given}, {"Out": out}, **attrs)
        else:
            top = highest_level(bits[0]) * highest_level(bits[1]) / scales.item()
            inputs = {"X": result, "Scale": scale}
            editor.operator(DEQUANTIZERS[0], inputs, {"Out": out}, max_range=top)
        for reader in readers:
            graph.update_input_link(result, out, reader)


class ConvertToInt8Pass:
    """Stores a frozen graph's weights as int8, under `<name>.int8`, for Paddle Lite to run."""

    def __init__(self, scope: Any, place: Any, quantizable_op_type: Any = None) -> None:
        assert scope is not None, "ConvertToInt8Pass needs the scope that holds the weights"
        self._scope = scope

    def apply(self, graph: IrGraph) -> IrGraph:
        """Change a graph, and return it."""
        narrowed: dict[IrVarNode, IrVarNode] = {}
        for op in ops_of(graph, operands.WITH_WEIGHTS):
            given = [named(op.inputs, name) for name in operands.input_names(op.op())]
            is_frozen = any(each.name() in QUANTIZERS for var in given for each in var.inputs)
            for weight in (var for var in given if is_frozen and var.persistable()):
                if weight not in narrowed:
                    narrowed[weight] = self._narrowed(graph, weight)
                graph.update_input_link(weight, narrowed[weight], op)
        remove_unused(graph)
        return graph

    def _narrowed(self, graph: IrGraph, weight: IrVarNode) -> IrVarNode:
        name = f"{weight.name()}.int8"
        store(self._scope, name, load(self._scope, weight.name()).clip(-128, 127).astype(np.int8))
        return graph.create_persistable_node(name, weight.type(), weight.shape(), "int8")


class TransformForMobilePass:
    """Renames the operators to `quantize` and `dequantize`, as Paddle Mobile calls them."""

    def apply(self, graph: IrGraph) -> IrGraph:
        """Change a frozen graph, and return it."""
        for op in ops_of(graph, QUANTIZERS + DEQUANTIZERS):
            op.set_type("quantize" if op.name() in QUANTIZERS else "dequantize")
            renamed = graph.create_op_node_from_desc(op.op())
            for var in op.inputs:
                graph.link_to(var, renamed)
            for var in op.outputs:
                graph.link_to(renamed, var)
            graph.safe_remove_nodes(op)
        return graph
