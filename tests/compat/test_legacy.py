"""The expected values are those of Python 3.7 with NumPy 1.21 and Pillow 9.5."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from refluid.compat.legacy.modules import distutils, imghdr, imp

PRELUDE = """
import array, io, json, matplotlib.cm, multiprocessing, os, pickle, random, sys, yaml
import numpy as np, xml.etree.ElementTree as etree
from PIL import Image, ImageDraw, ImageFont
from google.protobuf.internal import api_implementation
font = ImageFont.truetype(matplotlib.get_data_path() + "/fonts/ttf/DejaVuSans.ttf", 17)
draw = ImageDraw.Draw(Image.new("RGB", (9, 9)))
def outcome(expression):
    try:
        return repr(eval(expression))
    except Exception as error:
        return type(error).__name__
print(json.dumps({expression: outcome(expression) for expression in sys.argv[1:]}))
"""
OLD_RESULTS = {
    "np.array([[1], [2, 3]])": "array([list([1]), list([2, 3])], dtype=object)",
    "np.asarray([(np.zeros(2), 1), (np.zeros(2), 0)], None).shape": "(2, 2)",
    "np.array([[1], [2, 3]], 'int64')": "ValueError",
    "np.array([1, np.array([2.0])], dtype='float32')": "array([1., 2.], dtype=float32)",
    "np.array([np.zeros((2, 3)), np.zeros((2, 4))])": "ValueError",
    "np.array([1, np.array([2])]).astype('int32')": "array([1, 2], dtype=int32)",
    "np.reshape([1, 2], newshape=[2, 1]).shape": "(2, 1)",
    "np.array([1, 2], copy=False)": "array([1, 2])",
    "np.fromstring(b'\\1\\0\\0\\0', dtype='int32')": "array([1], dtype=int32)",
    "np.fromstring('1 2', sep=' ')": "array([1., 2.])",
    "np.arange(2, dtype='uint8').tostring()": "b'\\x00\\x01'",
    "[np.float32(0.5), np.int64(3)]": "[0.5, 3]",
    "np.sctypes['int'][0]": "<class 'numpy.int8'>",
    "pickle.loads(pickle.dumps([np.array, random.seed])) == [np.array, random.seed]": "True",
    "random.seed(np.int64(5)), random.randint(0, 50.0)": "(None, 39)",
    "random.sample({7}, 1)": "[7]",
    "json.loads('[1]', encoding='utf-8')": "[1]",
    "yaml.load('!!python/tuple [1]'), list(yaml.load_all('a'))": "((1,), ['a'])",
    "yaml.load('!!python/tuple [1]', yaml.SafeLoader)": "ConstructorError",
    "int(Image.ANTIALIAS)": "1",
    "draw.textsize('Hello', font) == font.getsize('Hello') == font.getbbox('Hello')[2:]": "True",
    "matplotlib.cm.get_cmap('gray', 4).N": "4",
    "len(etree.fromstring('<a><b/></a>').getchildren())": "1",
    "array.array('b', [65]).tostring()": "b'A'",
    "api_implementation.Type()": "'python'",
    "multiprocessing.get_start_method() == 'fork' or sys.platform != 'linux'": "True",
    "type(yaml.__loader__).__name__": "'SourceFileLoader'",
}


def run(*arguments):
    command = [sys.executable, "-m", "refluid", "run", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout.strip(), done.stderr


@pytest.fixture(scope="module")
def results():
    return json.loads(run("--legacy", "-c", PRELUDE, *OLD_RESULTS)[0])


@pytest.mark.parametrize("expression", OLD_RESULTS)
def test_old_code_gives_its_old_result(results, expression):
    assert results[expression] == OLD_RESULTS[expression]


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        ("0", [0, -8032025934404726506, 6766637294834280856, 4954367630624915103]),
        ("1", [0, -9053348320213932858, 1183748883339102383, 5557266876489746846]),
    ],
)
def test_text_has_its_old_hash_under_a_seed(monkeypatch, seed, expected):
    monkeypatch.setenv("PYTHONHASHSEED", seed)
    program = "print([hash(text) for text in ('', 'c7', b'12345678', '\\xe9')])"
    assert run("--legacy", "-c", program) == (str(expected), "")


def test_the_old_hash_takes_any_text_and_leaves_containers_alone(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    program = r"""
import collections, numpy
class Odd(str):
    __hash__ = lambda self: 7
print(hash(numpy.str_("\u767e\u5ea6")), hash("a\U0001f600"), hash(5), hash(Odd("a")))
print({"a": 1}[collections.UserString("a")])
"""
    expected = "-2402080618026634684 -6723008209643320371 5 7\n1"
    assert run("--legacy", "-c", program) == (expected, "")


def test_no_library_is_imported_for_its_patch():
    program = (
        "import sys; print({'numpy', 'PIL', 'yaml', 'scipy', 'google.protobuf'} & {*sys.modules})"
    )
    assert run("--legacy", "-c", program) == ("set()", "")


def test_a_library_that_is_already_imported_is_patched():
    program = "import numpy, refluid; refluid.install(legacy=True); refluid.install(); numpy.int"
    assert run("-c", program) == ("", "")


def test_every_kind_of_child_inherits_the_options(tmp_path):
    (tmp_path / "parent.py").write_text("""
import multiprocessing, subprocess, sys
def report():
    import numpy, paddle
    print(numpy.int is int and paddle.fluid.is_compiled_with_cuda(), flush=True)
if sys.argv[1:]:
    report()
elif __name__ == "__main__":
    subprocess.run([sys.executable, __file__, "child"])
    for method in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context(method).Process(target=report)
        child.start()
        child.join()
""")
    assert run("--legacy", "--cpu", tmp_path / "parent.py") == ("True\nTrue\nTrue\nTrue", "")


@pytest.mark.parametrize(
    "program",
    ["import numpy; numpy.Inf", "from collections import Iterable", "import yaml; yaml.load('')"],
)
def test_an_error_that_legacy_would_prevent_says_so(program):
    assert "`refluid run --legacy`" in run("-c", program)[1].splitlines()[-1]


def test_other_errors_get_no_advice():
    assert "refluid" not in run("-c", "import os; os.absent")[1]


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy allows it")
@pytest.mark.parametrize("use", ["float(one)", "np.zeros(2)[0] = one"])
def test_numpy_s_refusal_of_one_element_names_the_remedy(use):
    errors = run("-c", f"import numpy as np; one = np.ones(1); {use}")[1]
    assert 'pip install "numpy<2.4"' in errors.splitlines()[-1]


def test_a_removed_module_is_replaced():
    hide = "import sys; sys.path[:] = []; sys.meta_path[:-1] = sys.meta_path[-4:-1];"
    program = f"import shutil, pathlib; {hide} import distutils.util as u; print(u.__file__)"
    assert "legacy" in run("--legacy", "-c", program)[0]


def test_distutils(tmp_path):
    loose, strict = distutils.version.LooseVersion, distutils.version.StrictVersion
    assert loose("1.8.5") < loose("1.10") and loose("1.8.5") >= "1.8"
    assert loose("2.0.0-rc1").version == [2, 0, 0, "-", "rc", 1]
    assert strict("1.0a1") < strict("1.0") == strict("1.0.0")
    assert [distutils.util.strtobool(word) for word in ("True", "off")] == [1, 0]
    with pytest.raises(ValueError, match="maybe"):
        distutils.util.strtobool("maybe")
    assert distutils.dir_util.mkpath(f"{tmp_path}/a/b") == [f"{tmp_path}/a", f"{tmp_path}/a/b"]
    (tmp_path / "a/b/c").touch()
    assert distutils.dir_util.copy_tree(f"{tmp_path}/a", f"{tmp_path}/d") == [f"{tmp_path}/d/b/c"]


@pytest.mark.parametrize("kind", ["bmp", "gif", "jpeg", "png", "ppm", "tiff"])
def test_imghdr(tmp_path, kind):
    Image.new("RGB", (2, 2)).save(tmp_path / "picture", kind)
    assert imghdr.what(tmp_path / "picture") == kind and imghdr.what(__file__) is None


def test_imp(tmp_path):
    (tmp_path / "settings.txt").write_text("rate = 3")
    assert (
        imp.load_source("old_settings", f"{tmp_path}/settings.txt") is sys.modules["old_settings"]
    )
    assert sys.modules.pop("old_settings").rate == 3
