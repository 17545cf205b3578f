import io
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.formats import blocks
from refluid.formats.damage import DamagedFile
from refluid.formats.tensors import read_tensors, write_tensors
from refluid.values import Tensor, dense


def written(tensor):
    write_tensors(file := io.BytesIO(), [tensor])
    return file


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 30), st.integers(1, 5), st.integers(0, 4), st.integers(1, 200))
def test_a_table_is_written_and_read_in_blocks(height, count, rank, block_bytes):
    table, rows = np.arange(height * 2.0).reshape(height, 2), range(rank % count, height, count)
    spec = dense(table).spec
    parts = blocks.RowBlocks(*spec[:2], lambda: (table[ids] for ids in blocks.row_blocks(spec)))
    share = blocks.SomeRows("w", shape=(len(rows), 2), rows=rows, height=height)
    with mock.patch.object(blocks, "BLOCK_BYTES", block_bytes):
        file = written(Tensor(parts, spec))
        [found] = read_tensors(file, "w", [share])
    assert file.getvalue() == written(dense(table)).getvalue()
    np.testing.assert_array_equal(found.data, table[rows.start :: count], strict=True)


def test_rows_of_another_table_are_refused():
    share = blocks.SomeRows("w", shape=(2, 2), rows=range(0, 4, 2), height=4)
    with pytest.raises(DamagedFile, match=r"is \[3, 2\], but the program declares \[4, 2\]"):
        read_tensors(written(dense(np.ones((3, 2)))), "w", [share])
