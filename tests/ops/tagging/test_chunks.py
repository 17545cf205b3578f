import numpy as np
from op_table import Case, ragged, table_test


def tags(*sequences):
    return ragged([len(s) for s in sequences], rows=np.array([[t] for s in sequences for t in s]))


def counted(found, true, correct):
    return {
        "Precision": [correct / max(found, 1)],
        "Recall": [correct / max(true, 1)],
        "F1-Score": [2 * correct / max(found + true, 1)],
        "NumInferChunks": [found],
        "NumLabelChunks": [true],
        "NumCorrectChunks": [correct],
    }


def row(scheme, inference, label, **more):
    given = {"Inference": inference, "Label": label, "chunk_scheme": scheme}
    return Case("chunk_eval", **given, num_chunk_types=2, **more)


IOB = tags([0, 1, 4, 2, 2], [], [3, 1]), tags([0, 1, 4, 2, 3], [], [2, 1])

CASES = [
    row("IOB", *IOB, expect=counted(5, 4, 3)),
    row("IOB", *IOB, excluded_chunk_types=[1], expect=counted(2, 2, 2)),
    row("IOE", tags([0, 1, 0, 0, 4]), tags([0, 1, 1, 1, 2]), expect=counted(2, 4, 1)),
    row("IOBES", tags([0, 1, 2, 3, 7, 8]), tags([0, 1, 2, 1, 4, 6]), expect=counted(3, 3, 2)),
    row("plain", tags([0, 0, 1], [1, 2]), tags([0, 0, 0], [1, 2]), expect=counted(3, 2, 1)),
    row("plain", tags([2, 2]), tags([2, 2]), expect=counted(0, 0, 0)),
    row(
        "IOB",
        np.array([[0, 1, 9], [2, -1, -1]]),
        np.array([[0, 1, 1], [0, 0, 0]]),
        SeqLength=np.array([2, 1]),
        expect=counted(2, 2, 1),
    ),
    row("IOB", tags([5]), tags([0]), raises="from 0 to 4, but one is 5"),
    row("IOB", tags([0], [0, 1]), tags([0, 1], [0]), raises="same LoD"),
    row("BIO", tags([0]), tags([0]), raises="chunk_scheme must be one of"),
]
test_op = table_test(CASES)
