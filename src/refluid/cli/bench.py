"""`refluid bench`: a saved model's speed in both precisions, and what 8 bits cost in accuracy."""

import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from refluid.backends.cpu import pool
from refluid.cli.summary import printable
from refluid.ir import EnforceNotMet, need
from refluid.ops import Context
from refluid.ops.custom import inner_nodes_of
from refluid.runtime import profiling
from refluid.runtime.binding import Binding
from refluid.runtime.explanation import choice_of
from refluid.runtime.feeding import feed_value
from refluid.runtime.model import SavedModel
from refluid.runtime.plan import plan_for
from refluid.runtime.samples import sample_input
from refluid.values import Array, LoDTensor, Tensor

_WARM_UP, _FEWEST_RUNS, _ROWS_SHOWN = 2, 3, 6


def bench_model(path: Path, inputs: Path | None, batch: int, length: int, seconds: float) -> str:
    model, context = SavedModel.find(path), Context()
    model.switch_to_test()
    model.serve_from(context.scope)
    feeds = _read_inputs(inputs, model) if inputs else sample_input(model, batch, length)
    lines = [f"Input {name}: {tensor.spec}" for name, tensor in feeds.items()]
    lines.append(f"Threads: {pool.threads()}")
    times, results = {}, {}
    for precision in "float32", "int8":
        plan = plan_for(model.program, (*feeds,), (*model.fetches,), precision=precision)
        run = partial(plan.run, feeds, context)
        try:
            results[precision] = [run() for _ in range(_WARM_UP)][-1]
        except EnforceNotMet as error:
            remedy = "" if inputs else "\nThe input was made up; give your own with --inputs"
            raise EnforceNotMet(f"{error}{remedy}") from None
        times[precision] = median(durations := [*_durations(run, seconds)])
        timing = f"{times[precision] * 1e3:.3f} ms, the median of {len(durations)} runs"
        lines += ["", f"{precision}: {timing}", *_profile(run)]
    lines += ["", f"int8 is {times['float32'] / times['int8']:.2f} times as fast as float32."]
    for name, exact, rough in zip(model.fetches, *results.values()):
        if exact and rough and isinstance(exact.data, np.ndarray):
            lines.append(f"Output {name}: {_difference(exact.data, rough.data)}")
    return "\n".join(map(printable, lines))


def _durations(run: Callable[[], Any], seconds: float) -> Iterator[float]:
    count, deadline = 0, time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or count < _FEWEST_RUNS:
        run()
        yield time.perf_counter() - start
        count += 1


def _profile(run: Callable[[], Any]) -> list[str]:
    """The operators that take longest. A loop's time includes that of its body."""
    spent: Any = Counter()

    def add(binding: Binding, _: Any, start: float, end: float) -> None:
        op = next((node.op for node in inner_nodes_of(binding.op)), binding.op)
        spent[f"{op.type}: {choice_of(binding).partition(' (')[0]}"] += end - start

    profiling.observers.append(add)
    try:
        whole = sum(_durations(run, 0))
    finally:
        profiling.observers.remove(add)
    return [f"  {part / whole:4.0%}  {name}" for name, part in spent.most_common(_ROWS_SHOWN)]


def _difference(exact: Array, rough: Array) -> str:
    if exact.shape != rough.shape:
        return f"its shape is {[*rough.shape]} in int8, and {[*exact.shape]} in float32"
    if np.array_equal(exact, rough):
        return "the same in both"
    if exact.dtype.kind != "f":
        return f"{np.mean(exact == rough):.2%} of its numbers are the same"
    gap, largest = abs(rough - exact).max(), abs(exact).max()
    text = f"differs by at most {gap:.3g}, where it reaches {largest:.3g}"
    if exact.shape[-1] == 1:
        return text
    return f"{text}; {np.mean(exact.argmax(-1) == rough.argmax(-1)):.2%} of rows keep their argmax"


def _read_inputs(file: Path, model: SavedModel) -> dict[str, Tensor]:
    remedy = f"write it with numpy.savez, with an array for each of {model.feeds}"
    with file.open("rb") as opened:
        need(zipfile.is_zipfile(opened), f"{file} is not an .npz file; {remedy}")
    feeds = {}
    try:
        with np.load(file) as arrays:
            for name in model.feeds:
                var, key = model.program.blocks[0].vars[name], f"{name}.lengths"
                need(name in arrays, f"it has no array {name!r}; {remedy}")
                need(key in arrays or not var.lod_level, f"add {key!r}, the sequences' lengths")
                (tensor := LoDTensor()).set(arrays[name].astype(var.dtype, casting="same_kind"))
                tensor.set_recursive_sequence_lengths([arrays[key]] if key in arrays else [])
                feeds[name] = feed_value(name, tensor, var)
    except (EnforceNotMet, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise EnforceNotMet(f"{file}: {error}") from None
    return feeds
