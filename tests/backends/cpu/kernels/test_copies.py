"""Copies and sums, cut among three threads however small they are."""

import pytest
from op_table import Case, each, integers, kernels_match_reference, randn

from refluid.backends.cpu import pool

X, Y, Z = randn(7, 3, 50), randn(7, 3, 50) * 2, randn(7, 2, 50)
TABLE = [
    Case("sum", X=each([X, Y], [X, Y, X])),
    Case("elementwise_add", X=X, Y=Y),
    Case("transpose2", X=each(X, integers(9, 7, 3, 50)), axis=each([0, 2, 1], [2, 0, 1])),
    Case("concat", X=[X, Z, Y], axis=each(1, -2)),
]


@pytest.mark.parametrize("case", [c for row in TABLE for c in row.expanded()], ids=lambda c: c.op)
def test_threads_give_what_the_reference_does(case, monkeypatch):
    counts, run, share = [], pool.run, pool.share
    monkeypatch.setattr(pool, "_configured", lambda: 3)
    monkeypatch.setattr(pool, "GRAIN", 1)
    monkeypatch.setattr(pool, "PART_GRAIN", 1)
    monkeypatch.setattr(
        pool, "run", lambda tasks, *rest: counts.append(len(tasks)) or run(tasks, *rest)
    )
    monkeypatch.setattr(
        pool, "share", lambda *given, count: counts.append(count) or share(*given, count=count)
    )
    kernels_match_reference(case, forcing=[True])
    assert set(counts) == {3}
