import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.formats.damage import DamagedFile
from refluid.formats.limits import MAX_BLOCK_DEPTH
from refluid.formats.program import parse_program, serialize_program
from refluid.ir import (
    BlockDesc,
    BlockRef,
    BlockRefs,
    Bools,
    EnforceNotMet,
    Floats,
    Long,
    Longs,
    OpDesc,
    ProgramDesc,
    Strings,
    VarDesc,
    VarType,
)


def with_op(**attrs):
    op = OpDesc("scale", {"X": ["x"], "Unused": []}, {"Out": ["词"]}, attrs)
    return ProgramDesc([BlockDesc(ops=[op]), BlockDesc(1, 0)])


def round_trip(program):
    return parse_program(serialize_program(program))


@pytest.mark.parametrize(
    "given_value, expected",
    [
        *((value, value) for value in (-3, 0.5, "é", True, [1, -1], [], Long(1), BlockRef(1))),
        *((kind(), kind()) for kind in (Floats, Strings, Bools, Longs, BlockRefs)),
        (2**31, Long(2**31)),
        ((1, 2**40), Longs([1, 2**40])),
        ([1, 0.5], Floats([1.0, 0.5])),
        (["a"], Strings(["a"])),
        ([True], Bools([True])),
        (np.arange(2), [0, 1]),
        (np.float32(0.25), 0.25),
        (VarType.FP64, 6),
        (np.dtype("int64"), 3),
    ],
    ids=repr,
)
def test_an_attribute_keeps_its_value_and_type(given_value, expected):
    (op,) = round_trip(with_op(a=given_value)).blocks[0].ops
    assert (op.attrs["a"], type(op.attrs["a"])) == (expected, type(expected))
    assert (op.inputs, op.outputs) == ({"X": ["x"], "Unused": []}, {"Out": ["词"]})


def test_an_attribute_that_no_file_can_hold_is_named():
    with pytest.raises(EnforceNotMet, match=r"'scale'.*'func' is a builtin_function"):
        serialize_program(with_op(func=print))


@pytest.mark.parametrize(
    "var",
    [
        VarDesc("v", VarType.LOD_TENSOR, np.dtype("int64"), (-1, 1), 2, True, True),
        VarDesc("v", VarType.SELECTED_ROWS, np.dtype("float64"), (9, 4)),
        VarDesc("v", VarType.LOD_TENSOR_ARRAY, np.dtype("bool"), (3,), 1),
        VarDesc("v", VarType.READER, yields=[VarDesc("", shape=(-1, 2), lod_level=1)]),
        VarDesc("v", VarType.FEED_MINIBATCH, persistable=True),
    ],
)
def test_a_variable_keeps_its_declaration(var):
    loaded = round_trip(ProgramDesc([BlockDesc(vars={"v": var})])).blocks[0].vars["v"]
    assert repr(loaded) == repr(var)


def test_the_bytes_are_those_of_fluids_schema():
    program = ProgramDesc([BlockDesc(ops=[OpDesc("f", attrs={"n": [1, 2]})])])
    attribute = "0a016e 1003 3001 3002"
    block = f"0800 10ffffffffffffffffff01 220e 1a0166 2209 {attribute}"
    assert serialize_program(program) == bytes.fromhex(f"0a1d {block} 2204 0885c33d")


def loop(body):
    return OpDesc("while", attrs={"sub_block": BlockRef(body)})


@pytest.mark.parametrize(
    "blocks, message",
    [
        ([], "no blocks"),
        ([BlockDesc(1)], "block 0 has idx 1"),
        ([BlockDesc(), BlockDesc(1, 1)], "parent 1"),
        ([BlockDesc(forward_block_idx=4)], "missing block 4"),
        ([BlockDesc(ops=[loop(0)])], "cannot have block 0"),
        ([BlockDesc(ops=[loop(7)])], "cannot have block 7"),
        ([BlockDesc(ops=[loop(1), loop(1)]), BlockDesc(1, 0)], "cannot have block 1"),
        ([BlockDesc(i, i - 1) for i in range(MAX_BLOCK_DEPTH + 2)], "nest deeper"),
        ([BlockDesc(vars={"v": VarDesc("v", shape=(1,) * 33)})], "'v', the rank 33"),
        ([BlockDesc(vars={"v": VarDesc("v", lod_level=2**30)})], "'v', the LoD level"),
    ],
)
def test_bad_links_and_sizes_are_refused(blocks, message):
    with pytest.raises(DamagedFile, match=f"my_model.*{message}"):
        parse_program(serialize_program(ProgramDesc(blocks)), "my_model")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 999), st.binary(max_size=2)), min_size=1, max_size=3))
def test_any_damage_gives_a_program_or_our_error(edits):
    program = with_op(a=1.5, b=["x"], sub_block=BlockRef(1))
    program.blocks[0].vars["x"] = VarDesc("x", shape=(2, 3))
    data = bytearray(serialize_program(program))
    for position, replacement in edits:
        position %= len(data)
        data[position : position + 1] = replacement
    try:
        assert round_trip(parse_program(bytes(data), "my_model")).blocks
    except DamagedFile as error:
        assert "my_model" in str(error)
