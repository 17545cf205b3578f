import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import run_job

from refluid import fluid
from refluid.fluid.layers import collective
from refluid.ops import apply

ALSO_COVERS = [
    *[f"c_allreduce_{name}" for name in ("sum", "prod", "max", "min", "gradients")],
    *["allreduce", "broadcast", "c_allgather", "c_broadcast", "c_reducescatter"],
    *["c_comm_init", "c_comm_init_all", "c_gen_nccl_id"],
    *["c_sync_calc_stream", "c_sync_comm_stream"],
    # In tests/fluid/incubate/test_parameter_servers.py, since they need a transpiled program.
    *["c_start_worker", "c_mean_gradients", "c_lookup_gradient", "c_clip_by_norm"],
    *[f"{kind}_random_shard" for kind in ("uniform", "gaussian", "truncated_gaussian")],
    "c_refuse_to_serve",
]


@pytest.mark.parametrize("count", [None, 3])
def test_every_collective_operator_under_plain_python(count):
    script = Path(__file__).with_name("exchange_on_ranks.py")
    done = run_job(count, script, runner=[sys.executable])
    assert (done.returncode, done.stdout.count("checked")) == (0, count or 1), done.stderr


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: collective._c_broadcast(x, root=1), "root is 1, but the job has 1"),
        (lambda x: collective._c_allgather(x, 2), "built for 2 ranks, but the job has 1"),
        (lambda x: collective._c_reducescatter(x, 2), "2 ranks cannot share the 3 rows"),
        (lambda x: collective._c_allreduce(x, reduce_type="mean"), "reduce_type is 'mean'"),
        (lambda x: apply("allreduce", X=x, reduce_type=4), "reduce_type is 4"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    errors = fluid.core.EnforceNotMet, TypeError, ValueError
    with fluid.dygraph.guard(), pytest.raises(errors, match=message):
        call(fluid.dygraph.to_variable(np.ones(3)))
