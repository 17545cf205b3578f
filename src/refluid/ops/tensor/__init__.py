"""Making, reshaping, cutting and joining tensors."""

from refluid.ops.tensor import cast, expand, fill, join, permute, reshape, slices
