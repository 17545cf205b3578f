import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid.ir import EnforceNotMet
from refluid.values import Level, LoDTensor, Scope, SparseRows, TensorArray, checked_lod
from refluid.values.lod import concatenate_lods, select_items

LENGTHS = st.lists(st.integers(0, 4), max_size=6)


@given(LENGTHS)
def test_a_level_describes_its_sequences(lengths):
    level = Level.from_lengths(lengths)
    items = [(i, position) for i, length in enumerate(lengths) for position in range(length)]
    assert list(zip(level.owners, level.positions)) == items
    assert (level.count, level.total) == (len(lengths), len(items))
    assert level.by_length.tolist() == sorted(range(len(lengths)), key=lambda i: -lengths[i])


@given(st.lists(LENGTHS, min_size=1, max_size=4), st.data())
def test_selecting_from_nested_sequences(documents, data):
    lod = concatenate_lods(
        (Level.from_lengths([len(lengths)]), Level.from_lengths(lengths)) for lengths in documents
    )
    chosen = data.draw(st.lists(st.integers(0, len(documents) - 1), max_size=5))
    rows, (outer, inner) = select_items(lod, np.array(chosen, int))
    starts = np.cumsum([0, *map(sum, documents)])
    assert rows.tolist() == [row for i in chosen for row in range(starts[i], starts[i + 1])]
    assert outer.lengths.tolist() == [len(documents[i]) for i in chosen]
    assert inner.lengths.tolist() == [length for i in chosen for length in documents[i]]


@pytest.mark.parametrize(
    ("lod", "cause"),
    [
        ([[0, 2, 6]], "covers 6 rows, but there are 5"),
        ([[0, 3, 2, 5]], "never fall"),
        ([[1, 5]], "start at 0"),
        ([[0, 3], [0, 2, 5]], "covers 3 sequences in the next level, but there are 2"),
        ([0, 2, 5], "list of lists"),
        ([[0, 2.5, 5]], "of integers"),
    ],
)
def test_a_bad_lod_is_refused_with_its_cause(lod, cause):
    with pytest.raises(EnforceNotMet, match=cause):
        checked_lod(lod, 5)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 5), st.none() | st.integers(1, 9))))
def test_every_state_of_an_array_keeps_its_entries(writes):
    states = [(TensorArray(), {})]
    for state, index, value in writes:
        array, model = states[state % len(states)]
        states.append((array.put(index, value), model | {index: value}))
    for array, model in states:
        assert array.tolist() == [model.get(i) for i in range(max(model, default=-1) + 1)]


@given(st.lists(st.integers(0, 4), max_size=8))
def test_repeated_sparse_rows_add_up(rows):
    values = np.arange(len(rows) * 2.0).reshape(-1, 2)
    table = np.zeros((5, 2))
    np.add.at(table, rows, values)
    np.testing.assert_array_equal(SparseRows(np.array(rows, int), values, 5).to_dense(), table)


def test_a_tensor_shares_memory_with_no_one_and_pickles():
    source, tensor = np.arange(6.0).reshape(2, 3).T.astype(">f8"), LoDTensor()
    tensor.set(source)
    tensor.set_recursive_sequence_lengths([[1, 2]])
    np.asarray(tensor)[:] = source[:] = 0
    copy = pickle.loads(pickle.dumps(tensor))
    assert (np.array(copy).tolist(), copy.lod()) == ([[0, 3], [1, 4], [2, 5]], [[0, 1, 3]])


def test_a_child_scope_sees_its_parent_and_hides_it():
    parent = Scope()
    outer, child = parent.var("a"), parent.new_scope()
    assert child.find_var("a") is outer
    assert child.var("a") is not outer
    assert parent.find_var("b") is None
