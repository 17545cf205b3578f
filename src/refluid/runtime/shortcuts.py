"""Serving small requests, where even a replay's bookkeeping would be a fifth of the time.

While a model's parameters stay as they are, a replay comes down to one line of Python for each
kernel, in which all but the request's own data is a constant.
"""

import contextvars
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter, is_
from typing import Any

import numpy as np

from refluid.kernels import pool
from refluid.ops import Context
from refluid.ops.tuning import STAGES, VARYING
from refluid.runtime import profiling
from refluid.runtime.plan import Plan
from refluid.runtime.replay import Replay
from refluid.runtime.step import FIRST_PLACE, WIDTH, new_frame, recur, tensor_at
from refluid.values import Tensor

Shortcut = Callable[..., list[Tensor | None]]
_LINES_KEPT = 1 << 13  # in all of a plan's shortcuts, roughly
_data_of, _spec_of = attrgetter("data"), attrgetter("spec")
_compiled = lru_cache(16)(compile)


class Shortcuts:
    """A plan together with the scope that it serves from. Threads may share it."""

    def __init__(self, plan: Plan, context: Context, threads: int | None = None) -> None:
        self.plan, self._context, self._threads = plan, context, threads
        self._known: tuple[list[Any], dict[Any, Shortcut]] = [None] * len(plan.found), {}
        self._settings = contextvars.Context()  # as `Plan.run` would make them for each run
        self._settings.run(np.seterr, all="ignore")
        if threads is not None:
            self._settings.run(pool.set_limit, threads)

    def run(self, feeds: Mapping[str, Tensor]) -> list[Tensor | None]:
        """As `Plan.run`. The feeds must come in the same order each time."""
        plan, (parameters, shortcuts) = self.plan, self._known
        if not plan.may_replay_whole:
            return pool.limited(self._threads, plan.run, feeds, self._context)
        stored, specs = self._context.scope.read_all(plan.found), (*map(_spec_of, feeds.values()),)
        if not all(map(is_, stored, parameters)):
            shortcuts = {}
            self._known = stored, shortcuts
        if (shortcut := shortcuts.get(specs)) and not profiling.observers:
            try:
                return self._settings.copy().run(shortcut, *map(_data_of, feeds.values()))
            except Exception:  # the plan will meet it too, and explain it
                pass

        results = pool.limited(self._threads, plan.run, feeds, self._context)
        if specs not in shortcuts and recur(specs) and (replay := plan.replay(stored, feeds)):
            if len(shortcuts) * (len(replay.calls) + 16) > _LINES_KEPT:
                shortcuts.clear()
            shortcuts[specs] = self._settings.copy().run(
                _written, plan, replay, stored, feeds, self._context
            )
        return results


class _Local(str):
    """Stands in a frame for data that differs from run to run: the variable that will hold it."""


def _written(
    plan: Plan, replay: Replay, stored: list[Any], feeds: Mapping[str, Tensor], context: Context
) -> Shortcut:
    """The function's text holds only names that are made here."""
    fed = {name: (_Local(f"x{i}"), x.spec, None) for i, (name, x) in enumerate(feeds.items())}
    frame = new_frame(FIRST_PLACE, context)
    for tensor in *stored, *map(fed.__getitem__, plan.fed):
        frame += tensor
    frame += replay.rest
    constants: dict[str, Any] = {"new": tuple.__new__, "Tensor": Tensor}

    def text(value: Any) -> str:
        if not _varies(value):
            constants[name := f"c{len(constants)}"] = value
            return name
        if type(value) is _Local:
            return value
        parts = ", ".join(map(text, value))
        return f"[{parts}]" if type(value) is list else f"new(Tensor, ({parts}))"

    lines = [f"def shortcut({', '.join(x for x, _, _ in fed.values())}):"]
    for kernel, read_arguments, target, frees, _ in replay.calls:
        kernel, arguments = _staged(kernel, read_arguments(frame))
        call = f"{text(kernel)}({', '.join(map(text, arguments))})"
        places = [target] if isinstance(target, int) else range(len(frame))[target]
        for place in places:
            frame[place] = _Local(f"v{place // WIDTH}")
        names = "".join(f"{frame[place]}, " for place in places)
        lines.append(f"{frame[target] if isinstance(target, int) else names} = {call}")
        lines += [f"del {frame[place]}" for place in frees if frame[place]]
    lines.append(f"return {text([tensor_at(frame, place) for place in plan.fetched])}")
    exec(_compiled("\n    ".join(lines), "<shortcut>", "exec"), constants)
    return constants.pop("shortcut")


def _staged(kernel: Any, arguments: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The same call, with all that the constants decide done beforehand if the kernel allows."""
    stage, varying = STAGES.get(kernel.__func__), [*filter(_varies, arguments)]
    if stage and len(varying) == 1 and type(only := varying[0]) is not list:
        data, blank = only, VARYING
        if type(only) is Tensor:
            data, blank = only.data, Tensor(VARYING, only.spec)
        if rest := stage(kernel.__self__, *(blank if a is only else a for a in arguments)):
            return rest, [data]
    return kernel, arguments


def _varies(value: Any) -> bool:
    return type(value) is _Local or (type(value) in (list, Tensor) and any(map(_varies, value)))
