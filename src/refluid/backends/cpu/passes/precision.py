"""Marking the products that run in 8 bits. Their kernels then pack the weights that way."""

import warnings
from typing import Any

from refluid.backends.cpu import gemm, int8
from refluid.compiler.graph import Graph, Node, UseDef
from refluid.ops import Op
from refluid.ops.custom import is_built_in
from refluid.values import Array

INT8, INTEGERS = "int8", "integers"  # the second rounds nothing, as both operands are whole
_PRODUCTS = {"conv2d_batch_norm", "fc", "matmul", "matmul_v2", "mul", "sequence_conv_layer"}
_RECURRENCES = {"gru", "gru_unit", "lstm", "projected_gru", "projected_lstm"}
_QUANTIZERS = {f"fake_quantize_{kind}abs_max" for kind in ("", "range_", "moving_average_")}


def choose_precision(graph: Graph) -> None:
    """All of them if it was asked for, and else those of a model that is quantised already."""
    uses = UseDef(graph)
    for node in graph.nodes if graph.precision != "float32" else ():
        if not _multiplies_by_weights(node):
            continue
        x = node.inputs[next(iter(node.op.inputs))][0]
        source: Any = node.op.type in _PRODUCTS and uses.writer(x)
        is_whole = source and source.op.type in _QUANTIZERS and source.outputs["Out"] == [x]
        precision = INTEGERS if is_whole and source.op.bit_length <= 8 else graph.precision
        if precision and int8.instructions.IS_SUPPORTED:
            node.op = node.op.replace(precision=precision)
        elif graph.precision:
            warnings.warn("int8 needs an x86 processor with AVX2; using float32", stacklevel=1)


def _multiplies_by_weights(node: Node) -> bool:
    op = node.op
    if op.type not in _PRODUCTS | _RECURRENCES or not is_built_in(op):
        return False
    return op.attrs.get("groups", 1) == 1 and all(y.stored_shape for y in node.inputs.get("Y", ()))


def precision_of(op: Op) -> str:
    return getattr(op, "precision", "")


def pack(matrix: Array, precision: str) -> "gemm.matmul.Packed":
    if precision:
        return int8.matmul.pack(matrix, precision == INTEGERS)
    return gemm.matmul.pack(matrix)
