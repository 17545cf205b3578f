import collections
import io
import os
import pickle
import pickletools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.formats.pickles import DamagedPickle, read_state, write_state

STATE = {
    "w": np.asfortranarray(np.arange(6, dtype="float32").reshape(2, 3)),
    "big_endian": np.array([1, 2], ">i8"),
    "empty": np.zeros((0, 2)),
    "count": np.int32(3),
    "table": collections.OrderedDict(name="值", sizes=[1, (2.5, None, True)]),
}
PYTHON_2 = (
    b"(dp0\nS'w'\np1\ncnumpy.core.multiarray\n_reconstruct\np2\n(cnumpy\nndarray\np3\n(I0\ntp4\n"
    b"S'b'\np5\ntp6\nRp7\n(I1\n(L1L\ntp8\ncnumpy\ndtype\np9\n(S'f4'\np10\nI0\nI1\ntp11\nRp12\n"
    b"(I3\nS'<'\np13\nNNNI-1\nI-1\nI0\ntp14\nbI00\nS'\\x00\\x00\\x80?'\np15\ntp16\nbs."
)


def read(data):
    return read_state(io.BytesIO(data), "a.pdparams")


def written(state):
    file = io.BytesIO()
    write_state(file, state)
    return file.getvalue()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_is_read(protocol):
    state = read(pickle.dumps(STATE, protocol))
    np.testing.assert_equal(state, STATE)
    assert state["w"].flags.writeable and state["big_endian"].dtype.isnative


def test_a_pickle_from_python_2_is_read():
    np.testing.assert_equal(read(PYTHON_2), {"w": np.ones(1, "float32")})


def test_what_we_write_names_only_what_old_numpy_has():
    data = written(STATE)
    named = {name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    assert named == {"numpy ndarray", "numpy dtype", "_codecs encode", "__builtin__ bytes"}
    np.testing.assert_equal(pickle.loads(data), STATE)
    np.testing.assert_equal(read(data), STATE)


def test_what_could_not_be_loaded_is_not_saved():
    with pytest.raises(TypeError, match="cannot save this object"):
        written({"x": [object()]})


def test_no_code_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match=r"a\.pdparams.*mkdir', which could run code"):
        read(pickle.dumps({"w": MakesAFolder()}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "data, message",
    [
        (pickle.dumps([1]), "holds a list, not a dict"),
        (pickle.dumps({"x": np.array([None])}), "only numbers"),
        (pickle.dumps({"x": np.dtype}), "function or a class"),
        (PYTHON_2.replace(b"L1L", b"L1000000000000L"), "4,000,000,000,000 bytes, but has 4"),
        (b"\x80\x05\x96" + (2**40).to_bytes(8, "little"), "truncated"),
        (b"}N" + b"\x85" * 5000 + b"Ns.", "unhashable"),
        (b"}NN" + b"\x85" * 5000 + b"s.", "nest deeper"),
    ],
    ids=range(7),
)
def test_anything_else_is_refused(data, message):
    with pytest.raises(DamagedPickle, match=message):
        read(data)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 700), st.integers(0, 3), st.binary(max_size=3))
def test_any_damage_gives_a_dict_or_our_error(position, size, junk):
    data = bytearray(pickle.dumps(STATE, 2))
    data[position : position + size] = junk
    try:
        assert isinstance(read(data), dict)
    except DamagedPickle as error:
        assert "a.pdparams" in str(error)


def test_a_cut_anywhere_in_an_array_is_called_a_truncation():
    file = io.BytesIO()
    write_state(file, {"w": np.full(8, -1.5, "float32")})
    data = file.getvalue()
    start = data.index("\xbf".encode())
    for end in range(start, start + 20):
        with pytest.raises(pickle.UnpicklingError, match="truncated"):
            read_state(io.BytesIO(data[:end]), "w.pdparams")
