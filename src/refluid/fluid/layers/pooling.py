"""Pooling layers."""

from types import SimpleNamespace
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layers.utils import convert_to_list
from refluid.fluid.layers.windows import LAYOUTS, Sizes, one_of, padding_attrs
from refluid.ops import apply

__all__ = ["adaptive_pool2d", "adaptive_pool3d", "pool2d", "pool3d"]


def _pool(given: SimpleNamespace, rank: int) -> Variable:
    one_of("pool_type", given.pool_type, ("max", "avg"))
    one_of("data_format", given.data_format, LAYOUTS[rank])
    if given.pool_size == -1 and not given.global_pooling:
        raise ValueError("give a pool_size, or set global_pooling")
    if not isinstance(given.use_cudnn, bool):
        raise TypeError(f"use_cudnn must be True or False, not {given.use_cudnn!r}")
    padding = padding_attrs(given.pool_padding, given.data_format, rank)
    if given.ceil_mode and padding.get("padding_algorithm") == "VALID":
        raise ValueError("VALID padding keeps only whole windows, so ceil_mode must be False")
    return apply(
        f"pool{rank}d",
        given.name,
        X=given.input,
        pooling_type=given.pool_type,
        ksize=convert_to_list(given.pool_size, rank, "pool_size"),
        strides=convert_to_list(given.pool_stride, rank, "pool_stride"),
        global_pooling=given.global_pooling,
        ceil_mode=given.ceil_mode,
        exclusive=given.exclusive,
        data_format=given.data_format,
        **padding,
    )


def _pool_to(
    rank: int,
    input: Variable,
    pool_size: Sizes,
    pool_type: str,
    require_index: bool,
    name: str | None,
) -> Any:
    one_of("pool_type", pool_type, ("max", "avg"))
    attrs = {"ksize": convert_to_list(pool_size, rank, "pool_size"), "adaptive": True}
    if pool_type == "max":
        out, mask = apply(f"max_pool{rank}d_with_index", name, X=input, **attrs)
        return (out, mask) if require_index else out
    if require_index:
        raise ValueError("only max pooling has indices: require_index must be False")
    return apply(f"pool{rank}d", name, X=input, pooling_type="avg", **attrs)


def pool2d(
    input: Variable,
    pool_size: Sizes = -1,
    pool_type: str = "max",
    pool_stride: Sizes = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """The "max" or "avg" of each window. An `exclusive` average does not count the padding."""
    return _pool(SimpleNamespace(**locals()), 2)


def pool3d(
    input: Variable,
    pool_size: Sizes = -1,
    pool_type: str = "max",
    pool_stride: Sizes = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCDHW",
) -> Variable:
    """`pool2d` for volumes."""
    return _pool(SimpleNamespace(**locals()), 3)


def adaptive_pool2d(
    input: Variable,
    pool_size: Sizes,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """Pool images down to `pool_size`. With `require_index`, also where each maximum lay."""
    return _pool_to(2, **locals())


def adaptive_pool3d(
    input: Variable,
    pool_size: Sizes,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """`adaptive_pool2d` for volumes."""
    return _pool_to(3, **locals())
