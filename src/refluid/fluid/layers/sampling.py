"""Layers that draw random numbers. With a seed, every run draws the same ones."""

from refluid.fluid.framework import Variable, _dygraph_tracer, default_main_program
from refluid.ops import apply

__all__ = ["dropout"]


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
