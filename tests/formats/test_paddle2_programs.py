import numpy as np
import pytest

import refluid
from refluid.formats.program import parse_program, serialize_program
from refluid.formats.schema import parse_message
from refluid.ir import BlockDesc, EnforceNotMet, OpDesc, ProgramDesc, VarDesc, VarType

X = np.float32([[1, -7, 3], [4, 9, 0]])


@pytest.fixture
def model(tmp_path):
    """One operator from `x` to `y`, as a version of Paddle would have saved it."""

    def load(op_type, inputs, output="Out", version=2_006_000, typed=(), shape=(2, 3), **attrs):
        ops = [
            OpDesc("feed", {"X": ["feed"]}, {"Out": ["x"]}, {"col": 0}),
            OpDesc("fill_constant", {}, {"Out": ["two"]}, {"shape": [], "value": 2.0}),
            OpDesc("fill_constant", {}, {"Out": ["one"]}, {"shape": [], "value": 1, "dtype": 3}),
            OpDesc(op_type, inputs, {output: ["y"]}, attrs),
            OpDesc("fetch", {"X": ["y"]}, {"Out": ["fetch"]}, {"col": 0}),
        ]
        variables = [VarDesc("x", shape=shape), *map(VarDesc, ["y", "one", "two"])]
        variables += [VarDesc("feed", VarType.FEED_MINIBATCH), VarDesc("fetch", VarType.FETCH_LIST)]
        program = ProgramDesc([BlockDesc(vars={var.name: var for var in variables}, ops=ops)])
        message = parse_message("Program", serialize_program(program))
        message.version.version = version
        if not version:
            message.op_version_map = b""
        for fields in typed:
            message.blocks[0].ops[3].attrs.add(**fields)
        (tmp_path / "a.pdmodel").write_bytes(message.SerializeToString())
        return refluid.load(tmp_path)

    return load


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "expected"),
    [
        ("flip", {"X": ["x"]}, {"axis": [0]}, X[::-1]),
        ("squeeze2", {"X": ["x"]}, {"axes": [0]}, X),
        ("arg_max", {"X": ["x"]}, {"axis": 1, "flatten": True}, 4),
        ("cumsum", {"X": ["x"]}, {"flatten": True}, X.cumsum()),
        ("softplus", {"X": ["x"]}, {"beta": 100.0, "threshold": -1.0}, X.clip(0)),
        ("elementwise_mod", {"X": ["x"], "Y": ["two"]}, {}, X % 2),
        ("gather", {"X": ["x"], "Index": ["one"]}, {"axis": 1}, X[:, 1]),
        ("gather", {"X": ["x"], "Index": ["one"]}, {"axis": 1, "version": 2_004_000}, X[:, 1:2]),
        ("stack", {"X": ["one", "one"]}, {"output": "Y"}, [1, 1]),
        ("unsqueeze2", {"X": ["two"]}, {"axes": [0]}, [2]),
        ("reshape2", {"X": ["two"]}, {"shape": []}, [2]),
    ],
)
def test_operators_that_changed_their_meaning(model, op_type, inputs, attrs, expected):
    assert model(op_type, inputs, **attrs)(X).tolist() == np.array(expected).tolist()


def test_the_added_types_of_attribute(model):
    double = {"name": b"scale", "type": 15, "float64": 0.5}
    scalar = {"name": b"bias", "type": 16, "scalar": {"type": 2, "i": 3}}
    assert np.array_equal(model("scale", {"X": ["x"]}, typed=[double, scalar])(X), X / 2 + 3)
    for dtype, code, field, value in (6, 3, "r", 0.1), (3, 2, "i", 2**60 + 1):
        values = {"name": b"values", "type": 17, "scalars": [{"type": code, field: value}]}
        sizes = {"name": b"shape", "type": 3, "ints": [1]}
        assert model("assign_value", {}, typed=[values, sizes], dtype=dtype)(X).item() == value


def test_an_option_that_we_lack_is_refused_by_name(model):
    with pytest.raises(EnforceNotMet, match=r"round\(decimals=2\)"):
        model("round", {"X": ["x"]}, decimals=2)
    with pytest.raises(EnforceNotMet, match=r"cumsum\(axis=<variable>\)"):
        model("cumsum", {"X": ["x"]}, typed=[{"name": b"axis", "type": 13, "var_name": b"one"}])


def test_a_translated_program_can_be_saved_again(model, tmp_path):
    expected, file = model("cumsum", {"X": ["x"]}, flatten=True)(X), tmp_path / "a.pdmodel"
    file.write_bytes(serialize_program(parse_program(file.read_bytes())))
    assert np.array_equal(refluid.load(file)(X), expected)


def test_a_development_build_is_known_by_its_map_of_versions(model):
    assert model("flip", {"X": ["x"]}, version=0, axis=[0])(X).tolist() == X[::-1].tolist()
    assert model("stack", {"X": ["two", "two"]}, "Y", version=0)(X).tolist() == [2, 2]
