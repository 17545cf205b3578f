"""A product or a convolution that runs the pointwise work after it on each finished part."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from refluid.backends.cpu import gemm, rows
from refluid.backends.cpu.kernels import dense, frozen_convolution
from refluid.backends.cpu.kernels.pointwise import NARROWEST
from refluid.backends.cpu.kernels.table import kernel_for
from refluid.backends.cpu.passes.epilogues import WithEpilogue
from refluid.backends.cpu.pointwise.epilogue import EpilogueLoop
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops.inference import infer
from refluid.values import Array, Spec, Tensor

FEWEST = 1 << 15  # elements. A smaller result is still in the cache for a loop of its own


class Head(NamedTuple):
    """`run(x, epilogue, out)` fills `out`, whose dimensions begin at the axes `boundaries`."""

    boundaries: tuple[int, ...]
    run: Callable[[Array, Any, Array], object]


def _product(op: Any, x: Spec, weight: Tensor, bias: Tensor | None = None) -> Head:
    product, weight = (op.product, dense.weight_of(op, weight)) if op.type == "fc" else (op, weight)
    axes, shift = product.x_num_col_dims, bias and bias.data
    count = dense.rows_if_large(x, axes, weight)
    y, matmul = dense.operand(op, weight, product.y_num_col_dims), gemm.matmul.matmul
    return Head(
        (axes,),
        lambda x, epilogue, out: matmul(
            x.reshape(count, -1), y, shift, epilogue, out.reshape(count, -1)
        ),
    )


def _sequence_conv(op: Any, x: Spec, filter: Tensor, bias: Tensor) -> Head:
    require(x.lod and not op.paddingTrainable, "it has no LoD, or trains its padding")
    dense.rows_if_large(x, 1, filter)
    y, offsets = dense.operand(op, filter, 1), x.lod[-1].offsets

    def run(x: Array, epilogue: Any, out: Array) -> None:
        gemm.matmul.matmul(
            rows.segments.windows(x, offsets, op.context_offsets), y, bias.data, epilogue, out
        )

    return Head((1,), run)


def _convolution(op: Any, x: Spec, *weights: Tensor | None) -> Head:
    return Head((3,), frozen_convolution.convolution(op, x, *weights))


_HEADS: dict[str, Callable[..., Head]] = {
    "conv2d_batch_norm": _convolution,
    "fc": _product,
    "mul": _product,
    "sequence_conv_layer": _sequence_conv,
}


@kernel_for("with_epilogue")
def product_with_epilogue(
    op: WithEpilogue, x: list[Spec], like: list[Spec], weights_tensor: list[Tensor]
) -> Callable[..., Any]:
    head_node, tail = op.inner_nodes
    (source, *_), (result,) = head_node.reads, head_node.writes
    specs = dict(zip(op.symbols["X"] + op.symbols["Like"], x + like))
    specs.update(zip(op.symbols["Weights"], (weight.spec for weight in weights_tensor)))
    given = {slot: [specs[symbol] for symbol in each] for slot, each in head_node.inputs.items()}
    ((spec,),) = infer(head_node.op, given).values()
    assert spec is not None
    worthwhile(math.prod(spec.shape) >= FEWEST and spec.shape[-1] >= NARROWEST)
    require(min(specs[source].shape + spec.shape) > 0, "it is empty")

    tensors, slots = dict(zip(op.symbols["Weights"], weights_tensor)), [*head_node.op.inputs][1:]
    weights = [next((tensors[s] for s in head_node.inputs.get(slot, ())), None) for slot in slots]
    head = _HEADS[head_node.op.type](head_node.op, specs[source], *weights)
    symbols, outputs = op.symbols["X"] + op.symbols["Weights"], op.symbols["Out"]
    specs[result] = spec
    epilogue = EpilogueLoop(tail, specs, result, head.boundaries, result not in outputs)

    def run(x: list[Array], weights: list[Array]) -> list[Array]:
        values = dict(zip(symbols, x + weights))
        epilogue.run(values, partial(head.run, values[source]))
        return [values[symbol] for symbol in outputs]

    return run
