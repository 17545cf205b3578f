"""Checks each collective operator, in both modes, on however many ranks there are."""

import numpy as np

from refluid import fluid
from refluid.backends.cpu import pool
from refluid.distributed import messages, ranks
from refluid.distributed.cores import allowed_cores
from refluid.fluid.layers import collective
from refluid.ops import apply
from refluid.ops.collective import exchange
from refluid.ops.gradients import ABSENT
from refluid.values import SparseRows, dense

messages.MAX_BYTES = 40  # so that most arrays go in parts
RANK, COUNT = ranks.rank(), ranks.count()
ALL = np.random.default_rng(0).integers(1, 5, (COUNT, 2 * COUNT, 3))
REDUCED = {"sum": ALL.sum(0), "prod": ALL.prod(0), "max": ALL.max(0), "min": ALL.min(0)}


def results(x):
    """Pairs of an output and what it should be."""
    for name, expected in REDUCED.items():
        yield collective._c_allreduce(x, reduce_type=name), expected
        yield collective._allreduce(x, reduce_type=name), expected
    yield collective._c_allgather(x, COUNT), np.concatenate(ALL)
    yield collective._c_reducescatter(x, COUNT), np.split(ALL.sum(0), COUNT)[RANK]
    for layer in (collective._c_broadcast, collective._broadcast):
        yield layer(fluid.layers.assign(x), COUNT - 1), ALL[-1]
    for name in ("c_sync_calc_stream", "c_sync_comm_stream"):
        yield apply(name, X=x), ALL[RANK]
    for name in ("c_comm_init", "c_comm_init_all", "c_gen_nccl_id"):
        apply(name, nranks=COUNT)


for dtype in ("float16", "float32", "float64", "int32", "int64"):
    own = ALL[RANK].astype(dtype)
    with fluid.program_guard(fluid.Program()):
        outputs, expected = zip(*results(fluid.data("x", [None, 3], dtype)))
        found = fluid.Executor().run(feed={"x": own}, fetch_list=outputs)
    with fluid.dygraph.guard():
        found += [output.numpy() for output, _ in results(fluid.dygraph.to_variable(own))]
    for got, wanted in zip(found, expected * 2, strict=True):
        np.testing.assert_array_equal(got, wanted.astype(dtype), strict=True)

# The gradient is that of the sum of the ranks' losses. Those are linear, so differences are exact.
with fluid.dygraph.guard():
    for layer in (
        collective._c_allreduce,
        lambda x: collective._c_allgather(x, COUNT),
        lambda x: collective._c_reducescatter(x, COUNT),
    ):

        def loss(x, layer=layer):
            out = layer(x)
            weights = np.random.default_rng(RANK).random(out.shape)
            return fluid.layers.reduce_sum(out * fluid.dygraph.to_variable(weights))

        x, step = fluid.dygraph.to_variable(ALL[RANK] * 1.0), ALL[RANK - 1] * 0.5
        x.stop_gradient = False
        change = loss(x + fluid.dygraph.to_variable(step)).numpy() - loss(x).numpy()
        loss(x).backward()
        change, predicted = exchange.all_reduce(np.append(change, (x.gradient() * step).sum()))
        np.testing.assert_allclose(change, predicted)

# Several buckets and dtypes, and gradients whose kind differs from rank to rank.
exchange.BUCKET_BYTES = 200
whole = ALL[RANK].astype(np.float32)
rows = SparseRows(np.array([RANK, 0, RANK]), np.ones((3, 3), np.float32), 2 * COUNT).tensor()
tables = [
    SparseRows(np.array([r, 0, r]), np.ones((3, 3)), 2 * COUNT).to_dense() for r in range(COUNT)
]
cases = [
    *[(dense(whole.astype(dtype)), ALL.sum(0)) for dtype in "ffdfef"],
    (rows, sum(tables)),
    (ABSENT if RANK else rows, tables[0]),
    (ABSENT if RANK else dense(whole), ALL[0]),
    (rows if RANK else dense(whole), ALL[0] + sum(tables[1:])),
]
*totals, unused = exchange.sum_gradients([*(own for own, _ in cases), ABSENT], 0.5)
assert unused is ABSENT
assert [isinstance(total.data, SparseRows) for total in totals[-4:]] == [True, True, False, False]
for (total, *_), (_, expected) in zip(totals, cases):
    total = total.to_dense() if isinstance(total, SparseRows) else total
    np.testing.assert_array_equal(total, expected / 2)

assert pool.threads() == max(len(allowed_cores()) // COUNT, 1)
print("checked")
