"""Layers that draw random numbers. With a seed, every run draws the same ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.framework import Variable, _dygraph_tracer, default_main_program
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.creation import Shape, frozen, named
from refluid.ops import apply, apply_all

__all__ = [
    "dropout",
    "gaussian_random",
    "gaussian_random_batch_size_like",
    "randint",
    "randn",
    "random_crop",
    "randperm",
    "sampling_id",
    "uniform_random",
    "uniform_random_batch_size_like",
]


def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Zero each element with this probability, except when testing.

    "downgrade_in_infer" scales the test result down; "upscale_in_train" scales training's up.
    """
    seed = seed or default_main_program().random_seed or seed
    return apply(
        "dropout",
        name,
        X=x,
        dropout_prob=dropout_prob,
        is_test=is_test or not getattr(_dygraph_tracer(), "_train_mode", True),
        fix_seed=seed is not None,
        seed=seed,
        dropout_implementation=dropout_implementation,
    )


def uniform_random(
    shape: Shape, dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """Uniform numbers in [min, max)."""
    return apply("uniform_random", **locals())


def gaussian_random(
    shape: Shape, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """Normally distributed numbers."""
    return apply("gaussian_random", **locals())


def uniform_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: Any = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Variable:
    """`uniform_random`, with one size taken from `input`."""
    return _sized_like("uniform_random_batch_size_like", **locals())


def gaussian_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
) -> Variable:
    """`gaussian_random`, with one size taken from `input`."""
    return _sized_like("gaussian_random_batch_size_like", **locals())


def _sized_like(op_type: str, input: Variable, **attrs: Any) -> Variable:
    return apply(op_type, Input=input, **attrs)


def randn(
    shape: Shape,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Standard normal numbers, fresh at every run. By default float32."""
    drawn = LayerHelper("randn", name=name).apply(
        "gaussian_random", out=out, shape=shape, dtype=dtype
    )
    return frozen(drawn, stop_gradient)


def randint(
    low: int,
    high: int | None = None,
    shape: Shape | None = None,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Integers in [low, high), or without `high` in [0, low). By default one int64."""
    low, high = (0, low) if high is None else (low, high)
    if low >= high:
        raise ValueError(f"randint: low ({low}) must be less than high ({high})")
    out, shape = named(name) if out is None else out, [1] if shape is None else shape
    drawn = apply("randint", name, out, shape=shape, low=low, high=high, dtype=dtype, seed=seed)
    return frozen(drawn, stop_gradient)


def randperm(
    n: int,
    out: Variable | None = None,
    dtype: Any = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Variable:
    """0 to n - 1 in a random order."""
    if n < 1:
        raise ValueError(f"randperm: n is {n}, but must be positive")
    return frozen(apply("randperm", out=out, n=n, dtype=dtype, seed=seed), stop_gradient)


def sampling_id(
    x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """One class for each row of probabilities. It is int64, whatever `dtype` says."""
    return apply("sampling_id", X=x, min=min, max=max, seed=seed)


def reseeding(op_type: str, x: Variable, seed: int | Variable, **attrs: Any) -> Variable:
    """Apply an operator that leaves the seed of its next run in a variable."""
    if not isinstance(seed, Variable):
        attrs["startup_seed"] = seed
        seed = (
            default_main_program()
            .global_block()
            .create_var(
                name=unique_name.generate(f"{op_type}_seed"), dtype="int64", persistable=True
            )
        )
    return apply_all(op_type, out={"SeedOut": seed}, X=x, Seed=seed, **attrs)["Out"]


def random_crop(x: Variable, shape: Sequence[int], seed: int | Variable | None = None) -> Variable:
    """A window of this shape on the last axes, placed anew for each instance and each run."""
    seed = np.random.randint(-65536, 65536) if seed is None else seed
    return reseeding("random_crop", x, seed, shape=shape)
