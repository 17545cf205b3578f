"""Running a program on every batch of a dataset."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np

from refluid.distributed import ranks
from refluid.fluid.across_ranks import is_worker_program
from refluid.fluid.background import Prefetched
from refluid.fluid.dataset.datasets import DatasetBase
from refluid.fluid.framework import Program, Variable, default_main_program
from refluid.values import Scope


class FetchHandler:
    """Is given the values of some variables every `period_secs`, while a dataset is run."""

    def __init__(
        self, var_dict: Mapping[str, Variable] | None = None, period_secs: float = 60
    ) -> None:
        assert var_dict is not None, "a FetchHandler needs var_dict: variables by any names"
        self.var_dict, self.period_secs = var_dict, period_secs

    def handler(self, res_dict: dict[str, Any]) -> None:
        """Print the first row of each. Subclasses do something else."""
        print(*(f"{key}[0]: {value[0]}" for key, value in res_dict.items()))


def run_dataset(
    executor: Any,
    program: Any,
    dataset: DatasetBase | None,
    scope: Scope | None,
    thread: int,
    fetch_list: Sequence[Any] | None,
    fetch_info: Sequence[str] | None,
    print_period: int,
    fetch_handler: FetchHandler | None,
) -> None:
    """Run the batches one after another, printing `fetch_list` every `print_period` rounds."""
    if not isinstance(dataset, DatasetBase):
        raise RuntimeError(f"pass a dataset from fluid.DatasetFactory, not {dataset!r:.60}")
    printed, labels = list(fetch_list or ()), list(fetch_info or ())
    assert len(printed) == len(labels), f"{len(labels)} fetch_info for {len(printed)} in fetch_list"
    watched = dict(fetch_handler.var_dict) if fetch_handler else {}
    # A CompiledProgram would split each batch.
    program = default_main_program() if program is None else getattr(program, "_program", program)
    fetches, handled_at = [*printed, *watched.values()], time.monotonic()

    streams = dataset._streams(thread if thread > 0 else dataset.thread_num, dense_lod=True)
    rounds = Prefetched(lambda: zip_longest(*streams), 8)
    try:
        for number, feeds in enumerate(rounds, 1):
            with _unchecked(program, dataset):
                results, *_ = [
                    executor.run(program, feed, fetches, scope=scope, return_numpy=False)
                    for feed in filter(None, feeds)
                ]
            for label, value in zip(labels, results) if number % print_period == 0 else ():
                print(f"{label}\t{np.array(value)}", flush=True)
            if fetch_handler and time.monotonic() - handled_at >= fetch_handler.period_secs:
                fetch_handler.handler(dict(zip(watched, map(np.array, results[len(printed) :]))))
                handled_at = time.monotonic()
    finally:
        rounds.stop()
    if is_worker_program(program):
        ranks.pause()  # the pass ends when the rank with the most batches has run them


@contextmanager
def _unchecked(program: Program, dataset: DatasetBase) -> Iterator[None]:
    """A sequence slot is one column wide whatever was declared, and a last batch may be short."""
    declared = program.ir.blocks[0].vars
    slots = (declared[slot.name] for slot in dataset._slots if slot.name in declared)
    checked = [var for var in slots if var.need_check_feed]
    try:
        for var in checked:
            var.need_check_feed = False
        yield
    finally:
        for var in checked:
            var.need_check_feed = True
