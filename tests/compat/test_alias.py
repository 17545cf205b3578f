"""Each test is a program in a process of its own, since the alias cannot be taken back."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import refluid

FAKE_PADDLE = """
__version__ = "3.0.0"
def __getattr__(name):
    if name == "lazy":
        return "from paddle"
    raise AttributeError(name)
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, executable=sys.executable):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path), "REFLUID_ALIAS": ""}
        command = [executable, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture
def real_paddle(tmp_path):
    (tmp_path / "paddle").mkdir()
    (tmp_path / "paddle" / "__init__.py").write_text(FAKE_PADDLE)
    (tmp_path / "paddle" / "nn.py").write_text("Linear = 'real'")


def test_the_alias_takes_the_whole_name_and_gives_the_same_objects(python, real_paddle):
    program = """
import importlib.util, refluid, sys
refluid.install()
refluid.install()
import paddle.batch, paddle.fluid.layers, paddle.reader.decorator, paddle.compat
from paddle.fluid.data import data
from paddle.fluid.core import PaddleTensor
from paddle.version import full_version
import refluid.fluid, refluid.reader
assert paddle.fluid is refluid.fluid and paddle.fluid.data is data
assert sys.modules["paddle.fluid.layers"] is refluid.fluid.layers
assert paddle.fluid.__spec__.name == "refluid.fluid"
assert paddle.batch is refluid.batch is paddle.fluid.io.batch
assert paddle.reader is refluid.reader and paddle.compat is refluid.compat
assert paddle.reader.decorator.shuffle is paddle.reader.shuffle
assert not hasattr(paddle, "nn") and "refluid.compat.dataset" not in sys.modules
print(paddle.__version__, full_version)
for statement in ["import paddle.nn", "from paddle import optimizer", "paddle.optimizer"]:
    try:
        exec(statement)
    except (ImportError, AttributeError) as error:
        print(error)
"""
    versions, *errors = python("-c", program).splitlines()
    assert versions == "1.8.5 1.8.5" and "keep_paddle" in errors[0]
    assert [error.partition(":")[0] for error in errors[1:]] == [
        "refluid does not have paddle.optimizer"
    ] * 2


def test_the_data_sets_load_on_first_use(python):
    program = """
import paddle
mnist = paddle.dataset.mnist
import paddle.dataset.mnist as imported, refluid.compat.dataset.mnist as ours
print(mnist is imported is ours)
"""
    assert python("-m", "refluid", "run", "-c", program) == "True"


def test_modules_that_refluid_lacks_import_and_raise_on_use(python):
    program = """
import paddle.regularizer, paddle.distributed.utils
from paddle.utils.image_util import *
for use in [flip, paddle.sysconfig.get_lib, paddle.hapi.vision.transforms.ColorJitter]:
    try:
        use()
    except NotImplementedError as error:
        print(str(error).split()[0])
"""
    assert python("-m", "refluid", "run", "-c", program).split() == [
        "paddle.utils.image_util.flip",
        "paddle.sysconfig.get_lib",
        "paddle.incubate.hapi.vision.transforms.ColorJitter",
    ]


def test_the_mode_switches_of_paddle_2(python):
    program = """
import paddle
for switch in [paddle.enable_static, *[paddle.disable_static] * 2, paddle.enable_static]:
    switch()
    print(paddle.fluid.in_dygraph_mode(), end=" ")
"""
    assert python("-m", "refluid", "run", "-c", program) == "False True True False"


@pytest.mark.parametrize("before", ["", "import paddle"])
def test_a_kept_paddle_gains_only_fluid(python, real_paddle, before):
    program = f"""{before}
import refluid
refluid.install(keep_paddle=True)
import paddle.nn
assert paddle.fluid is refluid.fluid and not hasattr(paddle, "batch")
print(paddle.__version__, paddle.nn.Linear, paddle.lazy)
"""
    assert python("-c", program) == "3.0.0 real from paddle"


def test_with_no_paddle_to_keep_ours_stands_in(python, tmp_path):
    (tmp_path / "paddle").mkdir()  # as an uninstalled one leaves behind
    program = "import paddle; print(paddle.__version__)"
    assert python("-m", "refluid", "run", "--keep-paddle", "-c", program) == "1.8.5"


def test_installing_too_late_is_an_error(python, real_paddle):
    program = "import paddle, refluid\ntry: refluid.install()\nexcept RuntimeError as e: print(e)"
    assert "before the first `import paddle`" in python("-c", program)


def test_children_inherit_the_alias_and_keep_their_sitecustomize(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.customized = True")
    (tmp_path / "parent.py").write_text("""
import multiprocessing
def report():
    import paddle
    print(paddle.__version__, customized)
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
""")
    assert python("-m", "refluid", "run", tmp_path / "parent.py") == "1.8.5 True"


def test_a_child_without_refluid_starts_quietly(python, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    child = [str(tmp_path / "bare/bin/python"), "-c", "print('fine')"]
    program = f"import refluid, subprocess; refluid.install(); subprocess.run({child})"
    assert python("-c", program) == "fine"


def test_activation_lasts_until_deactivation(python, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    borrowed = f"{Path(refluid.__file__).parents[1]}\n{sysconfig.get_path('purelib')}\n"
    (packages / "borrowed.pth").write_text(borrowed)
    inside = {"executable": tmp_path / "env/bin/python"}
    probe = "import sys, importlib.util as u; print('numpy' in sys.modules, u.find_spec('paddle'))"
    python("-m", "refluid", "activate", **inside)
    assert python("-c", probe, **inside).startswith("False ModuleSpec(name='paddle'")
    python("-m", "refluid", "activate", "--legacy", "--cpu", **inside)
    assert python("-c", probe, **inside).startswith("False ModuleSpec(name='paddle'")
    options = "import numpy, paddle; print(numpy.int, paddle.fluid.core.get_cuda_device_count())"
    assert python("-c", options, **inside) == "<class 'int'> 1"
    (packages / "borrowed.pth").unlink()  # as if refluid were uninstalled
    assert python("-c", probe, **inside) == "False None"
    (packages / "borrowed.pth").write_text(borrowed)
    assert "is deactivated" in python("-m", "refluid", "deactivate", **inside)
    assert python("-c", probe, **inside) == "False None"


def test_importing_is_light_and_silent(python):
    program = """
import logging, sys, threading, refluid.fluid
assert threading.active_count() == 1 and not logging.root.handlers
assert not {"numba", "google.protobuf", "typer", "rich", "paddle"} & set(sys.modules)
assert all(hasattr(refluid, name) for name in refluid.__all__)
"""
    assert python("-c", program) == ""
