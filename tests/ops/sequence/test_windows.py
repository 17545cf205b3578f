"""Operators with windows over sequences, images and trees, against plain loops."""

import numpy as np
from op_table import Case, each, ragged, randn, table_test

LENGTHS = [2, 0, 4, 1]
X = ragged(LENGTHS)
HEIGHTS, WIDTHS = [2, 0, 3, 1], [3, 2, 4, 0]
SHAPES = {"ROW": ragged(HEIGHTS), "COLUMN": ragged(WIDTHS)}


def split(rows, lengths=LENGTHS):
    return np.split(rows, np.cumsum(lengths)[:-1])


def convolved(start, length):
    def expect(x, weight, padding=None):
        above = max(-start, 0)
        padding = np.zeros((9, 3)) if padding is None else padding
        wide = [np.concatenate([padding[:above], part, padding[above:]]) for part in split(x)]
        windows = [w[t + start + above :][:length] for w, n in zip(wide, LENGTHS) for t in range(n)]
        return np.reshape(windows, (len(x), -1)) @ weight

    return expect


def looked_ahead(parts, weight):
    return [(p[t : t + 3] * weight[: len(p) - t]).sum(0) for p in parts for t in range(len(p))]


def encoded(x):
    angles = np.array([0, 1, 0, 1, 2, 3, 0])[:, None] / [1, 100, 10000]
    return 0.5 * x + 2 * np.hstack([np.sin(angles), np.cos(angles)])


def windows_of(image, kernel, strides, rows, columns):
    (height, width), (down, across) = kernel, strides
    corners = [(y * down, x * across) for y in range(rows) for x in range(columns)]
    return [image[:, y : y + height, x : x + width].ravel() for y, x in corners]


def images(channels):
    lengths = [channels * h * w for h, w in zip(HEIGHTS, WIDTHS)]
    return ragged(lengths, width=1)


def unflattened(x):
    parts = split(x, images(2).lengths[0])
    return [part.reshape(2, h, w) for part, h, w in zip(parts, HEIGHTS, WIDTHS)]


def matched(x, y, w):
    pairs = zip(split(x, HEIGHTS), split(y, WIDTHS))
    return np.concatenate([np.einsum("ia,atb,jb->tij", a, w, b).reshape(-1, 1) for a, b in pairs])


def convolved_images(x, row, column, w):
    out = []
    for image in unflattened(x):
        wide = np.pad(image, [(0, 0), (1, 1), (1, 1)])
        found = windows_of(wide, (3, 2), (2, 1), -(-image.shape[1] // 2), image.shape[2])
        out += [[kernel @ window] for kernel in w for window in found]
    return out


def top_means(x, row, column):
    lines = [line for image in unflattened(x) for line in image.swapaxes(0, 1)]
    return [[np.sort(c)[::-1][:k].sum() / k for c in line for k in (1, 4)] for line in lines]


def tree_convolved(nodes, edges, w):
    """1 has the children 2, 3 and 4; 3 has the child 5; 6 is not in the tree."""

    def term(node, depth, side):
        left = depth / 3 * side
        return np.einsum(
            "f,k,fkab", nodes[0, node - 1], [left, depth / 3 * (1 - left), 1 - depth / 3], w
        )

    out = np.array([term(node, 0, 0) * (node < 6) for node in range(1, 7)])
    out[0] += term(2, 1, 0) + term(3, 1, 0.5) + term(4, 1, 1) + term(5, 2, 0.5)
    out[2] += term(5, 1, 0.5)
    return out[None]


TREE = {
    "NodesVector": randn(1, 6, 2),
    "EdgeSet": np.array([[[1, 2], [1, 3], [3, 5], [1, 4], [0, 0]]]),
}
TREE["Filter"] = randn(2, 3, 4, 2)
CONV = {"X": X, "Filter": randn(9, 2), "contextLength": 3}

CASES = [
    *(Case("sequence_conv", **CONV, contextStart=s, expect=convolved(s, 3)) for s in (-4, -1, 2)),
    *(
        Case(
            "sequence_conv",
            **CONV,
            PaddingData=randn(rows, 3),
            paddingTrainable=True,
            contextStart=start,
            expect=convolved(start, 3),
        )
        for start, rows in ((-3, 3), (-1, 2), (1, 3))
    ),
    Case("sequence_conv", X=ragged([0]), Filter=randn(3, 2), contextLength=1, lod=[[0]]),
    Case("sequence_conv", **CONV, contextStride=2, raises="must be 1"),
    Case("sequence_conv", **CONV, paddingTrainable=True, raises="PaddingData must have"),
    Case("sequence_conv", X=X, Filter=randn(9, 2), contextLength=2, raises="9 rows, but needs 6"),
    Case(
        "sequence_conv_layer",
        **CONV,
        Bias=randn(2),
        expect=lambda x, w, b: convolved(0, 3)(x, w) + b,
    ),
    Case("row_conv", X=X, Filter=randn(3, 3), expect=lambda x, w: looked_ahead(split(x), w)),
    Case(
        "row_conv",
        X=randn(2, 4, 3),
        Filter=randn(3, 3),
        expect=lambda x, w: np.reshape(looked_ahead(x, w), x.shape),
    ),
    Case("row_conv", X=X, Filter=randn(3, 2), raises="as wide as X"),
    Case("add_position_encoding", X=ragged(LENGTHS, width=6), alpha=0.5, beta=2, expect=encoded),
    Case("add_position_encoding", X=np.zeros((1, 2, 2)), expect=[[[0, 1], [1e-4, 1]]]),
    Case("add_position_encoding", X=X, raises="must be even"),
    Case(
        "im2sequence",
        X=randn(2, 2, 3, 4),
        kernels=[2, 3],
        strides=[2, 1],
        paddings=[1, 0, 0, 1],
        expect=lambda x: [
            window
            for image in np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 1)])
            for window in windows_of(image, (2, 3), (2, 1), 2, 3)
        ],
        lod=[[6, 6]],
    ),
    Case(
        "im2sequence",
        X=randn(2, 1, 3, 4),
        Y=np.array([[6, 8], [3, 5]]),
        kernels=[2, 2],
        out_stride=[2, 2],
        expect=lambda x, y: (
            windows_of(x[0], (2, 2), (1, 1), 2, 3) + windows_of(x[1], (2, 2), (1, 1), 1, 2)
        ),
        lod=[[6, 2]],
    ),
    Case("im2sequence", X=randn(0, 1, 2, 2), kernels=[2, 2], expect=np.zeros((0, 4))),
    Case("im2sequence", X=randn(1, 1, 2, 2), kernels=[3, 1], raises="larger than"),
    Case(
        "match_matrix_tensor",
        X=ragged(HEIGHTS),
        Y=ragged(WIDTHS, width=4),
        W=randn(3, 2, 4),
        dim_t=2,
        expect=matched,
        lod=[[12, 0, 24, 0]],
    ),
    Case("match_matrix_tensor", X=X, Y=ragged([1]), W=randn(3, 1, 3), raises="4 sequences but Y"),
    Case(
        "var_conv_2d",
        X=images(2),
        **SHAPES,
        W=randn(3, 12),
        InputChannel=2,
        OutputChannel=3,
        KernelH=3,
        KernelW=2,
        StrideH=2,
        expect=convolved_images,
        lod=[[9, 0, 24, 0]],
    ),
    Case("var_conv_2d", X=images(2), **SHAPES, W=randn(1, 1), raises="for each image"),
    Case(
        "sequence_topk_avg_pooling",
        X=images(2),
        **SHAPES,
        topks=[1, 4],
        channel_num=2,
        expect=top_means,
        lod=[HEIGHTS],
    ),
    Case("tree_conv", **TREE, max_depth=3, expect=tree_convolved),
    Case(
        "tree_conv",
        **TREE | {"EdgeSet": each(np.array([[[1, 7]]]), np.array([[[1, -2]]]))},
        raises="0 to 6",
    ),
    Case("tree_conv", **TREE | {"EdgeSet": np.array([[[1, 2], [3, 2]]])}, raises="two parents"),
]
test_op = table_test(CASES)
