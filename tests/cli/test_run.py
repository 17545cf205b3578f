import subprocess
import sys
import zipapp

import pytest
from typer.testing import CliRunner

import refluid
from refluid.cli.commands import app

REPORT = """
import atexit, os, sys
print(__name__, sys.argv, os.path.abspath(sys.path[0]), sys.path[1:], __package__)
print(sorted(globals()), __spec__ and __spec__.name, "typer" in sys.modules)
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
sys.exit(7)
"""
RUN = ["-m", "refluid", "run"]


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(REPORT)
    (tmp_path / "fails.py").write_text("def f():\n    1 / 0\nf()\n")
    (tmp_path / "broken.py").write_text("print 'hello'\n")
    zipapp.create_archive(tmp_path / "app")
    return run


@pytest.mark.parametrize(
    "program",
    [
        ["app/__main__.py"],
        ["app"],
        ["app.pyz"],
        ["-m", "app"],
        ["-c", REPORT],
        ["fails.py"],
        ["broken.py"],
    ],
    ids=lambda program: program[0],
)
def test_run_does_what_python_does(python, program):
    arguments = [*program, "--help", "--legacy", "--", "a b"]
    expected = python(*arguments)
    assert expected[0] and python(*RUN, *arguments) == expected


def test_removed_names_come_back_only_on_request(python):
    program = (
        "import collections, numpy as np, time;"
        "print(np.zeros(1, np.int).dtype, np.float, isinstance([], collections.Iterable),"
        "time.clock() > 0)"
    )
    assert python(*RUN, "--legacy", "-c", program) == (0, "int64 <class 'float'> True True\n", "")
    assert "AttributeError" in python(*RUN, "-c", program)[2]


@pytest.mark.parametrize("mistake", [[], ["absent.py"], ["-m", "absent"], ["--what", "fails.py"]])
def test_a_mistake_gets_a_message(python, mistake):
    status, _, errors = python(*RUN, *mistake)
    assert status and errors and "Traceback" not in errors


def test_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"refluid {refluid.__version__}\n"


@pytest.mark.parametrize("name", [c.callback.__name__ for c in app.registered_commands])
def test_each_commands_help_has_an_example(name):
    assert "Example" in CliRunner().invoke(app, [name, "--help"]).output


def test_only_a_virtual_environment_can_be_activated(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_path", lambda name: tmp_path)
    result = CliRunner().invoke(app, ["activate"])
    assert result.exit_code == 1 and "python -m venv" in result.output
    assert not list(tmp_path.iterdir())
