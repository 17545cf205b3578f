import signal
import sys

import pytest
from jobs import REFLUID_RUN, run_job

from refluid.distributed import ranks

PROGRAM = """
import sys, time
from refluid.distributed import ranks
ranks.join()
if ranks.rank() == 1:
    {second}
else:
    {first}
"""
WAIT, SLEEP = "ranks.meet('step 1')", "time.sleep(200); print('woke')"


@pytest.mark.parametrize(
    "runner, first, second, status, message",
    [
        (REFLUID_RUN, WAIT, "raise KeyError('lost')", 1, "KeyError: 'lost'"),
        (REFLUID_RUN, SLEEP, "sys.exit(3)", 3, "rank 1 failed: status 3"),
        (REFLUID_RUN, WAIT, "sys.exit('no data')", 1, "rank 1 failed: no data"),
        (REFLUID_RUN, WAIT, "sys.exit(0)", 1, "rank 1 has reached the end of its program"),
        (REFLUID_RUN, WAIT, "ranks.meet('step 2')", 1, "has reached step 2"),
        ([sys.executable], SLEEP, "raise KeyError('lost')", 1, "KeyError: 'lost'"),
        ([sys.executable], WAIT, "sys.exit('no data')", 1, "no data"),
    ],
)
def test_a_failing_rank_ends_the_job(runner, first, second, status, message):
    done = run_job(2, "-c", PROGRAM.format(first=first, second=second), runner=runner)
    assert message in done.stderr
    assert "woke" not in done.stdout
    # mpiexec kills the other rank, and may hear of that first or fold it into the status.
    assert done.returncode in (status, signal.SIGKILL, status | signal.SIGKILL)


def test_an_exception_before_joining_ends_the_job():
    program = "from refluid.distributed.ranks import *; announce(); 1 / rank(); join()"
    done = run_job(2, "-c", program, runner=[sys.executable])
    assert "ZeroDivisionError" in done.stderr
    assert done.returncode and "TIMED OUT" not in done.stdout + done.stderr


def test_a_rank_may_finish_early_and_start_processes_that_are_no_ranks():
    child = "[sys.executable, '-m', 'refluid', 'run', '-c', 'print(\"child\")']"
    first = f"import subprocess; subprocess.run({child}, check=True); print('last')"
    done = run_job(2, "-c", PROGRAM.format(first=first, second="pass"))
    assert (done.returncode, done.stdout.split()) == (0, ["child", "last"]), done.stderr


def test_without_the_extra_the_error_says_what_to_install(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ModuleNotFoundError('mpi4py')")
    done = run_job(2, "-c", "pass", PYTHONPATH=str(tmp_path))
    assert done.returncode and 'pip install "refluid[mpi]"' in done.stderr


def test_a_count_without_mpiexec_is_refused(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "4")
    with pytest.raises(RuntimeError, match="mpiexec -n 4"):
        ranks.meet("a barrier")


def test_one_rank_starts_without_mpi_or_numpy():
    done = run_job(None, "-c", "import sys; print({'mpi4py', 'numpy'} & sys.modules.keys())")
    assert done.stdout == "set()\n"
