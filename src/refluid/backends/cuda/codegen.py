"""CUDA source for one loop of the pointwise IR.

Sizes, strides and constants are arguments, so a kernel serves every batch size.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from refluid.backends.cuda.launch import C_TYPES, Function, whole_source
from refluid.compiler.fusion.schedule import Code
from refluid.compiler.fusion.statements import PREDICATES

Dimensions = tuple[int, ...]

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<"}
_INFIX |= {"less_equal": "<=", "equal": "==", "not_equal": "!=", "and": "&", "or": "|", "xor": "^"}
_FUNCTIONS = "sqrt floor ceil rint trunc exp expm1 log log1p tanh erf sin cos"
_FORMULAS = {
    **{op: f"{{}} {sign} {{}}" for op, sign in _INFIX.items()},
    **{op: f"{op}({{}})" for op in _FUNCTIONS.split()},
    **{f"arc{op}": f"a{op}({{}})" for op in ("sin", "cos", "tan")},
    "absolute": "fabs({})",
    "copy": "{}",
    "float": "{}",
    "negative": "-{}",
    "not": "!{}",
    "power": "pow({}, {})",
    "where": "{} ? {} : {}",
}


class Variant(NamedTuple):
    """All that a kernel's text depends on. Dimensions of size one are left out of it."""

    code: Code
    dtype: np.dtype
    dimensions: Dimensions
    moving: tuple[Dimensions, ...]  # for each operand, those along which its stride is not zero
    stores: tuple[int, ...]  # the operands that this kernel stores into
    sums: tuple[int, ...]  # those that it sums into, which all move along the same dimensions

    @property
    def kept(self) -> Dimensions:
        return self.moving[self.sums[0]] if self.sums else self.dimensions

    @property
    def summed(self) -> Dimensions:
        return tuple(d for d in self.dimensions if d not in self.kept)


@lru_cache(1024)
def generated(variant: Variant) -> Function:
    """It takes the grid's arguments, then sizes, strides, constants and operands."""
    source = whole_source(source_of(variant), variant.dtype)
    return Function(source, "pointwise", variant.dtype)


def source_of(variant: Variant) -> str:
    parameters = ", ".join(_parameters(variant))
    if not variant.sums:
        lines = [
            f"KERNEL pointwise(Index count, {parameters}) {{",
            "FOR_EACH(i, count) {",
            *_coordinates("i", variant.dimensions),
            *_body(variant),
            "}",
        ]
    else:
        lines = [
            '#include "sums.cu"',
            f"KERNEL pointwise(SUM_PARAMETERS, {parameters}) {{",
            f"Sums<{len(variant.sums)}> sums(SUM_ARGUMENTS);",
            *_coordinates("sums.result", variant.kept),
            "FOR_TERMS(term, sums) {",
            *_coordinates("term", variant.summed),
            *_body(variant),
            "}",
            "if (!sums.finish()) return;",
            *[f"{_element(variant, o)} = sums.of[{i}];" for i, o in enumerate(variant.sums)],
        ]
    return "\n".join([*lines, "}\n"])


def _parameters(variant: Variant) -> list[str]:
    code = variant.code
    constants = sum(instruction[0] == "constant" for instruction in code.instructions)
    types = [C_TYPES[np.dtype(name)] for name, _ in code.operands]
    return [
        *[f"Index n{d}" for d in variant.dimensions],
        *[f"Index s{o}_{d}" for o, own in enumerate(variant.moving) for d in own],
        *[f"T c{index}" for index in range(constants)],
        *[f"{c_type}* __restrict__ p{o}" for o, c_type in enumerate(types)],
    ]


def _coordinates(flat: str, dimensions: Dimensions) -> list[str]:
    """Split an index that counts through some dimensions."""
    lines, rest = [], f"unsigned({flat})"
    for d in reversed(dimensions):
        wrapped = rest if d == dimensions[0] else f"{rest} % unsigned(n{d})"
        lines.append(f"const unsigned i{d} = {wrapped};")
        rest = f"{rest} / unsigned(n{d})"
    return lines


def _element(variant: Variant, operand: int) -> str:
    offsets = [f"i{d} * unsigned(s{operand}_{d})" for d in variant.moving[operand]]
    return f"p{operand}[{' + '.join(offsets) or 0}]"


def _body(variant: Variant) -> list[str]:
    lines = []
    for number, (op, *given) in enumerate(variant.code.instructions):
        if op in ("store", "sum"):
            operand, value = given
            if operand in variant.stores:
                lines.append(f"{_element(variant, operand)} = v{value};")
            elif operand in variant.sums:
                lines.append(f"sums.of[{variant.sums.index(operand)}] += v{value};")
            continue
        is_bool = op in PREDICATES
        if op == "load":
            text, is_bool = _element(variant, *given), variant.code.operands[given[0]][0] == "bool"
        elif op == "constant":
            text = f"c{given[0]}"
        else:
            text = _FORMULAS[op].format(*[f"v{value}" for value in given])
        lines.append(f"const {'bool' if is_bool else 'T'} v{number} = {text};")
    return lines
