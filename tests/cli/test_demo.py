import pytest
from typer.testing import CliRunner

from refluid.cli import demo
from refluid.cli.commands import app


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "EPOCHS", 2)
        patch.setattr(demo, "WIDTH", 16)
        result = CliRunner().invoke(app, ["demo", "theobject", "--out", str(folder)])
    assert result.exit_code == 0, result.exception
    return folder, result.output


def test_the_demo_learns_saves_and_segments(trained):
    folder, output = trained
    assert float(output.split("did not train on: ")[1].split()[0]) > 0.5
    assert (folder / "__model__").is_file() and "out: the object" in output


@pytest.mark.parametrize("text", ["", " ", "x", "İt's 你好 😀\tnow[/bold]"])
def test_any_text_keeps_its_characters(trained, text):
    assert "".join(demo.segment(trained[0], text)) == "".join(text.split())


def test_a_bad_folder_fails_before_the_training(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / "file")])
    assert result.exit_code == 1 and "file" in result.output and "Learning" not in result.output
