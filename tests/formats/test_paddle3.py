"""Paddle 3's JSON programs, written here by hand in its layout."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refluid
from refluid.compat import inference
from refluid.formats.paddle3_operators import OPERATORS
from refluid.formats.program import parse_program
from refluid.formats.variables import write_combined
from refluid.ir import EnforceNotMet
from refluid.ops import REGISTRY
from refluid.values import dense

X, W = np.arange(12, dtype="f").reshape(2, 2, 3), np.float32([[1, 0], [0, 1], [1, -3]])


def tensor(*shape, element="f32"):
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, shape, "NCHW", [], 0]}


def several(*tensors):
    return {"#": "0.t_vec", "D": tensors}


def attribute(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [*map(attribute, value)]}
    return {"#": "0.a_f64", "VD": "-INF"} if value == -np.inf else {"#": "0.a", "D": value}


def program(activation="relu"):
    """activation(x W), less its first column, with the batch's size read at run time."""
    ops = [{"#": "p", "A": [0, 1, 1, "w"], "O": {"%": 1, "TT": tensor(3, 2)}}]

    def add(op_type, inputs, kind, **attrs):
        listed = [{"N": name, "AT": attribute(value)} for name, value in attrs.items()]
        given, made = [{"%": number} for number in inputs], [{"%": len(ops) + 1, "TT": kind}]
        ops.append({"#": op_type, "A": listed, "I": given, "O": made})
        return len(ops)

    def ints(*values):
        return add("1.full_int_array", [], tensor(len(values), element="i64"), value=[*values])

    def number(value, element):
        return add("1.full", [], tensor(element=element), shape=[], value=value, dtype=element)

    x = add("1.data", [], tensor(-1, 2, 3), name="x")
    y = add(f"1.{activation}", [add("1.matmul", [x, 1], tensor(-1, 2, 2))], tensor(-1, 2, 2))
    y = add("1.maximum", [y, number(-np.inf, "f32")], tensor(-1, 2, 2))
    halves = add(
        "1.split_with_num", [y, number(2.0, "i32")], several(*[tensor(-1, 2, 1)] * 2), num=2
    )
    y, size = add("0.slice", [halves], tensor(-1, 2, 1), index=1), tensor(element="i64")
    shape = add("1.shape64", [x], tensor(3, element="i64"))
    batch = add("1.slice", [shape, ints(0), ints(1)], size, axes=[0], decrease_axis=[0])
    sizes = add("0.combine", [batch, number(-1.0, "i64")], several(size, size))
    y = add("1.reshape", [y, add("1.stack", [sizes], tensor(2, element="i64"))], tensor(-1, 2))
    add("1.fetch", [y], tensor(-1, 2), name="fetch_name_0", col=0)
    head = {"base_code": {"magic": "pir", "version": 4}}
    return head | {"program": {"regions": [{"blocks": [{"ops": ops}]}]}}


def saved(folder, contents):
    (folder / "config.json").write_text("{}")
    (folder / "inference.json").write_text(json.dumps(contents))
    with open(folder / "inference.pdiparams", "wb") as file:
        write_combined(file, {"w": dense(W)})
    return folder


@pytest.mark.parametrize("name", ["", "inference", "inference.json", "inference.pdiparams"])
def test_a_model_runs_from_any_of_its_paths(tmp_path, name):
    model = refluid.load(saved(tmp_path, program("abs")) / name)
    assert model.outputs == ("fetch_name_0",) and (model(X) == abs(X @ W)[..., 1]).all()


def test_the_predictor_takes_it(tmp_path):
    stem = saved(tmp_path, program("tanh")) / "inference"
    predictor = inference.create_predictor(inference.Config(f"{stem}.json", f"{stem}.pdiparams"))
    np.testing.assert_allclose(predictor.run([X])[0], np.tanh(X @ W)[..., 1], 1e-6)


def test_another_operator_is_refused_by_name(tmp_path):
    with pytest.raises(EnforceNotMet, match=r"not registered: \['pd_op.polygamma'\]"):
        refluid.load(saved(tmp_path, program("polygamma")))


@pytest.mark.parametrize("name", OPERATORS)
def test_a_row_names_an_operator_and_its_slots(name):
    row = OPERATORS[name]
    op = REGISTRY[{"gather": "gather_v2"}.get(row.type, row.type)]
    slots = {slot for word in row.inputs for slot in word.rpartition("=")[2].split("/")}
    assert slots - {"", "_"} <= op.inputs.keys() and {*row.outputs} - {"_"} <= op.outputs.keys()
    attributes = {word.partition("=")[0] for word in row.inputs if "=" in word}
    assert {*attributes, *row.renamed.values(), *row.fixed} <= op.converters.keys()


@settings(max_examples=200)
@given(st.data(), st.sampled_from([None, -1, 99, "x", [], {}, 1e300]))
def test_any_change_gives_a_program_or_an_error_that_names_the_file(data, value):
    contents = json.loads(json.dumps(program()))
    part = contents["program"]["regions"][0]["blocks"][0]["ops"]
    for depth in range(data.draw(st.integers(1, 7))):
        if depth == 0 or (isinstance(part, dict | list) and part):
            key = data.draw(st.sampled_from([*(part if type(part) is dict else range(len(part)))]))
            owner, part = part, part[key]
    owner[key] = value
    try:
        assert parse_program(json.dumps(contents).encode(), "a.json").blocks
    except EnforceNotMet as error:
        assert "a.json" in str(error)
