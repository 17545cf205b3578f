"""Running static programs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import repeat
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from refluid.fluid.dataset.running import FetchHandler, run_dataset
from refluid.fluid.framework import Operator, Program, Variable, default_main_program
from refluid.fluid.framework.pruning import is_optimizing, keep_needed
from refluid.ir import EnforceNotMet, OpDesc
from refluid.ops import GRAD, Context
from refluid.runtime.feeding import feed_values
from refluid.runtime.plan import plan_for
from refluid.values import CPUPlace, LoDTensor, Place, Scope, Tensor, hold
from refluid.values.results import as_result

_scopes = [Scope()]
_pruned_programs = WeakKeyDictionary[Program, tuple[int | None, dict[Any, Program]]]()
_LISTS, _TARGETS = (list, tuple), (Variable, str, Operator)


def global_scope() -> Scope:
    """The scope in which runs keep persistable variables, unless they are given another."""
    return _scopes[0]


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make a scope the global one inside a `with` block."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard takes a Scope, not a {type(scope).__name__}")
    old, _scopes[0] = _scopes[0], scope
    try:
        yield
    finally:
        _scopes[0] = old


class Executor:
    """Runs programs. It keeps nothing between runs, so threads may share one."""

    def __init__(self, place: Place | None = None) -> None:
        if not isinstance(place, Place | None):
            raise TypeError(f"an Executor takes a place, such as fluid.CPUPlace(), not {place!r}")
        self.place = place or CPUPlace()
        self._closed = False

    def close(self) -> None:
        """Refuse any further run."""
        self._closed = True

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run a program on a dict of inputs by name, and return the values in `fetch_list`.

        If the list holds what `minimize` returned, only what the list needs is run, and no other
        optimizer. `use_prune` does the same for a list without one, but keeps every optimizer.
        Plans are always cached.
        """
        if self._closed:
            raise RuntimeError("this Executor has been closed; make another")
        program = default_main_program() if program is None else program
        scope = global_scope() if scope is None else scope
        targets = _flattened(fetch_list)
        names = tuple([getattr(t, "name", t) for t in targets if not isinstance(t, Operator)])
        updates = _updates(targets) if len(names) < len(targets) else ()
        pruning = updates if updates or use_prune else None
        if not isinstance(program, Program):
            if not hasattr(program, "_run"):
                raise TypeError(f"Executor.run takes a Program, not a {type(program).__name__}")
            return program._run(self, feed, names, pruning, scope, return_numpy, return_merged)

        if type(feed) is not dict:
            feed = _as_dict(feed)
        if pruning is not None:
            program = pruned(program, feed, names, pruning)

        declared = program.ir.blocks[0].vars
        feeds = feed_values(feed, declared)
        for name in names:  # Fluid also fetches what only another program has left in the scope
            if name not in declared and (stored := _stored(scope, name)):
                feeds.setdefault(name, stored)
        plan = plan_for(program.ir, tuple(feeds), names, self.place)
        fetched = plan.run(feeds, Context(scope, self.place))
        return [*map(_fetched, names, fetched, repeat(return_numpy))]

    def train_from_dataset(
        self,
        program: Any = None,
        dataset: Any = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Any = None,
        print_period: int = 100,
        fetch_handler: FetchHandler | None = None,
    ) -> None:
        """Run a program on every batch of a dataset, printing `fetch_list` now and then."""
        reporting = fetch_list, fetch_info, print_period, fetch_handler
        run_dataset(self, program, dataset, scope, thread, *reporting)

    infer_from_dataset = train_from_dataset  # as in Fluid, only the program makes the difference


def _as_dict(feed: Any) -> dict[str, Any]:
    if isinstance(feed, list | tuple) and len(feed) == 1:  # what a loader gives for one place
        (feed,) = feed
    if not isinstance(feed, Mapping | None):
        raise TypeError(f"feed must be a dict from names to values, not a {type(feed).__name__}")
    return dict(feed or {})


def _flattened(fetch_list: Any) -> list[Any]:
    targets = []
    for item in fetch_list if isinstance(fetch_list, _LISTS) else [fetch_list]:
        if isinstance(item, _TARGETS):
            targets.append(item)
        elif isinstance(item, _LISTS):
            # `minimize` gives its operators, then parameters and gradients that are not wanted.
            is_minimize = isinstance(item, tuple) and item and isinstance(item[0], list)
            targets += _flattened(item[0] if is_minimize else item)
        elif item is not None:
            raise TypeError(f"fetch_list holds Variables or their names, not {item!r:.60}")
    return targets


def _stored(scope: Scope, name: str) -> Tensor | None:
    variable = scope.find_var(name)
    return variable.read() if variable else None


def _updates(targets: list[Any]) -> tuple[OpDesc, ...]:
    return tuple(op.ir for op in targets if isinstance(op, Operator) and op._is_optimize_op())


def pruned(
    program: Program, feeds: Iterable[str], fetches: tuple[str, ...], updates: tuple[OpDesc, ...]
) -> Program:
    """The part of a program that the fetches and the updates need. No updates means all."""
    revision, cache = _pruned_programs.get(program, (None, {}))
    if revision != program.ir.revision:
        revision, cache = _pruned_programs[program] = program.ir.revision, {}
    key = (fed := frozenset(feeds)), fetches, updates
    if key not in cache:
        ops = updates or [op for b in program.ir.blocks for op in b.ops if is_optimizing(op)]
        cache[key] = program._edited(lambda desc: keep_needed(desc, fed, fetches, ops))
    return cache[key]


def _fetched(name: str, tensor: Tensor | None, as_array: bool) -> Any:
    if tensor is None:
        raise EnforceNotMet(
            f"cannot fetch {name!r}: it has no value. Feed it, run the startup program, "
            "or fetch it from the program (and the block) that computes it"
        )
    if not as_array:
        return hold(tensor)
    # Here a gradient has its variable's LoD. In Fluid it often has none, and so can be fetched.
    if isinstance(tensor.data, np.ndarray) and (not tensor.spec.lod or GRAD in name):
        return as_result(tensor.data)
    return as_numpy(hold(tensor), name)


def as_numpy(tensor: Any, name: str = "the tensor") -> Any:
    """A LoDTensor as an array, or a list of them as a list. One with a LoD is refused."""
    if isinstance(tensor, list):
        return [as_numpy(each, name) for each in tensor]
    if isinstance(tensor, LoDTensor) and tensor.lod():
        raise RuntimeError(
            f"{name!r} has a LoD, which an array would lose; pass return_numpy=False to "
            "Executor.run, and call np.array on the result for its rows"
        )
    return as_result(np.array(tensor))


def _fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    variable = (scope or global_scope()).find_var(name)
    assert variable is not None, f"{name!r} is not in the scope; only persistable variables stay"
    return as_numpy(variable.get_tensor(), name) if return_numpy else variable.get_tensor()
