import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.formats.damage import DamagedFile
from refluid.formats.tensors import read_tensors, write_tensors
from refluid.ir import VarDesc, VarType
from refluid.values import Level, SparseRows, dense

SEQUENCES = dense(np.array([[7], [8], [9]], "int64"), (Level([0, 2, 2, 3]),))
SPARSE = SparseRows(np.array([4, 1, 4]), np.ones((3, 2), "float32"), 6).tensor()


def written(*tensors):
    file = io.BytesIO()
    write_tensors(file, tensors)
    return file.getvalue()


def read(data, count=1, kind=VarType.LOD_TENSOR, combined=False):
    variables = [VarDesc(f"w{i}", kind) for i in range(count)]
    return read_tensors(io.BytesIO(data), "the_file", variables, combined)


def test_the_bytes_are_fluids():
    lod = struct.pack("<IQQ4Q", 0, 1, 32, 0, 2, 2, 3)
    values = bytes.fromhex("00000000 06000000 0803 1003 1001") + struct.pack("<3q", 7, 8, 9)
    assert written(SEQUENCES) == lod + values
    assert read(lod + values)[0].spec == SEQUENCES.spec


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "i8", "f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("rows", [0, 3])
def test_every_dtype_and_layout_comes_back(dtype, rows):
    array = np.arange(rows * 4).reshape(4, rows).astype(dtype).T[:, ::2]
    (loaded,) = read(written(dense(array)))
    np.testing.assert_array_equal(loaded.data, array)
    assert loaded.data.dtype == array.dtype.newbyteorder("=") and loaded.data.flags.writeable


def test_selected_rows_keep_their_order_and_repeats():
    (loaded,) = read(written(SPARSE), kind=VarType.SELECTED_ROWS)
    assert (loaded.data.rows.tolist(), loaded.spec) == ([4, 1, 4], SPARSE.spec)


@pytest.mark.parametrize("tensor", [SEQUENCES, SPARSE])
def test_a_cut_anywhere_is_noticed(tensor):
    data = written(tensor)
    for size in range(len(data)):
        with pytest.raises(DamagedFile, match="the_file"):
            read(data[:size], kind=tensor.spec.kind)


def test_a_combined_file_must_hold_exactly_its_variables():
    data = written(SEQUENCES, SEQUENCES)
    assert len(read(data, 2, combined=True)) == 2
    with pytest.raises(DamagedFile, match="ends after 2 of 3 tensors, before 'w2'"):
        read(data, 3, combined=True)
    with pytest.raises(DamagedFile, match="90 bytes left"):
        read(data, 1, combined=True)


@pytest.mark.parametrize(
    "data, what",
    [
        (b"", "is empty"),
        (bytes(1000), "zero bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (gzip.compress(b"model", mtime=0), "gzip archive"),
        (b"PK\x03\x04" + bytes(30), "zip archive"),
        (b"model".ljust(257, b"\0") + b"ustar", "tar archive"),
        (written(dense(np.ones(2), (Level([0, 5]),))), "covers 5 rows, but there are 2"),
    ],
)
def test_a_wrong_file_is_called_what_it_is(data, what):
    with pytest.raises(DamagedFile, match=f"the_file.*{what}"):
        read(data)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from([SEQUENCES, SPARSE]), st.integers(0, 80), st.binary(min_size=1, max_size=8))
def test_any_damage_gives_a_tensor_no_larger_than_the_file_or_our_error(tensor, position, junk):
    data = bytearray(written(tensor))
    data[position : position + len(junk)] = junk
    try:
        assert len(written(*read(data, kind=tensor.spec.kind))) <= len(data) + 2
    except DamagedFile as error:
        assert "the_file" in str(error)
