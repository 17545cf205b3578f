import os
import subprocess
import sys

import pytest

pytest.importorskip("PyInstaller")

SCRIPT = """
import sys, numpy, refluid
refluid.install()
import paddle.fluid as fluid
out = fluid.layers.fc(fluid.data("x", [None, 200]), 200, param_attr=fluid.initializer.Constant(1))
fluid.Executor().run(fluid.default_startup_program())
feed = {"x": numpy.ones((200, 200), "float32")}
print(fluid.Executor().run(feed=feed, fetch_list=[out])[0].mean(), "numba" in sys.modules)
"""


def test_a_bundle_compiles_its_kernels_outside_the_environment(tmp_path):
    (tmp_path / "app.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "-m", "PyInstaller", "app.py"], cwd=tmp_path, check=True)
    bare = {"HOME": str(tmp_path), "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    assert subprocess.check_output(tmp_path / "dist/app/app", env=bare).split() == [
        b"200.0",
        b"True",
    ]
