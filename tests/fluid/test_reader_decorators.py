import itertools
import os
import random
import threading
import traceback

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid import fluid, reader
from refluid.fluid.io import batch


def counting(stop):
    return lambda: iter(range(stop))


def failing():
    yield 0
    raise KeyError("no such word")


@given(st.integers(0, 20), st.integers(1, 7))
def test_batches_hold_every_sample_in_order(count, size):
    batches = list(batch(counting(count), size)())
    assert [x for each in batches for x in each] == list(range(count))
    assert list(batch(counting(count), size, drop_last=True)()) == batches[: count // size]


def test_a_batch_size_must_be_positive():
    with pytest.raises(ValueError, match="positive"):
        batch(counting(3), 0)


def test_shuffle_draws_as_fluid_does():
    random.seed(1)
    expected = [[0, 1, 2, 3], [4, 5, 6]]
    for part in expected:
        random.shuffle(part)
    random.seed(1)
    assert list(reader.shuffle(counting(7), 4)()) == expected[0] + expected[1]


def test_combining_readers():
    assert list(reader.chain(counting(2), counting(1))()) == [0, 1, 0]
    assert list(reader.map_readers(pow, counting(3), counting(9))()) == [1, 1, 4]
    assert list(reader.firstn(itertools.count, 2)()) == [0, 1]
    assert list(reader.compose(lambda: [(1, 2)], lambda: [None])()) == [(1, 2, None)]
    assert list(reader.compose(counting(1), counting(2), check_alignment=False)()) == [(0, 0)]
    with pytest.raises(reader.ComposeNotAligned, match="reader 0 ended after 1"):
        list(reader.compose(counting(1), counting(2))())
    once = iter(range(3))
    cached = reader.cache(lambda: once)
    assert list(cached()) == list(cached()) == [0, 1, 2]


BACKGROUND = {
    "buffered": lambda source: reader.buffered(source, 2),
    "xmap": lambda source: reader.xmap_readers(np.copy, source, 3, 2),
    "pipe": lambda source: reader.multiprocess_reader([source]),
    "queue": lambda source: reader.multiprocess_reader([source], use_pipe=False),
}


@pytest.mark.parametrize("wrap", BACKGROUND.values(), ids=BACKGROUND)
def test_background_readers_keep_order_and_pass_on_errors(wrap):
    assert list(wrap(counting(50))()) == list(range(50))
    samples = wrap(failing)()
    assert next(samples) == 0
    with pytest.raises(KeyError, match="no such word") as caught:
        next(samples)
    assert "in failing" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("wrap", BACKGROUND.values(), ids=BACKGROUND)
def test_leaving_early_stops_the_workers(wrap):
    import multiprocessing

    threads = set(threading.enumerate())
    samples = wrap(itertools.count)()
    assert next(samples) == 0
    del samples
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()
    assert not multiprocessing.active_children()


def test_an_error_in_a_mapper_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(reader.xmap_readers(lambda x: 1 / (x - 5), counting(99), 2, 4)())


def test_processes_take_turns_and_their_death_is_an_error():
    readers = [lambda: "ab", lambda: "wxyz"]
    assert "".join(reader.multiprocess_reader(readers)()) == "awbxyz"
    with pytest.raises(RuntimeError, match="status 3"):
        list(reader.multiprocess_reader([lambda: os._exit(3)])())


def test_trainers_share_batches_evenly(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "3")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    assert list(fluid.contrib.reader.distributed_batch_reader(counting(8))()) == [1, 4]


def test_firstn_reads_one_sample_more_than_it_gives():
    shared = iter(range(9))
    first = fluid.io.firstn(lambda: shared, 2)
    assert (list(first()), list(first())) == ([0, 1], [3, 4])


def test_a_reader_s_process_may_start_others():
    inner = fluid.io.multiprocess_reader([lambda: [1, 2]])
    assert list(fluid.io.multiprocess_reader([inner])()) == [1, 2]
