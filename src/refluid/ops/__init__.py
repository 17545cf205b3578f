"""The operators: how one is defined and applied, then one package for each family."""

from refluid.ir import need
from refluid.ops.context import Context
from refluid.ops.definition import GRAD, Op
from refluid.ops.gradients import add_values
from refluid.ops.registry import REGISTRY, lookup
from refluid.ops.shapes import axis_of, fits, same_dtype, sequences, shapes_fit, size, total
from refluid.ops.slots import (
    Slot,
    anything,
    arrays,
    bools,
    constant,
    floats,
    ints,
    many,
    maybe_unset,
    numbers,
    optional,
    scratch,
    sparse,
    stands_for,
    tensors,
)
from refluid.ops.tracing import apply, apply_all
from refluid.ops.value import Value

# isort: split
# Importing a family registers its operators. Each needs the names above.
from refluid.ops import (
    collective,
    control,
    detection,
    files,
    fused,
    losses,
    math,
    nn,
    optimizers,
    paddle2,
    quantization,
    random,
    readers,
    recurrent,
    regions,
    sequence,
    tagging,
    tensor,
)

__all__ = [
    "GRAD",
    "REGISTRY",
    "Context",
    "Op",
    "Slot",
    "Value",
    "add_values",
    "anything",
    "apply",
    "apply_all",
    "arrays",
    "axis_of",
    "bools",
    "constant",
    "fits",
    "floats",
    "ints",
    "lookup",
    "many",
    "maybe_unset",
    "need",
    "numbers",
    "optional",
    "same_dtype",
    "scratch",
    "sequences",
    "shapes_fit",
    "size",
    "sparse",
    "stands_for",
    "tensors",
    "total",
]
