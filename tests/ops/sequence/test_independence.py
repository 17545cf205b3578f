"""A batch gives what its sequences give one at a time, empty ones included; so do its gradients.

Each row of OPERATORS makes the arguments for one sequence of `n` steps, with a partner of `m`.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from refluid import fluid
from refluid.ops import REGISTRY, apply_all

rng = np.random.default_rng(0)


@dataclass
class Own:
    """One sequence's share of an input: its steps, or else its rows of a plain tensor."""

    rows: np.ndarray
    is_sequence: bool = True


def steps(n, width=3):
    return Own(rng.standard_normal((n, width)))


def ids(n, low=0):
    return Own(rng.integers(low, 3, (n, 1)))


def row(*shape):
    return Own(rng.standard_normal((1, *shape)), False)


def number(value):
    return Own(np.array([[value]]), False)


def shared(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def image(n, m):
    return {"X": steps(2 * n * m, 1), "ROW": steps(n), "COLUMN": steps(m)}


def lstm(n, fed, **more):
    states = {"H0": row(fed), "C0": row(2)}
    return {"Input": steps(n, 8), **states, "Weight": shared(fed, 8), "Bias": shared(1, 14), **more}


def gru(n, **more):
    return {
        "Input": steps(n, 6),
        "H0": row(2),
        "Weight": shared(2, 6),
        "Bias": shared(1, 6),
        **more,
    }


def crf(n):
    return {"Emission": steps(n), "Transition": shared(5, 3)}


OPERATORS = {
    "add_position_encoding": lambda n, m: {"X": steps(n, 4)},
    "beam_search": lambda n, m: {
        "pre_ids": ids(n),
        "pre_scores": steps(n, 1),
        "scores": steps(n),
        "level": 0,
        "beam_size": 2,
        "end_id": 0,
    },
    "crf_decoding": lambda n, m: crf(n),
    "ctc_align": lambda n, m: {"Input": ids(n)},
    "edit_distance": lambda n, m: {"Hyps": ids(n), "Refs": ids(m)},
    "fused_embedding_seq_pool": lambda n, m: {"W": shared(3, 2), "Ids": ids(n)},
    "gru": lambda n, m: gru(n),
    "gru reversed": lambda n, m: gru(n, is_reverse=True),
    "im2sequence": lambda n, m: {"X": row(2, 3, 3), "kernels": [2, 2]},
    "linear_chain_crf": lambda n, m: crf(n) | {"Label": ids(n)},
    "lstm": lambda n, m: lstm(n, 2),
    "lstm reversed": lambda n, m: lstm(n, 2, is_reverse=True),
    "lstmp": lambda n, m: lstm(n, 3, ProjWeight=shared(2, 3)),
    "match_matrix_tensor": lambda n, m: {"X": steps(n), "Y": steps(m), "W": shared(3, 1, 3)},
    "row_conv": lambda n, m: {"X": steps(n), "Filter": shared(3, 3)},
    "sequence_concat": lambda n, m: {"X": [steps(n), steps(m)]},
    "sequence_conv": lambda n, m: {
        "X": steps(n),
        "Filter": shared(9, 2),
        "PaddingData": shared(2, 3),
        "paddingTrainable": True,
        "contextLength": 3,
        "contextStart": -1,
    },
    "sequence_conv_layer": lambda n, m: {
        "X": steps(n),
        "Filter": shared(6, 2),
        "Bias": shared(2),
        "contextLength": 2,
    },
    "sequence_enumerate": lambda n, m: {"X": ids(n), "win_size": 3},
    "sequence_erase": lambda n, m: {"X": ids(n), "tokens": [1]},
    "sequence_expand": lambda n, m: {"X": steps(n), "Y": steps(m)},
    "sequence_expand rows": lambda n, m: {"X": row(3), "Y": steps(m)},
    "sequence_expand_as": lambda n, m: {"X": row(3), "Y": steps(n)},
    "sequence_mask": lambda n, m: {"X": number(n), "maxlen": 4, "out_dtype": "int64"},
    "sequence_pad": lambda n, m: {"X": steps(n), "PadValue": shared(1), "padded_length": 4},
    **{
        f"sequence_pool {kind}": lambda n, m, kind=kind: {"X": steps(n), "pooltype": kind}
        for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST")
    },
    "sequence_reshape": lambda n, m: {"X": steps(n, 4), "new_dim": 2},
    "sequence_reverse": lambda n, m: {"X": steps(n)},
    "sequence_scatter": lambda n, m: {"X": row(3), "Ids": ids(n), "Updates": steps(n, 1)},
    "sequence_slice": lambda n, m: {
        "X": steps(n + m),
        "Offset": number(m),
        "Length": number(n // 2),
    },
    "sequence_softmax": lambda n, m: {"X": steps(n, 1)},
    "sequence_topk_avg_pooling": lambda n, m: image(n, m) | {"topks": [1, 3], "channel_num": 2},
    "sequence_unpad": lambda n, m: {"X": row(4, 2), "Length": number(n)},
    "tree_conv": lambda n, m: {
        "NodesVector": row(5, 2),
        "EdgeSet": Own(
            np.array([[[1 + i // 2, i + 2] if i < n else [0, 0] for i in range(4)]]), False
        ),
        "Filter": shared(2, 3, 2, 1),
    },
    "var_conv_2d": lambda n, m: image(n, m) | {"W": shared(1, 6), "InputChannel": 2, "KernelW": 3},
    "warpctc": lambda n, m: {"Logits": steps(n), "Label": ids(m // 2, low=1)},
}
ABOUT_THE_BATCH = {"SequenceNum", "parent_idx"}


def joined(parts):
    """One argument for a batch, from the same argument for each of its sequences."""
    first = parts[0]
    if isinstance(first, list) and isinstance(first[0], Own):
        return [joined(each) for each in zip(*parts)]
    if not isinstance(first, Own | np.ndarray):
        return first
    value = np.concatenate([part.rows for part in parts]) if isinstance(first, Own) else first
    if getattr(first, "is_sequence", False):
        value = fluid.create_lod_tensor(value, [[len(p.rows) for p in parts]], fluid.CPUPlace())
    variable = fluid.dygraph.to_variable(value)
    variable.stop_gradient = False
    return variable


def evaluate(op_type, members):
    """Every output and its lengths, and every gradient, by name."""
    arguments = {key: joined([member[key] for member in members]) for key in members[0]}
    kind, found, costs = REGISTRY[op_type], {}, []
    for slot, out in apply_all(op_type, **arguments).items():
        if out is not None and not kind.outputs[slot].scratch and slot not in ABOUT_THE_BATCH:
            data, (_, _, lod, _), _ = out.tensor
            found[slot] = data[: lod[-1].total] if lod else data
            found |= {f"{slot} level {i}": level.lengths for i, level in enumerate(lod)}
            costs += [] if out.stop_gradient else [fluid.layers.reduce_sum(fluid.layers.sin(out))]
    if costs:
        fluid.layers.sums(costs).backward()
    for key, given_ in arguments.items() if costs else ():
        for i, variable in enumerate(given_ if isinstance(given_, list) else [given_]):
            if key in kind.inputs and variable.gradient() is not None:
                is_shared = isinstance(members[0][key], np.ndarray)
                found[f"{'shared' if is_shared else 'own'} gradient {key} {i}"] = (
                    variable.gradient()
                )
    return found


@pytest.mark.parametrize("name", OPERATORS)
@settings(max_examples=10)
@example([(0, 0), (0, 2), (3, 0), (4, 4), (0, 0)])
@example([(0, 0), (0, 0)])
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=5))
def test_a_batch_gives_what_its_sequences_give_alone(name, lengths):
    members = [OPERATORS[name](n, m) for n, m in lengths]
    with fluid.dygraph.guard():
        together = evaluate(name.split()[0], members)
        alone = [evaluate(name.split()[0], [member]) for member in members]
    for key, got in together.items():
        parts = [each[key] for each in alone]
        want = sum(parts) if key.startswith("shared") else np.concatenate(parts)
        assert got.shape == want.shape, key
        np.testing.assert_allclose(got, want, atol=1e-9, err_msg=key)


def test_no_sequence_operator_is_left_out():
    prefixed = {name for name in REGISTRY if name.startswith("sequence_")}
    forward = {name for name in prefixed if not REGISTRY[name].backward_for}
    assert forward <= {name.split()[0] for name in OPERATORS}
