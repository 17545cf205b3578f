import struct

import numpy as np
import pytest
from op_table import Case, each, integers, ragged, randn, table_test

from refluid import fluid
from refluid.ops.tensor.hashes import murmur3, xxh32


def bloom_filter(byte):
    return np.frombuffer(struct.pack("<4Q", 17070416, 64, 2, 0) + bytes([byte] * 8), "f4")[:, None]


IDS = ragged([3, 1, 0, 6], rows=integers(1000, 10, 1))
TABLE = {"X": IDS, "W": randn(22, 1), "num_emb": 4, "space_len": 20, "rand_len": 2}

CASES = [
    Case("pyramid_hash", **TABLE, pyramid_layer=5, drop_out_percent=0.5, lod=[[3, 1, 1, 14]]),
    Case("pyramid_hash", **TABLE, is_training=1, drop_out_percent=each(0.0, 0.5)),
    Case("pyramid_hash", **TABLE, is_training=1, drop_out_percent=1.0, expect=np.zeros((4, 4))),
    Case("pyramid_hash", **TABLE, WhiteList=randn(10, 1), white_list_len=10, raises="no Bloom"),
    Case("pyramid_hash", **TABLE | {"rand_len": 3}, raises="a multiple of rand_len"),
]
test_op = table_test(CASES)


def test_the_hashes_are_the_published_ones():
    empty, zero = np.zeros((1, 0), "uint32"), np.arange(1)
    assert xxh32(empty, zero) == 0x02CC5D05
    assert xxh32(np.frombuffer(b"abcd", "uint32")[None], zero) == 0xA3643705
    text = np.frombuffer(b"The quick brown fox jumps over the lazy dog.", "uint32")[None]
    assert np.hstack(murmur3(text, zero)).tolist() == [[0xCD99481F9EE902C9, 0x695DA1A38987B6E7]]


@pytest.mark.parametrize(("white", "black", "rows"), [(255, 0, 2), (0, 0, 1), (255, 255, 1)])
def test_the_layer_takes_runs_of_its_table_for_the_ngrams_that_pass(white, black, rows):
    ids = fluid.data("ids", [None, 1], "int32", lod_level=1)
    names = {"param_attr": "w", "param_attr_wl": "white", "param_attr_bl": "black"}
    out = fluid.contrib.layers.search_pyramid_hash(
        ids, 4, 20, 2, 4, 0, 1, True, 10, 10, 0, 0, **names
    )
    feed = {"w": np.arange(24, dtype="float32")[:, None]}
    feed |= {"white": bloom_filter(white), "black": bloom_filter(black)}
    feed["ids"] = fluid.create_lod_tensor(np.int32([[7], [8], [9]]), [[3]], fluid.CPUPlace())
    [found] = fluid.Executor().run(feed=feed, fetch_list=[out], return_numpy=False)
    assert np.diff(found).tolist() == [[rows - 1] * 3] * rows

    ids.stop_gradient = False
    with pytest.raises(NotImplementedError, match="pass lr=0"):
        fluid.contrib.layers.search_pyramid_hash(ids, 4, 20, 2, 4, 0, 1, False, 0, 0, 0, 0.1)
