"""Quantisation-aware training: operators read their inputs rounded, as they will after freezing.

A gradient operator keeps writing the gradient of the original input, so it passes the rounding
straight through.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from refluid.autodiff.dataflow import primal_name
from refluid.fluid import unique_name
from refluid.fluid.contrib.slim.quantization import operands
from refluid.fluid.contrib.slim.quantization.editing import (
    Editor,
    holds_floats,
    in_scope,
    named,
    ops_of,
)
from refluid.fluid.contrib.slim.quantization.user_functions import splice
from refluid.fluid.framework import IrGraph, IrOpNode, IrVarNode, as_list
from refluid.ops.quantization.grid import highest_level

QUANTIZE_TYPES = ["abs_max", "channel_wise_abs_max", "range_abs_max", "moving_average_abs_max"]
STEP_COUNTER = "@STEP_COUNTER@"
Function = Callable[[Any], Any]


class _GradientOps:
    """Finds the operators that differentiate another."""

    def __init__(self, graph: IrGraph, types: Sequence[str]) -> None:
        self._graph, self._found = graph, defaultdict[tuple[str, str], list[IrOpNode]](list)
        for op in ops_of(graph, [f"{each}_grad" for each in types]):
            for name in dict.fromkeys(map(primal_name, op.input_arg_names())):
                self._found[op.name().removesuffix("_grad"), name].append(op)

    def of(self, op: IrOpNode) -> list[IrOpNode]:
        return self._found[op.name(), operands.output_name(op.op())]

    def redirect(self, op: IrOpNode, old: IrVarNode, new: IrVarNode) -> None:
        """Have an operator and its gradient read another variable."""
        for reader in op, *self.of(op):
            if read := named(reader.inputs, old.name()):
                self._graph.update_input_link(read, new, reader)


def _operands(op: IrOpNode) -> list[IrVarNode]:
    return [named(op.inputs, name) for name in dict.fromkeys(operands.input_names(op.op()))]


def _is_left_alone(op: IrOpNode, skip_pattern: str | Sequence[str] | None) -> bool:
    attrs = op.op().ir.attrs
    in_skipped_scope = any(part in attrs.get("op_namescope", "") for part in as_list(skip_pattern))
    return in_skipped_scope or attrs.get("quantization_type", "").startswith("qat_")


class QuantizationTransformPass:
    """Rounds the inputs of convolutions, and of products that have a weight.

    An operator is skipped if its `name_scope` contains a `skip_pattern`. A `*_preprocess_func`
    builds layers to go before the rounding, and a `*_quantize_func` layers to replace it. Their
    parameters are initialised by `executor`, and trained by what `optimizer_func()` returns.
    """

    _supported_quantizable_op_type = operands.WITH_WEIGHTS
    _needs_weight = True  # whether a product of two activations is skipped

    def __init__(
        self,
        scope: Any = None,
        place: Any = None,
        weight_bits: int = 8,
        activation_bits: int = 8,
        activation_quantize_type: str = "abs_max",
        weight_quantize_type: str = "abs_max",
        window_size: int = 10000,
        moving_rate: float = 0.9,
        skip_pattern: str | Sequence[str] = ["skip_quant"],
        quantizable_op_type: Sequence[str] = ["conv2d", "depthwise_conv2d", "mul"],
        weight_quantize_func: Function | None = None,
        act_quantize_func: Function | None = None,
        weight_preprocess_func: Function | None = None,
        act_preprocess_func: Function | None = None,
        optimizer_func: Callable[[], Any] | None = None,
        executor: Any = None,
    ) -> None:
        assert activation_quantize_type != "channel_wise_abs_max", (
            "only weights can be quantised channel by channel"
        )
        for kind in activation_quantize_type, weight_quantize_type:
            if kind not in QUANTIZE_TYPES:
                raise ValueError(
                    f"there is no quantize type {kind!r}; choose from {QUANTIZE_TYPES}"
                )
        operands.need_among("quantizable_op_type", quantizable_op_type, operands.WITH_WEIGHTS)
        # Each of these pairs is indexed by whether a variable is a weight.
        self._bits = activation_bits, weight_bits
        self._kinds = activation_quantize_type, weight_quantize_type
        self._preprocess = act_preprocess_func, weight_preprocess_func
        self._quantize = act_quantize_func, weight_quantize_func
        self._window_size, self._moving_rate = window_size, moving_rate
        self._skip_pattern, self._op_types = skip_pattern, quantizable_op_type
        self._scope, self._initialize = scope, in_scope(scope)
        self._optimizer_func, self._executor = optimizer_func, executor

    def apply(self, graph: IrGraph) -> IrGraph:
        """Change a graph, which may already have its backward pass, and return it."""
        gradients, rounded = _GradientOps(graph, self._op_types), dict[IrVarNode, IrVarNode]()
        step = self._step_counter(graph)
        for op in ops_of(graph, self._op_types):
            if self._skips(op):
                continue
            op.set_attr("quantization_type", "qat_with_weight")
            editor = Editor(graph, self._initialize, op)
            for var in filter(holds_floats, _operands(op)):
                if var not in rounded:
                    rounded[var] = self._round(editor, var, op, gradients, step)
                gradients.redirect(op, var, rounded[var])
        graph.resolve_hazard()
        return graph

    def _skips(self, op: IrOpNode) -> bool:
        if op.op().ir.attrs.get("skip_quant") or _is_left_alone(op, self._skip_pattern):
            return True
        needs_weight = self._needs_weight and op.name() not in operands.CONVOLUTIONS
        return needs_weight and not any(var.persistable() for var in _operands(op))

    def _step_counter(self, graph: IrGraph) -> IrVarNode | None:
        if graph.is_test() or "range_abs_max" not in self._kinds:
            return None
        if known := [var for var in graph.all_var_nodes() if var.name() == STEP_COUNTER]:
            return max(known, key=IrVarNode.id)
        editor = Editor(graph, self._initialize, None)
        before = editor.stored(STEP_COUNTER, "int64", 0)
        after = editor.next_value(before)
        editor.operator("increment", {"X": before}, {"Out": after}, step=1.0)
        return after

    def _round(
        self, editor: Editor, var: IrVarNode, op: IrOpNode, gradients: _GradientOps, step: Any
    ) -> IrVarNode:
        """Have an operator read a variable rounded, and return what it reads."""
        name, is_weight = var.name(), var.persistable()
        for function in filter(None, [self._preprocess[is_weight], self._quantize[is_weight]]):
            running = self._scope, self._executor, self._optimizer_func
            made = splice(editor.graph, function, var, gradients.of(op), *running)
            gradients.redirect(op, var, made)
            var = made
        if self._quantize[is_weight]:
            return var

        bits, kind = self._bits[is_weight], self._kinds[is_weight]
        if kind == "channel_wise_abs_max" and op.name() not in operands.CONVOLUTIONS:
            kind = "abs_max"
        levels, scale = self._quantized(editor, var, name, kind, bits, step)
        out = {"Out": editor.like(var, f"{name}.quantized.dequantized")}
        if kind == "channel_wise_abs_max":
            given = {"X": levels, "Scales": [scale]}
            editor.operator("fake_channel_wise_dequantize_max_abs", given, out, quant_bits=[bits])
        else:
            given, top = {"X": levels, "Scale": scale}, float(highest_level(bits))
            editor.operator("fake_dequantize_max_abs", given, out, max_range=top)
        gradients.redirect(op, var, out["Out"])
        return out["Out"]

    def _quantized(
        self, editor: Editor, x: IrVarNode, name: str, kind: str, bits: int, step: Any
    ) -> tuple[IrVarNode, IrVarNode]:
        """The integers that stand for x, and their scale."""
        out, scale, op_type = f"{name}.quantized", f"{name}.scale", f"fake_quantize_{kind}"
        if kind == "moving_average_abs_max":
            inputs, outputs = editor.with_kept_scale(x, out, scale)
            attrs = {"bit_length": bits, "moving_rate": float(self._moving_rate)}
            editor.moving_average(op_type, inputs, outputs, "{}", **attrs)
        elif kind == "range_abs_max":
            inputs, outputs = editor.with_kept_scale(x, out, scale)
            if step:
                window = unique_name.generate("scales"), x.dtype(), 0, self._window_size
                inputs["Iter"], outputs["OutScales"] = step, editor.stored(*window)
            attrs = {"bit_length": bits, "window_size": self._window_size, "is_test": not step}
            editor.operator(op_type, inputs, outputs, **attrs)
        else:
            count = 1 if kind == "abs_max" else x.shape()[0]
            op_type = op_type if kind == "abs_max" else "fake_channel_wise_quantize_abs_max"
            outputs = {"Out": editor.like(x, out), "OutScale": editor.like(x, scale, [count])}
            editor.operator(op_type, {"X": x}, outputs, bit_length=bits)
        return outputs["Out"], outputs["OutScale"]


class AddQuantDequantPass:
    """Rounds the inputs of operators that have no weight, by a moving average of their range."""

    _supported_quantizable_op_type = operands.WITHOUT_WEIGHTS
    _activation_type = operands.ACTIVATIONS

    def __init__(
        self,
        scope: Any = None,
        place: Any = None,
        moving_rate: float = 0.9,
        quant_bits: int = 8,
        skip_pattern: str | Sequence[str] = ["skip_quant"],
        quantizable_op_type: Sequence[str] = ["elementwise_add", "pool2d"],
        is_full_quantized: bool = False,
    ) -> None:
        assert scope is not None, "AddQuantDequantPass needs a scope, to keep the scales in"
        self._op_types = operands.WITHOUT_WEIGHTS if is_full_quantized else quantizable_op_type
        operands.need_among("quantizable_op_type", self._op_types, operands.WITHOUT_WEIGHTS)
        self._scope, self._skip_pattern = scope, skip_pattern
        self._moving_rate, self._bits = moving_rate, quant_bits

    def apply(self, graph: IrGraph) -> IrGraph:
        """Change a graph, which may already have its backward pass, and return it."""
        gradients, rounded = _GradientOps(graph, self._op_types), dict[IrVarNode, IrVarNode]()
        for op in ops_of(graph, self._op_types):
            given = _operands(op)
            can_round = all(holds_floats(var) and not var.persistable() for var in given)
            if not can_round or _is_left_alone(op, self._skip_pattern):
                continue
            op.set_attr("quantization_type", "qat_without_weight")
            op.set_attr("activation_bits", self._bits)
            for var in given:
                if var not in rounded:
                    rounded[var] = self._rounded(Editor(graph, in_scope(self._scope), op), var)
                gradients.redirect(op, var, rounded[var])
        graph.resolve_hazard()
        return graph

    def _rounded(self, editor: Editor, x: IrVarNode) -> IrVarNode:
        name = f"{x.name()}.quant_dequant"
        inputs, outputs = editor.with_kept_scale(x, name, f"{name}.scale")
        editor.moving_average(
            "fake_quantize_dequantize_moving_average_abs_max",
            inputs,
            outputs,
            "quant_dequant.{}",
            bit_length=self._bits,
            moving_rate=float(self._moving_rate),
        )
        return outputs["Out"]
