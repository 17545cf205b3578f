"""The integers that `program.py` writes and `driver.py` reads.

- `offsets` has a row for each *level* and a column for each step. A level says how many rows
  something has at each step, and how many all earlier steps had.
- `words` holds each stage's own table, which starts with its operands' addresses. That of a loop
  goes on as its code expects. That of a call has, for each of `out`, `a` and `b`, its level of
  rows, its width, and its stride in bytes.
- A row of `stages` is a kind and where its table starts. For a loop, there follow the address of
  its function and, for each dimension, a factor and a level whose product is the size.
- A row of `moving` is an address that changes with the step: where in `words` it goes, its value
  at step 0, and the level and the bytes in a row by which it moves on.
"""

LOOP, PRODUCT, SEGMENT_SUM, SEGMENT_SPREAD, SEGMENT_SOFTMAX = range(5)
CALLS = {
    "product": PRODUCT,
    "segment_sum": SEGMENT_SUM,
    "segment_spread": SEGMENT_SPREAD,
    "segment_softmax": SEGMENT_SOFTMAX,
}
