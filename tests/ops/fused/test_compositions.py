"""Each fused operator against the NumPy formula for what it joins."""

import numpy as np
from op_table import Case, each, integers, ragged, randn, table_test

ALSO_COVERS = ["complex_step_backward"]  # by the second derivatives of the recurrences


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def normalized(x, scale, bias, axis=-1):
    centered = x - x.mean(axis, keepdims=True)
    return centered / np.sqrt(x.var(axis, keepdims=True) + 1e-5) * scale + bias


def attention(x, w, bias, mask):
    q, k, v = ((x @ w[:, i] + bias[i]).reshape(2, 3, 2, 2).swapaxes(1, 2) for i in range(3))
    return (softmax(q @ k.swapaxes(2, 3) / 2 + mask) @ v).swapaxes(1, 2).reshape(2, 3, 4)


def first_lstm_step(gates):
    g, i, _, o = np.split(gates, 4, -1)
    return sigmoid(o) * np.tanh(sigmoid(i) * np.tanh(g))


def cudnn_step(x, h, c, w):
    gates = x[0] @ w[:24].reshape(8, 3).T + h[0] @ w[24:40].reshape(8, 2).T + w[40:48] + w[48:]
    i, f, g, o = np.split(gates, 4, -1)
    cell = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return {"Out": sigmoid(o) * np.tanh(cell), "last_c": cell}


def attended_step(x, c, attention_weight, weight, bias):
    """Of sequences of one row, which gets all the attention."""
    f, i, o, g = np.split(x @ weight[2:] + bias, 4, -1)
    return sigmoid(o) * np.tanh(sigmoid(f) * c + sigmoid(i) * np.tanh(g))


def ranked(x, offsets, weight):
    out, matrices = np.zeros((len(x), 2)), weight.reshape(2, 2, 3, 2)
    for row, (own, *pairs) in zip(out, offsets):
        for rank, other in zip(pairs[::2], pairs[1::2]):
            row += x[other] @ matrices[own - 1, rank - 1] if min(own, rank) > 0 else 0
    return out


def sums(*parts):
    return np.hstack([np.add.reduceat(part, [0, 2]) for part in parts])


RANKS = np.array([[1, 1, 0, 2, 1], [2, 1, 0, -1, 0], [-1, 1, 2, 1, 1]], "int32")
NORM = {"Scale": randn(4), "Bias": randn(4)}
STATISTICS = NORM | {"Mean": np.zeros(4), "Variance": np.ones(4)}
RECURRENT = {"WeightH": randn(2, 8), "Bias": randn(1, 8), "use_peepholes": False}
ATTENDING = {"AttentionWeight": randn(5, 1), "LSTMWeight": randn(5, 8), "LSTMBias": randn(1, 8)}

CASES = [
    Case(
        "fusion_repeated_fc_relu",
        X=randn(3, 4),
        W=[randn(4, 5), randn(5, 2)],
        Bias=[randn(1, 5), randn(1, 2)],
        expect=lambda x, w0, w1, b0, b1: relu(relu(x @ w0 + b0) @ w1 + b1),
    ),
    Case(
        "fusion_repeated_fc_relu",
        X=randn(3, 4),
        W=[randn(4, 4)] * 2,
        Bias=[randn(4)],
        raises="2 weights, but 1 biases",
    ),
    Case(
        "fc",
        Input=randn(3, 4),
        W=randn(8, 6),
        padding_weights=True,
        expect=lambda x, w: x @ w[:4, :2],
    ),
    Case(
        "fusion_squared_mat_sub",
        X=randn(3, 4),
        Y=randn(4, 2),
        scalar=0.5,
        expect=lambda x, y: ((x @ y) ** 2 - x**2 @ y**2) / 2,
    ),
    Case(
        "skip_layernorm",
        X=randn(3, 4),
        Y=randn(3, 4),
        **NORM,
        expect=lambda x, y, *norm: normalized(x + y, *norm),
    ),
    Case(
        "fused_fc_elementwise_layernorm",
        X=randn(3, 2),
        W=randn(2, 4),
        Y=randn(3, 4),
        Bias0=randn(4),
        activation_type="relu",
        expect=lambda x, w, y, bias: normalized(relu(x @ w + bias) + y, 1, 0),
    ),
    Case(
        "fused_embedding_eltwise_layernorm",
        Ids=[integers(5, 2, 3, 1), integers(2, 2, 3, 1)],
        Embs=[randn(5, 4), randn(2, 4)],
        **NORM,
        expect=lambda i, j, a, b, *norm: normalized(a[i[..., 0]] + b[j[..., 0]], *norm),
    ),
    Case(
        "multihead_matmul",
        Input=randn(2, 3, 4),
        W=randn(4, 3, 4),
        Bias=randn(3, 4),
        BiasQK=randn(2, 2, 3, 3),
        alpha=0.5,
        head_number=2,
        expect=attention,
    ),
    Case(
        "conv2d_fusion",
        Input=randn(1, 3, 2, 2),
        Filter=randn(4, 3, 1, 1),
        Bias=randn(4),
        ResidualData=randn(1, 4, 2, 2),
        split_channels=each([], [1, 3]),
        expect=lambda x, w, b, r: relu((x[:, None] * w).sum(2) + b[:, None, None] + r),
    ),
    Case(
        "sync_batch_norm",
        X=randn(5, 4),
        **STATISTICS,
        expect=lambda x, scale, bias, *_: normalized(x, scale, bias, 0),
    ),
    Case(
        "fused_batch_norm_act",
        X=randn(5, 2, 4),
        **STATISTICS,
        expect=lambda x, scale, bias, *_: relu(normalized(x, scale, bias, (0, 1))),
    ),
    Case(
        "fusion_transpose_flatten_concat",
        X=[randn(2, 3, 4), randn(2, 1, 2)],
        trans_axis=[0, 2, 1],
        flatten_axis=1,
        concat_axis=1,
        expect=lambda *parts: np.hstack([x.swapaxes(1, 2).reshape(2, -1) for x in parts]),
    ),
    Case(
        "fsp",
        X=randn(2, 3, 2, 2),
        Y=randn(2, 4, 2, 2),
        expect=lambda x, y: np.einsum("nahw,nbhw->nab", x, y) / 4,
    ),
    Case("fsp", X=randn(2, 3, 2, 2), Y=randn(2, 4, 1, 4), raises="one height and width"),
    Case(
        "conv_shift",
        X=randn(2, 5),
        Y=randn(2, 3),
        expect=lambda x, y: sum(np.roll(x, 1 - k, 1) * y[:, k, None] for k in range(3)),
    ),
    Case("conv_shift", X=randn(2, 5), Y=randn(2, 2), raises="an odd number"),
    Case(
        "rank_attention",
        X=randn(3, 3),
        RankOffset=RANKS,
        RankParam=randn(12, 2),
        MaxRank=2,
        expect=ranked,
    ),
    Case(
        "fusion_gru",
        X=ragged([1, 1]),
        WeightX=randn(3, 6),
        WeightH=randn(2, 6),
        expect=lambda x, w, _: sigmoid(x @ w[:, :2]) * np.tanh(x @ w[:, 4:]),
    ),
    Case(
        "fusion_lstm",
        X=ragged([1, 1]),
        WeightX=randn(3, 8),
        **RECURRENT,
        expect=lambda x, w, _, bias: first_lstm_step(x @ w + bias),
    ),
    Case("fusion_lstm", X=ragged([3, 0, 2]), WeightX=randn(3, 8), **RECURRENT, lod=[[3, 0, 2]]),
    Case(
        "fused_embedding_fc_lstm",
        Ids=ragged([1, 1], rows=[[2], [0]]),
        Embeddings=randn(3, 8),
        **RECURRENT,
        expect=lambda ids, table, *_: first_lstm_step(table[ids[:, 0]]),
    ),
    Case(
        "cudnn_lstm",
        Input=randn(1, 4, 3),
        InitH=randn(1, 4, 2),
        InitC=randn(1, 4, 2),
        W=randn(56),
        input_size=3,
        hidden_size=2,
        expect=cudnn_step,
    ),
    Case(
        "cudnn_lstm",
        Input=randn(3, 2, 1),
        InitH=randn(4, 2, 1),
        InitC=randn(4, 2, 1),
        W=randn(72),
        input_size=1,
        hidden_size=1,
        num_layers=2,
        is_bidirec=True,
    ),
    Case("attention_lstm", X=ragged([1, 1]), C0=randn(2, 2), **ATTENDING, expect=attended_step),
    Case("attention_lstm", X=ragged([3, 2]), C0=randn(2, 2), **ATTENDING, lod=[[3, 2]]),
    Case(
        "fusion_seqconv_eltadd_relu",
        X=ragged([2, 1]),
        Filter=randn(3, 2),
        Bias=randn(1, 2),
        contextLength=1,
        expect=lambda x, w, bias: relu(x @ w + bias),
    ),
    Case(
        "fusion_seqexpand_concat_fc",
        X=[ragged([2, 1]), randn(2, 2)],
        FCWeight=randn(5, 2),
        fc_activation="tanh",
        expect=lambda x, y, w: np.tanh(np.hstack([x, y[[0, 0, 1]]]) @ w),
    ),
    Case("fusion_seqpool_concat", X=[ragged([2, 1]), ragged([2, 3])], expect=sums, lod=[[1, 1]]),
    Case(
        "fusion_seqpool_cvm_concat",
        X=[ragged([2, 1], width=4)],
        CVM=randn(2, 2),
        use_cvm=False,
        smooth=False,  # `cvm` gives CVM as the gradient of its first columns
        expect=lambda x, _: sums(x)[:, 2:],
    ),
    Case(
        "unpool_sequences",
        X=randn(2, 3),
        Like=ragged([2, 1]),
        expect=lambda x, _: x[[0, 0, 1]] / [[2], [2], [1]],
    ),
]
test_op = table_test(CASES)
