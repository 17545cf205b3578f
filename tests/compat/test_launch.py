import pytest
from jobs import run_job

from refluid.compat.distributed import launch

SCRIPT = """
import os, sys
names = "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "FLAGS_selected_gpus"
print(*map(os.environ.get, names), *sys.argv[1:], sep="|")
"""


def test_the_launcher_of_servers_starts_only_the_workers(tmp_path):
    (tmp_path / "role.py").write_text("import os; print(os.environ['TRAINING_ROLE'])")
    options = "--worker_num", "2", "--server_num", "3", "role.py"
    done = run_job(None, "-m", "paddle.distributed.launch_ps", *options, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("TRAINER")) == (0, 2), done.stderr


def test_launch_starts_a_rank_for_each_device(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    options = "--selected_gpus=4,5", "--log_dir", "log %r"
    script = "train.py", "--log_dir", "$HOME; x"
    done = run_job(None, "-m", "paddle.distributed.launch", *options, *script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    logs = [(tmp_path / f"log %r/workerlog.{rank}").read_text() for rank in range(2)]
    assert logs == [f"{rank}|2|{rank}|--log_dir|$HOME; x\n" for rank in range(2)]


def test_the_machines_are_named_to_mpiexec():
    options = launch.parse(["--cluster_node_ips=a, b", "--nproc_per_node=3", "train.py"])
    assert launch.mpiexec_arguments(options)[:4] == ["-n", "6", "-host", "a:3,b:3"]


def test_an_argument_cannot_become_another_program(capsys):
    with pytest.raises(SystemExit):
        launch.parse(["train.py", ":", "echo"])
    assert "lone ':'" in capsys.readouterr().err
