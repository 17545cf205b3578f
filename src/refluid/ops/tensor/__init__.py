"""Making, reshaping, cutting and joining tensors."""

from refluid.ops.tensor import (
    cast,
    diagonals,
    expand,
    features,
    fill,
    gather,
    ids,
    join,
    pad,
    permute,
    ranges,
    reshape,
    search,
    slices,
    sparse_rows,
    trees,
)
