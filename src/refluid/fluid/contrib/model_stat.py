"""Counts of a program's operators, parameters and arithmetic."""

from collections import Counter
from math import prod

from refluid.fluid.framework import Operator, Program

Ranking = list[tuple[str, int]]
_ACTIVATIONS = ("leaky_relu", "prelu", "relu", "sigmoid", "tanh")
_COLUMNS = "{:>4} {:>16} {:>20} {:>20} {:>12} {:>14}"


def summary(main_prog: Program) -> None:
    """Print the shapes, parameters and operations for one example of each common layer.

    Those are convolutions, products, pooling, batch norm and the usual activations.
    """
    rows = [row for block in main_prog.blocks for op in block.ops if (row := _row(op))]
    print(_COLUMNS.format("No.", "TYPE", "INPUT", "OUTPUT", "PARAMs", "FLOPs"))
    for index, row in enumerate(rows):
        print(_COLUMNS.format(index, *row))
    parameters, operations = sum(row[3] for row in rows), sum(row[4] for row in rows)
    print(f"Total PARAMs: {parameters}({parameters / 1e6:.4f}M)")
    print(f"Total FLOPs: {operations}({operations / 1e9:.2f}G)")


def _row(op: Operator) -> tuple[str, str, str, int, int] | None:
    def shape(*slots: str) -> tuple[int, ...]:
        names = [name for slot in slots for name in op.input(slot) or op.output(slot)]
        return op.block._var_recursive(names[0]).shape if names else (0,)

    if op.type in ("conv2d", "depthwise_conv2d"):
        weight, cost = "Filter", 2 * prod(shape("Filter")[1:])
    elif op.type == "mul":
        weight, cost = "Y", shape("Y")[0]  # Fluid counts a multiplication and its addition once
    elif op.type == "pool2d":
        weight, cost = "", prod(shape("X")[2:] if op.attr("global_pooling") else op.attr("ksize"))
    elif op.type == "batch_norm":
        weight, cost = "Scale", 2
    elif op.type in _ACTIVATIONS:
        weight, cost = "Alpha", 1
    else:
        return None
    given, made = shape("X", "Input")[1:], shape("Out", "Output", "Y")[1:]
    parameters = prod(shape(weight)) + prod(shape("Bias"))
    return op.type, str(given), str(made), parameters, cost * prod(made)


def op_freq_statistic(program: Program) -> tuple[Ranking, Ranking]:
    """How often each operator occurs, and each `writer->reader` pair; the commonest first."""
    if not isinstance(program, Program):
        raise TypeError(f"op_freq_statistic takes a Program, not a {type(program).__name__}")
    block, pairs = program.global_block(), Counter[str]()
    parameters = {parameter.name for parameter in block.all_parameters()}
    writers: dict[str, str] = {}
    for op in block.ops:
        pairs.update(f"{writers[n]}->{op.type}" for n in op.input_arg_names if n in writers)
        writers |= {name: op.type for name in op.output_arg_names if name not in parameters}
    singles = Counter(op.type for op in block.ops if set(op.output_arg_names) - parameters)
    return singles.most_common(), pairs.most_common()
