import ast
import json
import subprocess
import sys

import numpy as np
import pytest

from refluid.cli.check.uses import uses

LACKING = "import paddle.fluid as fluid\n# 检测\nfluid.load_op_library()\n"
FINE = """
import paddle
from paddle.fluid import *
from paddle.fluid.core import AnalysisConfig as Config
from paddle.fluid.data import data
import paddle.fluid.layers.nn
paddle.batch, paddle.utils.plot.Ploter, paddle.inference.Config, paddle.__version__.split
Config.Precision.Half, layers.fc, core.VarDesc.VarType.FP32, "\\d"
open("ran", "w")
"""


def check(folder, *paths):
    command = [sys.executable, "-m", "refluid", "check", *paths]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines(), done.stderr


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import a.b\na.b.c", {"a", "a.b", "a.b.c"}),
        ("from a import b as c\nd = c.e\ndef f(): d.g", {"a.b", "a.b.e", "a.b.e.g"}),
        ("from a import b\ndef f(b): b.c\n[b.d for b in ()]", {"a.b"}),
        ("def f():\n  global a\n  import a\ndef g(): a.b", {"a", "a.b"}),
        ("import a\nclass C:\n  a = 1\n  def f(self): a.b", {"a", "a.b"}),
        ("import a\nfrom .a import b\na.c = b.d", {"a", "a.c"}),
        ("from a import *\nb.c", {"a", "a.b", "a.b.c"}),
    ],
)
def test_aliases_and_scopes(source, expected):
    assert {use.name for use in uses(ast.parse(source), {"a": {"b": "a.b"}})} == expected


def test_nothing_is_missing_and_nothing_is_run(tmp_path):
    (tmp_path / "fine.py").write_text(FINE)
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    (tmp_path / "env/other.py").write_text(LACKING, "utf-8")
    assert check(tmp_path, ".") == (0, ["Checked 1 file: nothing is missing."], "")
    assert not (tmp_path / "ran").exists()


def test_files_as_people_save_them(tmp_path):
    cells = [{"cell_type": "code", "source": LACKING.replace("# 检测", "!ls").splitlines(True)}]
    files = {
        "bom.py": LACKING.encode("utf-8-sig"),
        "crlf.py": LACKING.replace("\n", "\r\n").encode(),
        "declared.py": ("# coding: gbk\n" + LACKING.replace("\n#", " #")).encode("gbk"),
        "notebook.ipynb": json.dumps({"cells": cells}).encode(),
        "undeclared.py": LACKING.encode("gbk"),
        "wide.py": LACKING.encode("utf-16"),
    }
    others = {"old.py": b"\nprint 'hello'\n", "binary.py": b"\0\1", "cut.ipynb": b"{"}
    for name, data in (files | others).items():
        (tmp_path / name).write_bytes(data)
    code, lines, errors = check(tmp_path, ".")
    expected = [f"{name}:3: paddle.fluid.load_op_library is missing" for name in files]
    assert (code, errors) == (1, "")
    assert [line for line in lines if "is missing" in line] == expected
    assert any(line.startswith("old.py:2: not checked") and "Python 2" in line for line in lines)
    assert lines[-1] == "Python 3 cannot read 5 files."


STOPS = "These stop their file's import:"
MENTIONED = "These are only mentioned, and fail if the run reaches them:"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_what_stops_an_import_is_set_apart(tmp_path):
    source = """import numpy as np, paddle.fluid as fluid, absent_package.part, yaml
from collections import Iterable
from paddle.fluid.communicator import Communicator
fluid.load_op_library('a.so')
def f(x, default=fluid.contrib.Compressor):
    import absent_extra
    return np.float, np.float32, yaml.load(x), yaml.load(x, yaml.Loader), x.tostring()
"""
    write(tmp_path, {"a.py": source})
    assert check(tmp_path, "a.py")[:2] == (
        1,
        [
            STOPS,
            "a.py:1: absent_package is not installed",
            "a.py:2: collections.Iterable needs --legacy",
            "a.py:4: paddle.fluid.load_op_library is missing",
            "a.py:5: paddle.fluid.contrib.Compressor is missing",
            MENTIONED,
            "a.py:3: paddle.fluid.communicator.Communicator is missing",
            "a.py:6: absent_extra is not installed",
            "a.py:7: numpy.float needs --legacy",
            *["a.py:7: numpy.ndarray.tostring needs --legacy"]
            * (not hasattr(np.ndarray, "tostring")),
            "a.py:7: yaml.load needs --legacy",
            "Checked 1 file: refluid lacks 3 names.",
            "Not installed: absent_extra, absent_package.",
            "Run it with `refluid run --legacy`, which puts the removed names back.",
        ],
    )


def test_guarded_names_and_those_that_fluid_lacks_are_ignored(tmp_path):
    source = """import contextlib, sys, numpy as np, paddle, paddle.fluid as fluid
try:
    import cPickle
except ImportError:
    import pickle
try:
    from collections.abc import Iterable
except ImportError:
    from collections import Iterable
with contextlib.suppress(AttributeError):
    fluid.core.ops
if sys.version_info[0] == 2:
    import Queue
if hasattr(fluid.contrib, "Compressor"):
    fluid.contrib.Compressor()
np.int = int
def f():
    return np.int, paddle.nn.Linear, fluid.layers.no_such_layer
"""
    write(tmp_path, {"a.py": source})
    assert check(tmp_path, "a.py") == (0, ["Checked 1 file: nothing is missing."], "")
    assert (
        subprocess.run([sys.executable, "-m", "refluid", "run", tmp_path / "a.py"]).returncode == 0
    )


@pytest.mark.parametrize(
    "use", ["", "Communicator.start", "Communicator()", "paddle.fluid.TrainerDesc"]
)
def test_a_placeholder_is_said_to_stop_the_import_when_it_does(tmp_path, use):
    source = f"import paddle\nfrom paddle.fluid.communicator import Communicator\n{use}"
    write(tmp_path, {"a.py": source})
    run = subprocess.run([sys.executable, "-m", "refluid", "run", tmp_path / "a.py"])
    assert (STOPS in check(tmp_path, "a.py")[1]) == bool(run.returncode) == bool(use)


@pytest.mark.parametrize(
    ("handler", "expected"), [("raise", "a.py:2: absent"), ("import other", "a.py:3: other")]
)
def test_a_handler_that_fails_is_no_guard(tmp_path, handler, expected):
    write(tmp_path, {"a.py": f"try:\n  import absent\nexcept ImportError: {handler}"})
    code, lines, _ = check(tmp_path, "a.py")
    assert (code, lines[:2]) == (1, [STOPS, f"{expected} is not installed"])


def test_a_file_that_fails_on_fluid_too_is_named_but_not_counted(tmp_path):
    write(tmp_path, {"a.py": "import paddle.nn\npaddle.static.data()"})
    code, lines, _ = check(tmp_path, "a.py")
    assert code == 0 and lines[1:] == [
        "a.py:1: paddle.nn is not in Paddle 1.8.5",
        "Checked 1 file: nothing is missing that Fluid 1.8.5 had.",
    ]


def test_a_script_s_own_modules_are_followed(tmp_path):
    files = {
        "tools/train.py": "import sys; sys.path.append('..'); import nets.small, helper",
        "tools/helper.py": "",
        "nets/__init__.py": "",
        "nets/small.py": "from . import head",
        "nets/head.py": LACKING.replace("检测", ""),
        "nets/unused.py": "import absent",
    }
    write(tmp_path, files)
    assert check(tmp_path / "tools", "train.py")[1] == [
        STOPS,
        "../nets/head.py:3: paddle.fluid.load_op_library is missing",
        "Checked 5 files: refluid lacks 1 name.",
    ]


def test_a_notebook_is_read_cell_by_cell(tmp_path):
    sources = [
        "%%bash\nls -l data/ | head",
        "! pip install \\\n  x\nfiles = !ls\nlen?\ncd data",
        "print 'old'",
        "% cd ..",
        "%%time\nimport paddle.fluid as fluid",
        "  x = 1\n  fluid.load_op_library(x)",
    ]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    write(tmp_path, {"a.ipynb": json.dumps({"cells": cells})})
    unread, _, missing, *_ = check(tmp_path, "a.ipynb")[1]
    assert unread.startswith("a.ipynb:8: not checked")
    assert missing == "a.ipynb:13: paddle.fluid.load_op_library is missing"


def test_an_empty_folder_does_not_stop_it_and_an_unread_file_is_not_passed(tmp_path):
    write(tmp_path, {"empty/data.txt": "", "a.py": "", "old.py": "print 1"})
    assert check(tmp_path, "empty", "a.py")[:2] == (
        0,
        ["empty: there is no Python file here", "Checked 1 file: nothing is missing."],
    )
    for unread in ("old.py", "absent.py"):
        code, lines, _ = check(tmp_path, unread, "a.py")
        assert code == 1 and lines[-2].endswith("the check is incomplete.")


def test_a_wrong_path_gets_a_message(tmp_path):
    assert check(tmp_path, "x") == (1, [], "refluid: there is no Python file at or under x\n")
