"""Running a script on real MPI ranks of this machine."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
REFLUID_RUN = (sys.executable, "-m", "refluid", "run")


def run_job(count, *arguments, runner=REFLUID_RUN, cwd=None, **variables):
    """With a count of None, no mpiexec. A job that hangs is ended by mpiexec itself."""
    launcher = [] if count is None else [MPIEXEC, "-n", str(count)]
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    return subprocess.run(
        [*launcher, *runner, *arguments],
        env=inherited | {"MPIEXEC_TIMEOUT": "240"} | variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
