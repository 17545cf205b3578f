"""The passes, in the order in which they run."""

import os
from collections.abc import Callable, Sequence

from refluid.compiler.graph import Graph, with_bodies
from refluid.compiler.passes import dense, recurrences, sequences  # noqa: F401
from refluid.compiler.passes.batch_norm import skip_frozen_statistics
from refluid.compiler.passes.copies import skip_copies
from refluid.compiler.passes.dead_code import drop_dead_code
from refluid.compiler.passes.liveness import plan_memory
from refluid.compiler.passes.narrowing import skip_unread_rows
from refluid.compiler.passes.patterns import rewrite_patterns
from refluid.compiler.passes.pooling import pool_before_activation
from refluid.compiler.passes.recompute import recompute
from refluid.compiler.passes.sinking import sink_accumulations
from refluid.compiler.passes.updates import protect_from_updates

Pass = Callable[[Graph], None]

observers: list[Callable[[str, Graph], None]] = []
"""Each is called after lowering and after every pass, with its name and the whole graph."""


def optimizing() -> bool:
    """False under REFLUID_OPTIMIZE=0: no optional passes, and reference kernels only."""
    return os.environ.get("REFLUID_OPTIMIZE") != "0"


def default_precision() -> str:
    """See `Graph.precision`."""
    value = os.environ.get("REFLUID_PRECISION")
    return checked_precision(value, "REFLUID_PRECISION") if value else ""


def checked_precision(value: str, name: str) -> str:
    if (precision := str(value).strip().lower()) not in ("float32", "int8"):
        raise ValueError(f"{name} is {value!r}; use 'float32' or 'int8'")
    return precision


def passes(optimize: bool, backend_passes: Sequence[Pass]) -> list[Pass]:
    optional = [
        skip_copies,
        skip_frozen_statistics,
        sink_accumulations,
        skip_copies,
        drop_dead_code,
        rewrite_patterns,  # those of the modules that are imported above
        drop_dead_code,
        skip_unread_rows,
        pool_before_activation,
        *backend_passes,
    ]
    return [
        recompute,
        drop_dead_code,
        *(optional if optimize else []),
        protect_from_updates,
        plan_memory,
    ]


def run_passes(graph: Graph, pipeline: Sequence[Pass]) -> None:
    """Each pass sees the bodies of loops too, innermost first."""
    _observe("lowering", graph)
    for run_pass in pipeline:
        for each in with_bodies(graph):
            run_pass(each)
        _observe(run_pass.__name__, graph)


def _observe(name: str, graph: Graph) -> None:
    for observer in observers:
        observer(name, graph)
