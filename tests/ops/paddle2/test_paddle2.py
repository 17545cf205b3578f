import itertools

import numpy as np
from op_table import Case, each, integers, randn, table_test, uniform

X, ROW = np.arange(6.0).reshape(2, 3), np.arange(4.0).reshape(1, 1, 1, 4)
CUBE, NUMBERS = ROW[None], np.array([-7, 7, 6])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell(mode, x, h, c):
    """x and h are the two projections; c is the state that the step keeps."""
    if mode == "LSTM":
        i, f, g, o = np.split(x + h, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    if mode == "GRU":
        (xr, xz, xn), (hr, hz, hn) = np.split(x, 3), np.split(h, 3)
        z = sigmoid(xz + hz)
        return [z * c + (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn)] * 2
    return [np.tanh(x + h) if mode == "RNN_TANH" else (x + h).clip(0)] * 2


def recurrence(mode, gates):
    """One layer in both directions, against one sequence at a time."""
    random = np.random.default_rng(gates)
    x, lengths = random.normal(size=(4, 3, 5)), np.array([4, 2, 0])
    states = list(random.normal(size=(1 + (mode == "LSTM"), 2, 3, 2)))
    weights = [random.normal(size=(2 * gates, n)) for n in (5, 2, 5, 2)]
    biases, out = list(random.normal(size=(4, 2 * gates))), np.zeros((4, 3, 2, 2))
    for way, row in itertools.product(range(2), range(3)):
        h, c = states[0][way, row], states[-1][way, row]
        for t in range(lengths[row])[:: 1 - 2 * way]:
            given = weights[2 * way] @ x[t, row] + biases[2 * way]
            h, c = cell(mode, given, weights[2 * way + 1] @ h + biases[2 * way + 1], c)
            out[t, row, way] = h
    slots = {"PreState": states, "WeightList": weights + biases, "SequenceLength": lengths}
    attrs = {"mode": mode, "hidden_size": 2, "is_bidirec": True}
    return Case("rnn", Input=x, **slots, **attrs, expect=out.reshape(4, 3, 4))


def best_paths(scores, transition, lengths, ends=False):
    def worth(row, path):
        edges = transition[-1, path[0]] + transition[-2, path[-1]] if ends else 0
        return row[range(len(path)), path].sum() + transition[path[:-1], path[1:]].sum() + edges

    best = [
        max((worth(row, path), path) for path in itertools.product(range(3), repeat=n))
        for row, n in zip(scores, lengths)
    ]
    paths = [[*path, *[0] * (max(lengths) - len(path))] for _, path in best]
    return {"Scores": np.array([value for value, _ in best]), "Path": np.array(paths)}


DECODING = {"Input": randn(3, 5, 3), "Transition": randn(3, 3), "Length": np.array([4, 1, 2])}
ARITHMETIC = [
    Case("matmul_v2", X=each(randn(2, 1, 3), randn(3)), Y=randn(3, 4), expect=np.matmul),
    Case(
        "matmul_v2",
        X=randn(3, 2),
        Y=randn(3),
        trans_x=True,
        trans_y=True,
        expect=lambda x, y: y @ x,
    ),
    Case(
        "matmul_v2",
        X=randn(2, 101, 101),
        Y=randn(101, 101),
        trans_y=True,
        expect=lambda x, y: x @ y.T,
    ),
    Case("matmul_v2", X=randn(2, 3), Y=randn(4, 5), raises="3 columns"),
    Case("einsum", Operands=[X, X], equation="ij,kj->ik", expect=X @ X.T),
    Case("silu", X=randn(2, 3), expect=lambda x: x * sigmoid(x)),
    *[
        Case(name, X=uniform(0.1, 1.4, 2, 3), expect=getattr(np, name))
        for name in ("tan", "sinh", "cosh", "expm1", "log2", "log10", "trunc")
    ],
    Case("celu", X=randn(9), alpha=2, expect=lambda x: np.where(x > 0, x, 2 * np.exp(x / 2) - 2)),
    Case("softplus_v2", X=np.array([0.0, 1]), beta=2, threshold=1, expect=[np.log(2) / 2, 1]),
    *[
        Case(f"{name}_v2", X=np.array([1, np.nan, np.inf]), expect=getattr(np, name))
        for name in ("isnan", "isinf", "isfinite")
    ],
    Case("bitwise_not", X=each(NUMBERS, NUMBERS > 0), expect=np.invert),
    *[
        Case(name, X=integers(9, 2, 3), Y=NUMBERS, expect=getattr(np, name))
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ],
    Case("floor_divide", X=NUMBERS, Y=np.array([2]), expect=[-4, 3, 3]),
    Case("remainder", X=NUMBERS, Y=np.array([4]), expect=[1, 3, 2]),
    Case("remainder", X=NUMBERS, Y=np.array([0]), raises="divided by zero"),
    Case("log_softmax", X=X + 900, axis=0, expect=X - np.log(np.exp(X).sum(0))),
    Case("logsumexp", X=X, axis=[-1], expect=np.log(np.exp(X).sum(1))),
    Case("logsumexp", X=X, reduce_all=True, keepdim=True, expect=[[np.log(np.exp(X).sum())]]),
]
SHAPING = [
    Case(
        "flatten_contiguous_range",
        X=randn(2, 3, 4),
        stop_axis=-1,
        expect=lambda x: x.reshape(2, 12),
    ),
    Case("flatten_contiguous_range", X=X, stop_axis=0, raises="lies after"),
    Case("squeeze_v2", X=X[None], axes=each([], [0, 1]), expect=X),
    Case("expand_v2", X=X[:1], shape=[1, 2, -1], expect=X[None, [0, 0]]),
    Case("expand_v2", X=X[:1], Shape=np.int32([2, 3]), expect=X[[0, 0]]),
    Case("expand_v2", X=X, shape=each([3], [4, 3]), raises="cannot be broadcast"),
    Case("expand_as_v2", X=X[0], Y=X, expect=X[[0, 0]]),
    Case("expand_as_v2", X=X[0], target_shape=[2, 3], expect=X[[0, 0]]),
    Case("tile", X=X, repeat_times=[2], expect=np.hstack([X, X])),
    Case("tile", X=X, RepeatTimes=np.int32([2, 1, 1]), expect=np.stack([X, X])),
    Case("repeat_interleave", X=X, Repeats=2, expect=X[[0, 0, 1, 1]]),
    Case(
        "repeat_interleave", X=X, RepeatsTensor=np.array([0, 2, 1]), dim=1, expect=X[:, [1, 1, 2]]
    ),
]
SLICE = {"Input": X, "axes": [1], "steps": [1]}
PICKING = [
    Case("gather_v2", X=X, Index=np.array([2, 0]), Axis=np.array([1]), expect=X[:, [2, 0]]),
    Case("gather_v2", X=X, Index=np.array([1]), drops_axis=True, expect=X[1]),
    Case("gather_v2", X=X, Index=np.array([2]), raises="out of bounds"),
    Case("take_along_axis", Input=X, Index=np.array([[2], [0]]), Axis=1, expect=[[2], [3]]),
    Case("masked_select", X=X, Mask=X[0] > 0, expect=[1, 2, 4, 5]),
    Case("top_k_v2", X=randn(4, 3), k=2, axis=0, largest=False, expect=lambda x: np.sort(x, 0)[:2]),
    Case("top_k_v2", X=X, k=2, expect={"Out": [[2, 1], [5, 4]], "Indices": [[2, 1]] * 2}),
    Case("set_value", **SLICE, starts=[1], ends=[9], values=[0.5], expect=np.where(X % 3, 0.5, X)),
    Case(
        "set_value",
        **SLICE,
        ValueTensor=np.array([8.0, 9]),
        starts=[-1],
        ends=[0],
        decrease_axes=[1],
        expect=[[0, 1, 8], [3, 4, 9]],
    ),
]
EDGES = {"align_corners": False, "align_mode": 0}
PADDED = {
    "constant": [0, 0, 0],
    "reflect": [1, 2, 1],
    "replicate": [0, 3, 3],
    "circular": [3, 0, 1],
}
IMAGES = [
    Case("nearest_interp_v2", X=ROW, scale=[1, 2], **EDGES, expect=ROW.repeat(2, 3)),
    # The factor spaces the pixels, though the size is rounded down to 2.
    Case("bilinear_interp_v2", X=ROW, scale=[1, 0.625], **EDGES, expect=[[[[0.3, 1.9]]]]),
    Case("bilinear_interp_v2", X=ROW, OutSize=np.int32([1, 2]), **EDGES, expect=[[[[0.5, 2.5]]]]),
    Case("bicubic_interp_v2", X=ROW, out_h=1, out_w=2, expect=[[[[0, 3]]]]),
    Case("linear_interp_v2", X=ROW[0], out_w=3, expect=[[[0, 1.5, 3]]]),
    Case("trilinear_interp_v2", X=CUBE, scale=[1, 1, 0.75], expect=[[[[[0, 1.5, 3]]]]]),
    Case(
        "conv2d_transpose_v2",
        Input=ROW,
        Filter=np.ones((1, 1, 1, 1)),
        strides=[1, 2],
        output_padding=[0, 1],
        expect=[[[[0, 0, 1, 0, 2, 0, 3, 0]]]],
    ),
    *[
        Case(
            "pad3d",
            X=CUBE,
            paddings=[1, 2, 0, 0, 0, 0],
            mode=mode,
            expect=[[[[[a, 0, 1, 2, 3, b, c]]]]],
        )
        for mode, (a, b, c) in PADDED.items()
    ],
    Case("pad3d", X=CUBE, paddings=[1, 2], raises="six sizes"),
]
SEQUENCES = [
    *map(recurrence, ["LSTM", "GRU", "RNN_TANH", "RNN_RELU"], [4, 3, 1, 1]),
    Case("viterbi_decode", **DECODING, include_bos_eos_tag=False, expect=best_paths),
    Case("viterbi_decode", **DECODING, expect=lambda *given: best_paths(*given, ends=True)),
    Case("viterbi_decode", **DECODING | {"Length": np.array([6, 1, 1])}, raises="from 0 to 5"),
]
CASES = ARITHMETIC + SHAPING + PICKING + IMAGES + SEQUENCES
test_op = table_test(CASES)
