"""Layers that exchange values among the ranks of a job. Fluid kept their names private."""

from typing import Any

from refluid.fluid.framework import Variable
from refluid.ops import apply
from refluid.ops.collective.exchange import REDUCTIONS


def _checked(reduce_type: str) -> str:
    if reduce_type not in REDUCTIONS:
        raise TypeError(f"reduce_type is {reduce_type!r}, but must be one of {REDUCTIONS}")
    return reduce_type


def _allreduce(x: Any, out: Any = None, reduce_type: str = "sum", sync_mode: bool = False) -> Any:
    """The sum, product, maximum or minimum of the ranks' `x`, with no gradient."""
    return apply("allreduce", X=x, out=out, reduce_type=REDUCTIONS.index(_checked(reduce_type)))


def _broadcast(x: Any, root: int, sync_mode: bool = False) -> Any:
    """Overwrite `x` with that of rank `root`."""
    return apply("broadcast", X=x, out=x, root=root)


def _c_allreduce(
    x: Any,
    out: Any = None,
    reduce_type: str = "sum",
    ring_id: int = 0,
    use_calc_stream: bool = False,
) -> Any:
    """The sum, product, maximum or minimum of the ranks' `x`. The sum has a gradient."""
    return apply(f"c_allreduce_{_checked(reduce_type)}", X=x, out=out)


def _c_broadcast(x: Any, root: int = 0, ring_id: int = 0, use_calc_stream: bool = False) -> Any:
    """Overwrite `x` with that of rank `root`."""
    return apply("c_broadcast", X=x, out=x, root=root)


def _c_allgather(x: Any, nranks: int, ring_id: int = 0, use_calc_stream: bool = False) -> Any:
    """The ranks' `x`, end to end along the first axis."""
    return apply("c_allgather", X=x, nranks=nranks)


def _c_reducescatter(x: Any, nranks: int, ring_id: int = 0, use_calc_stream: bool = False) -> Any:
    """This rank's equal share of the rows of the sum of the ranks' `x`."""
    if isinstance(x, Variable) and nranks > 0 and max(x.shape[0], 0) % nranks:
        raise ValueError(f"{nranks} ranks cannot share the {x.shape[0]} rows of {x.name!r} equally")
    return apply("c_reducescatter", X=x, nranks=nranks)


def _c_sync_calc_stream(x: Any) -> Any:
    """`x`, since there is nothing to wait for."""
    return x


def _c_sync_comm_stream(x: Any, ring_id: int) -> Any:
    """`x`, since there is nothing to wait for."""
    return x
