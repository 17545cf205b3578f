import itertools
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_models import Tagger
from typer.testing import CliRunner

from refluid import fluid
from refluid.cli.arranging import Box, arrange
from refluid.cli.commands import app
from refluid.formats.program import parse_program, serialize_program

ODD = "<script>&[red]\x1b[2J\n词"


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)])


def texts(file):
    return [node.text for node in ElementTree.parse(file).iter("{http://www.w3.org/2000/svg}text")]


def test_text_and_json(tmp_path):
    Tagger().export(tmp_path)
    text, facts = inspect(tmp_path).stdout, json.loads(inspect(tmp_path, "--json").stdout)
    assert "words  int64[?, 1] in sequences" in text and "The model loads" in text
    assert (facts["inputs"][0]["lod_level"], facts["operators"]["gru"]) == (1, 1)
    assert facts["parameters"][0].items() >= {"name": "table", "size": 800, "bytes": 3200}.items()
    assert (facts["unsupported"], facts["problem"]) == ([], None)
    (tmp_path / "table").unlink()
    assert "table" in json.loads(inspect(tmp_path, "--json").stdout)["problem"]


def test_an_unknown_operator_is_shown_and_its_name_stays_text(tmp_path):
    Tagger().export(tmp_path)
    program = parse_program((tmp_path / "__model__").read_bytes())
    program.blocks[0].ops[1].type = ODD
    (tmp_path / "__model__").write_bytes(serialize_program(program))
    shown = r"<script>&[red]\x1b[2J\n词"
    result = inspect(tmp_path, "--graph", tmp_path / "out.svg")
    assert result.exit_code == 1 and "\x1b" not in result.stdout
    assert f"{shown}     1  cannot be run" in result.stdout
    assert {shown, "cannot be run", "gru", "table [50, 16]"} <= set(texts(tmp_path / "out.svg"))
    assert json.loads(inspect(tmp_path, "--json").stdout)["unsupported"] == [ODD]


def test_bodies_are_drawn(tmp_path):
    x, rnn = fluid.data("x", [None, 2], lod_level=1), fluid.layers.DynamicRNN()
    with rnn.block():
        rnn.output(fluid.layers.tanh(rnn.step_input(x)))
    fluid.io.save_inference_model(tmp_path, ["x"], [rnn()], fluid.Executor())
    assert "in 2 blocks" in inspect(tmp_path, "--graph", tmp_path / "out.svg").stdout
    assert {"input x", "while", "tanh"} <= set(texts(tmp_path / "out.svg"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["absent"], "no model at"), (["page"], "web page"), ([".", "--graph", "a.png"], ".svg")],
)
def test_mistakes_get_a_message(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page").write_text("<html>")
    result = inspect(*arguments)
    assert isinstance(result.exception, SystemExit) and message in result.output


@given(st.lists(st.integers(1, 200), min_size=9, max_size=9), st.data())
def test_boxes_never_overlap_and_edges_lead_down(sizes, data):
    boxes = [Box(size, 201 - size) for size in sizes]
    edges = data.draw(st.lists(st.sampled_from(list(itertools.combinations(boxes, 2)))))
    _, width, height = arrange(boxes, edges)
    assert all(a.y + a.height < b.y for a, b in edges)
    assert all(box.x + box.width / 2 <= width and box.y + box.height <= height for box in boxes)
    for a, b in itertools.combinations(boxes, 2):
        assert a.layer != b.layer or abs(a.x - b.x) > (a.width + b.width) / 2
