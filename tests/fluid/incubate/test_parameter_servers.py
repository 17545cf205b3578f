import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from jobs import run_job

from refluid import fluid
from refluid.fluid.incubate.fleet.base import role_maker
from refluid.fluid.incubate.fleet.parameter_server.distribute_transpiler import (
    StrategyFactory,
    fleet,
)
from refluid.fluid.incubate.fleet.utils.hdfs import HDFSClient

SCRIPT = Path(__file__).with_name("serve_on_ranks.py")
SHARDED = ["sgd", "adam", "lazy", "adagrad", "padded", "dense", "decayed", "clipped"]
SHARDED += ["unequal", "set_and_pickled", "on_two_places"]


def ran(count, folder, *arguments, **variables):
    done = run_job(count, *arguments, cwd=folder, **variables)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    alone, three = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("three")
    ran(None, alone, SCRIPT)
    assert ran(3, three, SCRIPT).stderr.count("is not sharded, since lamb uses it") == 1
    return alone, three


def assert_same_checkpoint(folder, expected):
    found, wanted = fluid.load_program_state(folder), fluid.load_program_state(expected)
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", [*SHARDED, "whole_copies", "whole_lamb"])
def test_three_ranks_train_as_one_process_does_on_the_joined_batch(jobs, name):
    alone, three = jobs
    assert_same_checkpoint(three / name, alone / name)
    saved = fluid.load_program_state(three / name)
    for rank in range(3):
        for variable, held in np.load(three / f"{name}.{rank}.npz").items():
            is_dealt = name in SHARDED and saved[variable].shape == (31, 3)
            wanted = saved[variable][rank::3] if is_dealt else saved[variable]
            np.testing.assert_array_equal(held, wanted, variable)


@pytest.mark.parametrize("count", [None, 2])
def test_a_checkpoint_resumes_on_another_number_of_ranks(jobs, tmp_path, count):
    alone, three = jobs
    ran(count, tmp_path, SCRIPT, three / "half")
    assert_same_checkpoint(tmp_path / "resumed", alone / "adam")
    assert_same_checkpoint(tmp_path / "from_initial_model", alone / "adam")


def test_one_rank_may_predict_alone_and_its_model_runs_in_one_process(jobs):
    alone, three = jobs
    executor, ids = fluid.Executor(), np.arange(31)[:, None]
    program, _, outputs = fluid.io.load_inference_model(three / "model", executor)
    [served] = executor.run(program, {"a": ids, "b": ids[::-1]}, outputs)
    for predicted in (served, np.load(three / "predicted.npy")):
        np.testing.assert_allclose(predicted, np.load(alone / "predicted.npy"), atol=1e-5)


TRANSPILED = """
import os, resource, numpy as np
from paddle import fluid
from paddle.fluid import layers
rank, count = int(os.environ["PADDLE_TRAINER_ID"]), int(os.environ["PADDLE_TRAINERS"])
assert os.environ["TRAINING_ROLE"] == "TRAINER"
executor, main = fluid.Executor(), fluid.default_main_program()

def start(loss, optimizer, **options):
    optimizer.minimize(loss)
    transpiler, servers = fluid.DistributeTranspiler(), os.environ["PADDLE_PSERVERS_IP_PORT_LIST"]
    transpiler.transpile(rank, pservers=servers, trainers=count, **options)
    assert transpiler.get_trainer_program() is main
    executor.run(fluid.default_startup_program())

def weight():
    return fluid.global_scope().find_var("w").get_tensor()

def linear():
    x, zero = fluid.data("x", [None, 1]), fluid.ParamAttr("w", fluid.initializer.Constant(0))
    return x, layers.mean(layers.fc(x, 1, param_attr=zero, bias_attr=False))
"""


def test_each_worker_clips_for_itself_and_one_that_has_ended_still_takes_part(tmp_path):
    script = """
_, loss = linear()
fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(2.0))
start(loss, fluid.optimizer.SGD(1.0), sync_mode=False)
for x in [[10, 0.25], [1]][rank]:
    executor.run(main, {"x": np.float32([[x]])})
rank or print(np.array(weight()).item())
"""
    done = ran(2, tmp_path, "-c", TRANSPILED + script)
    assert float(done.stdout) == -(2 + 1) / 2 - 0.25
    assert done.stderr.count("refluid trains synchronously") == 1


def test_a_pass_over_a_dataset_ends_with_the_last_rank_and_samples_can_be_dealt_out(tmp_path):
    script = """
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet
fleet.init()
x, loss = linear()
start(loss, fluid.optimizer.SGD(1.0))
dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
dataset.set_use_var([x]), dataset.set_filelist(fleet.split_files(["a", "b"]))
dataset.set_batch_size(1), dataset.load_into_memory()
executor.train_from_dataset(main, dataset)
assert np.array(weight()).item() == -(1 + 3) / 2 - 5 - 7 - 9 - 11
dataset.global_shuffle(fleet)
assert (dataset.get_shuffle_data_size(), dataset.get_shuffle_data_size(fleet)) == (2, 6)
own = [np.array(feed["x"]).item() for feed in dataset._streams(1)[0]]
assert sorted(sum(fleet._role_maker.all_gather(own), [])) == [1, 3, 5, 7, 9, 11]
"""
    (tmp_path / "a").write_text("1 1\n")
    (tmp_path / "b").write_text("1 3\n1 5\n1 7\n1 9\n1 11\n")
    ran(3, tmp_path, "-c", TRANSPILED + script)


def test_ranks_that_start_with_different_values_are_refused():
    script = """
start(linear()[1], fluid.optimizer.SGD(1.0))
rank or weight().set(np.float32([[1]]), fluid.CPUPlace())
executor.run(main, {"x": np.float32([[1]])})
"""
    done = run_job(2, "-c", TRANSPILED + script)
    assert done.returncode and "start with different values of 'w'" in done.stderr


def test_a_rank_that_is_killed_during_a_save_leaves_the_last_checkpoint(tmp_path):
    script = """
ones = fluid.ParamAttr("w", fluid.initializer.Constant(1))
rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [4, 1], True, True, param_attr=ones)
start(layers.mean(rows), fluid.optimizer.SGD(1.0))
rank or fluid.io.save_params(executor, "saved", main)
executor.run(main, {"ids": np.array([[rank]])})
rank and os.kill(os.getpid(), 9)
fluid.io.save_params(executor, "saved", main)
"""
    assert run_job(2, "-c", TRANSPILED + script, cwd=tmp_path).returncode
    assert fluid.load_program_state(tmp_path / "saved")["w"].tolist() == [[1]] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss")
def test_no_rank_ever_holds_a_sharded_table_whole(tmp_path):
    script = """
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

ids, seeded = fluid.data("ids", [None, 1], "int64"), fluid.initializer.Uniform(seed=1)
attr, before = fluid.ParamAttr("w", seeded), peak()
rows = layers.embedding(ids, [3_000_000, 16], True, True, param_attr=attr)
start(layers.mean(rows), fluid.optimizer.SGD(1.0))
executor.run(main, {"ids": np.array([[2_999_999 - rank]])})
rank or fluid.io.save_persistables(executor, "saved", main)
assert peak() - before < 0.6 * 192e6, peak() - before
fluid.incubate.fleet.utils.fleet_barrier_util.check_all_trainers_ready("unused", 0)
fluid.io.load_persistables(executor, "saved", main)  # beside the old rows, until all has been read
assert peak() - before < 0.95 * 192e6, peak() - before
"""
    imports = "import paddle.fluid.incubate.fleet.utils.fleet_barrier_util"
    ran(3, tmp_path, "-c", imports + TRANSPILED + script, REFLUID_OPTIMIZE="0")
    assert (tmp_path / "saved/w").stat().st_size > 192e6
    (tmp_path / "saved/w").unlink()


def minimized(strategy=None, role=None):
    fleet.init(role)
    loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 2]), 1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fleet.distributed_optimizer(fluid.optimizer.SGD(0.1), strategy).minimize(loss)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("kind", ["sync", "async", "half_async", "geo"])
def test_a_strategy_that_is_not_synchronous_gets_one_warning(kind):
    messages = minimized(getattr(StrategyFactory, f"create_{kind}_strategy")())
    assert ["trains synchronously" in each for each in messages] == [True] * (kind != "sync")


def test_settings_are_changed_by_name_and_checked():
    strategy = StrategyFactory.create_geo_strategy(5)
    strategy.set_program_config({"min_block_size": 81920})
    strategy.set_trainer_runtime_config({"communicator_send_wait_times": 1})
    config = strategy.get_program_config()
    assert (config.min_block_size, config.geo_sgd_need_push_nums) == (81920, 5)
    flags = strategy.get_trainer_runtime_config().get_communicator_flags()
    assert flags == {"communicator_thread_pool_size": "5", "communicator_send_wait_times": "1"}
    with pytest.raises(ValueError, match="no settings"):
        strategy.set_build_strategy({"unknown": 1})
    with pytest.raises(TypeError, match="ExecutionStrategy or a dict"):
        strategy.set_execute_strategy(None)
    with pytest.raises(ValueError, match="runtime_split_send_recv True"):
        config.sync_mode = True


def test_the_job_and_not_the_arguments_decides_who_is_who():
    with pytest.warns(UserWarning, match="asks for 2 workers, but the job has 1"):
        fleet.init(role_maker.UserDefinedRoleMaker(1, role_maker.Role.WORKER, 2, ["a:1"]))
    assert (fleet.worker_index(), fleet.split_files([1, 2, 3])) == (0, [1, 2, 3])


def test_a_server_is_told_to_start_only_workers(monkeypatch):
    main, startup = fluid.DistributeTranspiler().get_pserver_programs("a:1")
    fluid.Executor().run(startup)
    monkeypatch.setenv("TRAINING_ROLE", "PSERVER")
    role = role_maker.PaddleCloudRoleMaker()
    for serve in (lambda: fluid.Executor().run(main), lambda: fleet.init(role), fleet.run_server):
        with pytest.raises(NotImplementedError, match="Start only the workers"):
            serve()


def test_dispatchers_assign_variables():
    variables = [fluid.data(name, [1]) for name in "abc"]
    turns = fluid.transpiler.RoundRobin(["x", "y"])
    assert turns.dispatch(variables) + turns.dispatch(variables) == list("xyxyxy")
    assert fluid.transpiler.HashName(list("uvwxy")).dispatch(variables) == list("wvu")


def test_an_hdfs_client_can_be_made_but_not_used():
    for client in (HDFSClient(None, {}), fluid.contrib.HDFSClient(None, {})):
        assert client.split_files([1, 2, 3], 1, 2) == [3]
        with pytest.raises(NotImplementedError, match="hadoop fs -put"):
            client.upload("remote", "local")


def test_gradient_compression_is_plain_momentum():
    weight = fluid.layers.create_parameter([1], "float32", "w", is_bias=True)
    with pytest.warns(UserWarning, match="plain Momentum"):
        fluid.optimizer.DGCMomentumOptimizer(1.0, 0.5, 0).minimize(fluid.layers.mean(weight))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    assert [executor.run(fetch_list=[weight])[0].item() for _ in range(2)] == [-1, -2.5]
