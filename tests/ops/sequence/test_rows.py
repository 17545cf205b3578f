"""Operators that regroup, move or pool rows, against loops over one sequence at a time."""

import numpy as np
from op_table import Case, each, integers, ragged, randn, table_test

LENGTHS = [2, 0, 3, 1]
IDS = np.array([[4], [1], [3], [3], [2], [1]])


def split(rows, lengths=LENGTHS):
    return np.split(rows, np.cumsum(lengths)[:-1])


def by_sequence(function):
    return lambda x: np.concatenate([function(part) for part in split(x)])


def pooled(function):
    return lambda x: np.array([function(p) if len(p) else np.full(3, 0.5) for p in split(x)])


def padded(length):
    def expect(x, value):
        rows = [[*part, *[np.broadcast_to(value, 3)] * (length - len(part))] for part in split(x)]
        return {"Out": np.array(rows), "Length": LENGTHS}

    return expect


def scattered(x, ids, updates):
    x = x.copy()
    for row, column, update in zip([0, 0, 2, 2, 2, 3], ids.ravel(), updates.ravel()):
        x[row, column] += update
    return x


POOLS = {
    "SUM": lambda part: part.sum(0),
    "AVERAGE": lambda part: part.mean(0),
    "SQRT": lambda part: part.sum(0) / len(part) ** 0.5,
    "MAX": lambda part: part.max(0),
    "FIRST": lambda part: part[0],
    "LAST": lambda part: part[-1],
}
X, NESTED, ONE = ragged(LENGTHS), ragged([1, 3], LENGTHS), np.ones(1)
WORDS = ragged(LENGTHS, rows=IDS)

CASES = [
    Case("lod_reset", X=X, Y=NESTED, expect=X.rows, lod=NESTED.lengths),
    Case("lod_reset", X=X, Y=np.array([0, 6, 6], "int32"), expect=X.rows, lod=[[6, 0]]),
    Case("lod_reset", X=NESTED, target_lod=[0, 1, 6], lod=[[1, 5]]),
    Case("lod_reset", X=X, target_lod=range(7), append=True, lod=[LENGTHS, [1] * 6]),
    Case("lod_reset", X=X, target_lod=[4, 2], raises="must start at 0"),
    Case("lod_reset", X=X, target_lod=[0, 7], raises="covers 7 rows, but there are 6"),
    Case("lod_reset", X=X, Y=ragged([5]), raises="covers 5 rows"),
    Case("lod_reset", X=X, Y=randn(6, 1), raises="integer offsets"),
    Case("sequence_reshape", X=NESTED, new_dim=1, expect=lambda x: x.reshape(-1, 1)),
    Case("sequence_reshape", X=ragged([2, 0, 4]), new_dim=6, lod=[[1, 0, 2]]),
    Case("sequence_reshape", X=X, new_dim=2, raises="multiple of 2"),
    Case("sequence_pad", X=X, PadValue=each(ONE, randn(3)), expect=padded(3)),
    Case("sequence_pad", X=NESTED, PadValue=ONE, padded_length=4, expect=padded(4)),
    Case("sequence_pad", X=X, PadValue=ONE, padded_length=2, raises="3 does not fit in 2"),
    Case("sequence_pad", X=X, PadValue=randn(2), raises="PadValue must be"),
    Case(
        "sequence_unpad",
        X=each(randn(4, 3), randn(4, 3, 1)),
        Length=np.array(LENGTHS),
        expect=lambda x, n: np.concatenate([r[:k] for r, k in zip(x, n)]).reshape(6, 1),
        lod=[LENGTHS],
    ),
    Case("sequence_unpad", X=randn(1, 3), Length=each(np.array([4]), -IDS[0]), raises="0 to 3"),
    Case("sequence_mask", X=np.array([2, 0]), out_dtype="int32", expect=[[1, 1], [0, 0]]),
    Case("sequence_mask", X=np.array([[2]]), maxlen=3, out_dtype="float32", expect=[[[1, 1, 0]]]),
    Case("sequence_mask", X=IDS[0], MaxLenTensor=IDS[1], out_dtype="int64", expect=[[1]]),
    *(
        Case("sequence_pool", X=x, pooltype=kind, pad_value=0.5, expect=pooled(pool), lod=lod)
        for kind, pool in POOLS.items()
        for x, lod in ((X, []), (NESTED, [[1, 3]]))
    ),
    Case("sequence_pool", X=ragged([0, 0]), pooltype=each(*POOLS), expect=np.zeros((2, 3))),
    Case("sequence_pool", X=X, pooltype="MEAN", raises="not one of"),
    Case("sequence_pool", X=randn(3, 2), raises="has no LoD"),
    Case(
        "sequence_softmax",
        X=each(ragged(LENGTHS, width=1), ragged([4], LENGTHS, rows=randn(6))),
        expect=by_sequence(lambda part: np.exp(part) / np.exp(part).sum()),
    ),
    Case("sequence_softmax", X=ragged([2], rows=[[1e4], [1e4]]), expect=[[0.5], [0.5]]),
    Case("sequence_softmax", X=X, raises="one number in each row"),
    Case(
        "fused_embedding_seq_pool",
        W=randn(5, 2),
        Ids=WORDS,
        padding_idx=1,
        is_sparse=each(False, True),
        expect=lambda w, ids: [w[4], [0, 0], 2 * w[3] + w[2], [0, 0]],
    ),
    Case("fused_embedding_seq_pool", W=randn(4, 2), Ids=WORDS, raises="0 to 3"),
    Case("sequence_expand_as", X=randn(4, 2), Y=X, expect=lambda x, y: x[[0, 0, 2, 2, 2, 3]]),
    Case("sequence_expand_as", X=randn(3, 2), Y=X, raises="3 rows but Y has 4 sequences"),
    Case("sequence_reverse", X=each(X, NESTED), expect=by_sequence(lambda part: part[::-1])),
    Case(
        "sequence_concat",
        X=[X, ragged([1, 0, 0, 2])],
        expect=lambda a, b: np.concatenate([a[:2], b[:1], a[2:], b[1:]]),
        lod=[[3, 0, 3, 3]],
    ),
    Case(
        "sequence_concat",
        X=[NESTED, ragged([2, 0], [1, 1])],
        expect=lambda a, b: np.concatenate([a[:2], b, a[2:]]),
        lod=[[3, 3], [2, 1, 1, 0, 3, 1]],
    ),
    Case("sequence_concat", X=[X, ragged([6])], raises="as many sequences"),
    Case(
        "sequence_slice",
        X=NESTED,
        Offset=np.array([[1], [0], [1], [1]]),
        Length=np.array([[1], [0], [2], [0]]),
        expect=lambda x, *_: x[[1, 3, 4]],
        lod=[[1, 3], [1, 0, 2, 0]],
    ),
    Case(
        "sequence_slice",
        X=ragged([2]),
        Offset=each(IDS[1], -IDS[1]),
        Length=IDS[4],
        raises="sequence 0 has 2 rows",
    ),
    Case(
        "sequence_scatter",
        X=randn(4, 5),
        Ids=WORDS,
        Updates=ragged(LENGTHS, width=1),
        expect=scattered,
    ),
    Case("sequence_scatter", X=randn(4, 4), Ids=WORDS, Updates=randn(6, 1), raises="0 to 3"),
    Case("sequence_erase", X=WORDS, tokens=[1, 2], expect=[[4], [3], [3]], lod=[[1, 0, 2, 0]]),
    Case("sequence_erase", X=ragged([2], rows=integers(3, 2, 2)), tokens=[1], raises="one id"),
    Case(
        "sequence_enumerate",
        X=WORDS,
        win_size=2,
        pad_value=9,
        expect=[[4, 1], [1, 9], [3, 3], [3, 2], [2, 9], [1, 9]],
    ),
]
test_op = table_test(CASES)
