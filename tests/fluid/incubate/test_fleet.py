import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from jobs import run_job

from refluid import fluid
from refluid.fluid.incubate.fleet.base import role_maker
from refluid.fluid.incubate.fleet.base.fs_wrapper import LocalFS
from refluid.fluid.incubate.fleet.collective import DistributedStrategy, TrainStatus, fleet

SCRIPT = Path(__file__).with_name("train_on_ranks.py")


def trained(count, folder):
    folder.mkdir()
    done = run_job(count, SCRIPT, cwd=folder)
    assert done.returncode == 0, done.stderr
    return [dict(np.load(folder / f"rank{rank}.npz")) for rank in range(count or 1)]


def test_ranks_train_as_one_process_does_on_the_joined_batch_and_resume(tmp_path):
    (alone,) = trained(None, tmp_path / "alone")
    np.testing.assert_array_equal(alone["resumed"], alone["fleet"])
    for count in (2, 3):
        first, *others = trained(count, folder := tmp_path / str(count))
        for name, weights in alone.items():
            np.testing.assert_allclose(first[name], weights, rtol=0, atol=1e-5, err_msg=name)
            assert all(np.array_equal(other[name], first[name]) for other in others), name
        assert [path.name for path in folder.glob("checkpoints*")] == ["checkpoints0"]
        assert len(list(folder.glob("checkpoints0/__paddle_fleet_checkpoint__.?"))) == 4


def built(role=None, strategy=None):
    fleet.init(role)
    out = fluid.layers.fc(fluid.data("x", [None, 2]), 1, param_attr="w")
    optimizer = fleet.distributed_optimizer(fluid.optimizer.SGD(0.1), strategy)
    optimizer.minimize(fluid.layers.mean(out))
    executor = fluid.Executor()
    executor.run(fleet.startup_program)
    return executor, out


class Remote(LocalFS):
    def need_upload_download(self):
        return True

    def upload(self, source, target):
        shutil.copytree(source, target)

    download = upload


@pytest.mark.parametrize("fs", [LocalFS(), Remote()])
def test_the_last_complete_checkpoint_is_loaded(tmp_path, fs):
    executor, _ = built()
    root, where = tmp_path / "saved", {"fs": fs, "local_cache_path": tmp_path / "cache"}
    weight = fluid.global_scope().find_var("w").get_tensor()
    assert fleet.load_check_point(executor, root, 0, **where) is None
    with pytest.raises(AssertionError, match="no checkpoint"):
        fleet.load_check_point(executor, root, 0, ignore_empty=False)
    for epoch in range(3):
        weight.set(np.full((2, 1), epoch, np.float32), fluid.CPUPlace())
        fleet.save_check_point(executor, root, TrainStatus(epoch), **where)
    fleet.clean_redundant_check_points(root, checkpoint_num=2)
    assert sorted(name[-1] for name in os.listdir(root)) == ["1", "2"]
    (root / "__paddle_fleet_checkpoint__.2").rename(root / "__paddle_fleet_checkpoint__.2.tmp")
    assert fleet.load_check_point(executor, root, 0, **where) == TrainStatus(1)
    assert np.array(weight).tolist() == [[1], [1]]

    fleet.save_check_point(executor, root, TrainStatus(7), remain_all_checkpoint=False, **where)
    (last,) = root.iterdir()
    (last / "fleet_train_status").write_text("{")
    with pytest.raises(fluid.core.EnforceNotMet, match="fleet_train_status is missing or damaged"):
        fleet.load_check_point(executor, root, 0, **where)


def test_a_model_for_inference_holds_no_exchange(tmp_path):
    executor, out = built(role_maker.UserDefinedCollectiveRoleMaker(0, ["a:1", "b:1"]))
    fleet.save_inference_model(executor, tmp_path, ["x"], [out])
    program, feeds, _ = fluid.io.load_inference_model(tmp_path, executor)
    assert feeds == ["x"]
    assert not any(op.type.startswith("c_") for op in program.global_block().ops)
    with pytest.raises(fluid.core.EnforceNotMet, match="built for 2 ranks, but the job has 1"):
        executor.run(fleet.main_program, {"x": np.ones((1, 2), np.float32)})


def test_files_are_shared_out_in_order():
    shares = []
    for index in range(3):
        fleet.init(role_maker.UserDefinedCollectiveRoleMaker(index, ["a:1", "b:1", "c:1"]))
        shares.append(fleet.split_files(list("abcde")))
    assert shares == [["a", "b"], ["c", "d"], ["e"]]
    assert fleet.worker_endpoints(to_string=True) == "a:1,b:1,c:1"


def test_one_worker_reduces_to_its_own_values():
    fleet.init(role_maker.GeneralRoleMaker(path="unused"))
    fleet.all_reduce_worker([1, 2], total := [0, 0])
    assert total == [1, 2]
    assert fleet.is_first_worker() and not fleet.is_server()


def test_what_is_missing_is_named():
    server = role_maker.UserDefinedRoleMaker(0, role_maker.Role.SERVER, 2, ["a:1"])
    with pytest.raises(NotImplementedError, match="parameter servers"):
        fleet.init(server)
    with pytest.raises(ValueError, match="current_id is 2, but there are 2"):
        role_maker.UserDefinedCollectiveRoleMaker(2, ["a:1", "b:1"])
    strategy = DistributedStrategy()
    strategy.use_dist_fc = True
    with pytest.raises(NotImplementedError, match="use_dist_fc"):
        built(strategy=strategy)
