"""Batches large enough for the segment kernels, and the fused convolution."""

import numpy as np
import pytest
from op_table import Case, each, integers, ragged, randn, table_test

from refluid import fluid

LENGTHS = [0, 150, 1, 0, 130, 2, 0]
X = ragged(LENGTHS, width=37)
CONV = {"X": X, "Filter": randn(3 * 37, 35) / 9, "contextLength": 3}

CASES = [
    Case("sequence_pool", X=X, pooltype=each("SQRT", "MAX"), pad_value=2.0),
    Case("sequence_pool", X=ragged(LENGTHS, rows=randn(283, 4, 9)), pooltype=each("SUM", "MAX")),
    Case("sequence_softmax", X=ragged(LENGTHS, width=1)),
    Case("sequence_expand", X=each(randn(7, 4, 9), integers(9, 7, 40)), Y=X),
    Case("sequence_expand_as", X=randn(7, 37), Y=X),
    Case("sequence_conv", **CONV, contextStart=each(-3, -1, 1)),
    Case("sequence_conv_layer", **CONV, Bias=randn(35)),
    Case("lookup_table", W=randn(9, 37), Ids=integers(9, 300, 1), padding_idx=each(-1, 3)),
    Case("lookup_table_v2", W=randn(9, 37), Ids=integers(9, 30, 10)),
]
test_op = table_test(CASES)


@pytest.mark.parametrize("start", [-3, -1, 1])
def test_a_pooled_convolution_is_fused_and_gives_the_same_gradients(start, bindings, monkeypatch):
    x = fluid.data("x", [None, 37], lod_level=1)
    x.stop_gradient = False
    features = fluid.layers.sequence_conv(x, 35, padding_start=start, act="tanh")
    loss = fluid.layers.reduce_sum(fluid.layers.sequence_pool(features, "max") ** 2)
    fetches = fluid.gradients(loss, [x, *fluid.default_main_program().all_parameters()])
    fluid.Executor().run(fluid.default_startup_program())
    feed = {"x": fluid.create_lod_tensor(X.rows.astype("float32"), [LENGTHS], fluid.CPUPlace())}

    results = []
    for optimize in "10":
        monkeypatch.setenv("REFLUID_OPTIMIZE", optimize)
        results.append(fluid.Executor().run(feed=feed, fetch_list=fetches, return_numpy=False))
    assert "sequence_conv_layer" in {binding.op.type for binding in bindings}
    for tuned, plain in zip(*results):
        np.testing.assert_allclose(tuned, plain, atol=1e-4)
