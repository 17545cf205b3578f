"""Run a script on the stand-in. Its `CPUPlace` is the GPU too, so any script will do.

PYTHONPATH=tests python -m fake_cupy SCRIPT [ARGS]
"""

import runpy
import sys
from pathlib import Path

import refluid
from fake_cupy import MODULES
from refluid import fluid

sys.modules.update(MODULES)
refluid.install()
fluid.CPUPlace = lambda: fluid.CUDAPlace(0)
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
runpy.run_path(sys.argv[0], run_name="__main__")
