import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.core import EnforceNotMet, EOFException
from refluid.fluid.io import DataLoader

ALSO_COVERS = ["read"]


def samples():
    return (([i] * (i + 1), np.float32([i])) for i in range(5))


def dense_samples():
    return ((np.float32([i]),) for i in range(5))


@pytest.fixture
def inputs():
    return [fluid.data("ids", [None, 1], "int64", lod_level=1), fluid.data("x", [None, 1])]


def until_the_end(target, program=None):
    found = []
    with pytest.raises(EOFException):
        while True:
            found.append(fluid.Executor().run(program, fetch_list=[target])[0].item())
    return found


def test_an_iterable_loader_gives_feeds_again_and_again(inputs):
    loader = DataLoader.from_generator(inputs, 2)
    loader.set_sample_generator(samples, 2, drop_last=False, places=fluid.CPUPlace())
    total, run = layers.reduce_sum(inputs[1]), fluid.Executor().run
    assert next(iter(loader))[0]["ids"].lod() == [[0, 1, 3]]
    for _ in range(2):
        assert [run(feed=feed, fetch_list=[total])[0].item() for feed in loader()] == [1, 5, 4]
    assert (loader.queue.size(), loader.queue.capacity()) == (0, 2)


@pytest.mark.parametrize("drop_last, sizes", [(True, [2]), (False, [2, 1])])
def test_each_place_gets_a_batch(inputs, drop_last, sizes):
    loader = DataLoader.from_generator(inputs, 2, return_list=True, drop_last=drop_last)
    loader.set_sample_list_generator(fluid.io.batch(samples, 2), fluid.cpu_places(2))
    rounds = list(loader)
    assert list(map(len, rounds)) == sizes
    assert np.array(rounds[0][1][1]).tolist() == [[2], [3]]


def test_a_reader_may_fill_one_array_again(inputs):
    def refilling():
        array = np.zeros((1, 1), "float32")
        for i in range(3):
            array[:] = i
            yield [array]

    loader = fluid.io.PyReader(inputs[1:], 5)
    loader.decorate_batch_generator(refilling, fluid.CPUPlace())
    assert [np.array(feed["x"]).item() for [feed] in list(loader)] == [0, 1, 2]


def test_a_program_reads_for_itself_between_start_and_reset(inputs, tmp_path):
    loader = fluid.io.PyReader(inputs, 2, iterable=False)
    total = layers.reduce_sum(inputs[1])
    loader.decorate_sample_generator(samples, 2)
    with pytest.raises(EnforceNotMet, match="start"):
        fluid.Executor().run()
    loader.start()
    fluid.Executor().run()  # takes a batch though nothing is fetched
    assert until_the_end(total) == [5]
    loader.reset()
    loader.start()
    assert until_the_end(total, fluid.default_main_program().clone(for_test=True)) == [1, 5]

    fluid.io.save_inference_model(tmp_path, ["x"], [total], fluid.Executor())
    program, _, targets = fluid.io.load_inference_model(tmp_path, fluid.Executor())
    assert fluid.Executor().run(program, {"x": np.ones((3, 1), "float32")}, targets) == [3]


def test_py_reader_and_read_file(inputs):
    declared = layers.py_reader(2, [[-1, 1], [-1, 1]], ["int64", "float32"], [1, 0])
    for reader in (declared, layers.create_py_reader_by_data(2, inputs)):
        with fluid.program_guard(fluid.Program()):
            ids, x = layers.read_file(layers.double_buffer(reader))
            assert (ids.lod_level, x.shape, x.stop_gradient) == (1, (-1, 1), True)
            reader.decorate_paddle_reader(fluid.io.batch(samples, 3))
            reader.start()
            assert until_the_end(layers.reduce_sum(ids)) == [8, 32]


@pytest.mark.parametrize(
    "reader, error, words",
    [
        (lambda: (1 / 0 for _ in "x"), ZeroDivisionError, "division"),
        (lambda: [[[[1], [1, 2]]]], TypeError, "field 0 of a batch is not a rectangular"),
        (lambda: [[[1], [1]]], EnforceNotMet, "2 fields, but feed_list has 1"),
        (lambda: [[np.ones((1, 1))]], EnforceNotMet, "'x' holds float64"),
    ],
)
def test_a_bad_reader_fails_the_run(inputs, reader, error, words):
    loader = DataLoader.from_generator(inputs[1:], 2, iterable=False).set_batch_generator(reader)
    loader.start()
    with pytest.raises(error, match=words):
        fluid.Executor().run()


@pytest.mark.parametrize("use_multiprocess", [False, True])
def test_imperative_mode_gets_variables(use_multiprocess):
    with fluid.dygraph.guard():
        loader = DataLoader.from_generator(capacity=2, use_multiprocess=use_multiprocess)
        loader.set_sample_generator(dense_samples, 2)
        assert [(x * 2).numpy().tolist() for [x] in loader] == [[[0], [2]], [[4], [6]]]


class Squares(fluid.io.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return np.float32([index**2]), os.environ.get("WORKER", "main") == "1"


@pytest.mark.parametrize("workers", [0, 2])
def test_an_indexed_dataset(workers):
    def name_worker(number):
        os.environ["WORKER"] = str(number)

    with fluid.dygraph.guard():
        loader = DataLoader(
            Squares(), batch_size=3, num_workers=workers, worker_init_fn=name_worker
        )
        batches = [[field.numpy().ravel().tolist() for field in batch] for batch in loader()]
    assert len(loader) == 3
    assert [squares for squares, _ in batches] == [[0, 1, 4], [9, 16, 25], [36]]
    assert [flags[0] for _, flags in batches] == [False, bool(workers), False]


def test_a_sampler_shuffles_and_drops(inputs):
    sampler = fluid.io.BatchSampler(Squares(), shuffle=True, batch_size=2, drop_last=True)
    loader = DataLoader(Squares(), inputs[::-1], fluid.CPUPlace(), batch_sampler=sampler)
    seen = set(itertools.chain(*(np.array(feed["x"]).ravel() for [feed] in loader)))
    assert len(seen) == 6 and seen < {i**2 for i in range(7)}


def test_a_script_ends_while_its_readers_have_more():
    script = """
import itertools
from refluid import fluid, reader
endless = reader.multiprocess_reader([lambda: itertools.repeat([[1.0]])] * 2)
loader = fluid.io.DataLoader.from_generator([fluid.data("x", [1])], 2)
loader.set_batch_generator(reader.xmap_readers(list, endless, 2, 2))
print(len(next(iter(loader))))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"1\n", b"")


def test_dense_samples_may_have_further_fields():
    loader = DataLoader.from_generator([fluid.data("x", [None, 1])], 2)
    [[feed]] = loader.set_sample_generator(lambda: [(1, "a.jpg"), (2, "b.jpg")], 2)
    assert np.array(feed["x"]).tolist() == [[1], [2]]


def test_a_started_loader_lasts_without_its_user():
    x = fluid.data("x", [None, 1])
    DataLoader.from_generator([x], 2, iterable=False).set_sample_generator(dense_samples, 5).start()
    assert fluid.Executor().run(fetch_list=[x])[0].ravel().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(EOFException):
        fluid.Executor().run(fetch_list=[x])


def test_workers_serve_an_endless_sampler_and_one_place_without_a_list():
    endless = ([index] for index in itertools.cycle([1, 0]))
    dataset = [np.float32([5]), np.float32([6])]
    loader = DataLoader(dataset, return_list=True, batch_sampler=endless, num_workers=2)
    assert [np.array(x).tolist() for [x] in itertools.islice(loader, 3)] == [[[6]], [[5]], [[6]]]


def test_a_pass_has_its_loader_s_length():
    assert len(iter(DataLoader([np.zeros(1)] * 5, return_list=True, batch_size=2))) == 3


def test_seeded_workers_draw_fluid_s_numbers():
    class Noisy(fluid.io.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return np.random.rand(1), index

    np.random.seed(0)
    loader = DataLoader(Noisy(), return_list=True, shuffle=True, num_workers=2)
    found = [(round(np.array(x).item(), 4), np.array(index).item()) for x, index in loader]
    assert found == [(0.5488, 2), (0.5488, 3), (0.7152, 1), (0.7152, 0)]
