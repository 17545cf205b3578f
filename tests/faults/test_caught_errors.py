"""A caught error must not keep its catcher's locals alive, or an unclosed file stays unwritten."""

import gc
import weakref

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import io


def broken(*ignored):
    raise ValueError("bad sample")


def run_a_program_that_reads():
    x = fluid.data("x", [None, 1])
    io.DataLoader.from_generator([x], 2, iterable=False).set_batch_generator(broken).start()
    fluid.Executor().run(fetch_list=[x])


def read_a_missing_slot_file():
    dataset = fluid.DatasetFactory().create_dataset()
    dataset.set_use_var([fluid.data("x", [None, 1])])
    dataset.set_filelist(["no such file"])
    fluid.Executor().train_from_dataset(dataset=dataset)


def iterate(**options):
    list(io.DataLoader([np.zeros(1)], return_list=True, collate_fn=broken, **options))


FAILURES = {
    "buffered": lambda: list(io.buffered(broken, 2)()),
    "xmap": lambda: list(io.xmap_readers(broken, lambda: range(9), 2, 4)()),
    "processes": lambda: list(io.multiprocess_reader([broken])()),
    "loader": iterate,
    "workers": lambda: iterate(num_workers=1),
    "program": run_a_program_that_reads,
    "dataset": read_a_missing_slot_file,
    "load": lambda: io.load_inference_model("no such folder", None),
}


@pytest.mark.parametrize("name", FAILURES)
def test_locals_are_freed_without_the_collector(name):
    def catch():
        local = np.zeros(1)
        try:
            FAILURES[name]()
        except (ValueError, fluid.core.EnforceNotMet):
            return weakref.ref(local)

    gc.disable()
    try:
        assert catch()() is None
    finally:
        gc.enable()
