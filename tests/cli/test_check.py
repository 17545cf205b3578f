import ast
import json
import subprocess
import sys

import pytest

from refluid.cli.uses import uses

YOLO = "import paddle.fluid as fluid\n# 检测\nfluid.layers.yolo_box()\n"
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
        ("import a.b\na.b.c", {"a.b", "a.b.c"}),
        ("from a import b as c\nd = c.e\ndef f(): d.g", {"a.b", "a.b.e", "a.b.e.g"}),
        ("from a import b\ndef f(b): b.c\n[b.d for b in ()]", {"a.b"}),
        ("def f():\n  global a\n  import a\ndef g(): a.b", {"a", "a.b"}),
        ("import a\nclass C:\n  a = 1\n  def f(self): a.b", {"a", "a.b"}),
        ("import a\nfrom .a import b\na.c = b.d", {"a"}),
        ("from a import *\nb.c", {"a", "a.b.c"}),
    ],
)
def test_aliases_and_scopes(source, expected):
    assert {name for _, name in uses(ast.parse(source), {"a": {"b": "a.b"}})} == expected


def test_nothing_is_missing_and_nothing_is_run(tmp_path):
    (tmp_path / "fine.py").write_text(FINE)
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    (tmp_path / "env/other.py").write_text(YOLO, "utf-8")
    assert check(tmp_path, ".") == (0, ["Checked 1 file: nothing is missing."], "")
    assert not (tmp_path / "ran").exists()


def test_files_as_people_save_them(tmp_path):
    cells = [{"cell_type": "code", "source": YOLO.replace("# 检测", "!ls").splitlines(True)}]
    files = {
        "bom.py": YOLO.encode("utf-8-sig"),
        "crlf.py": YOLO.replace("\n", "\r\n").encode(),
        "declared.py": ("# coding: gbk\n" + YOLO.replace("\n#", " #")).encode("gbk"),
        "notebook.ipynb": json.dumps({"cells": cells}).encode(),
        "undeclared.py": YOLO.encode("gbk"),
        "wide.py": YOLO.encode("utf-16"),
    }
    others = {"old.py": b"\nprint 'hello'\n", "binary.py": b"\0\1", "cut.ipynb": b"{"}
    for name, data in (files | others).items():
        (tmp_path / name).write_bytes(data)
    code, lines, errors = check(tmp_path, ".")
    expected = [f"{name}:3: paddle.fluid.layers.yolo_box is missing" for name in files]
    assert (code, errors) == (1, "")
    assert [line for line in lines if "is missing" in line] == expected
    assert any(line.startswith("old.py:2: not checked") and "Python 2" in line for line in lines)
    assert lines[-1] == "Python 3 cannot read 5 files."


def test_removed_names_and_missing_modules(tmp_path):
    (tmp_path / "a.py").write_text(
        "import numpy as np, paddle.nn\nfrom collections import Iterable\nnp.float, np.float32\n"
        "paddle.fluid.load_op_library('a.so')"
    )
    code, lines, _ = check(tmp_path, "a.py")
    assert code == 1 and "refluid run --legacy" in lines[-1]
    assert lines[:-2] == [
        "a.py:2: collections.Iterable needs --legacy",
        "a.py:3: numpy.float needs --legacy",
        "a.py:1: paddle.nn is missing",
        "a.py:4: paddle.fluid.load_op_library is missing",
    ]


def test_a_wrong_path_gets_a_message(tmp_path):
    assert check(tmp_path, "x") == (1, [], "refluid: there is no Python file at or under x\n")
