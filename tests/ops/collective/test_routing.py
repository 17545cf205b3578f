import numpy as np
from op_table import Case, randn, table_test

from refluid import fluid

ALSO_COVERS = ["split_ids"]
TABLE, ONES = randn(3, 2), np.ones(3)
PARTS = {"Rows": [np.array([[7], [1]]), np.array([[4]])], "X": [TABLE[:2], TABLE[2:]]}
STEP = {"Param": ONES, "Grad": 4 * ONES, "Velocity": 2 * ONES, "LearningRate": np.array([0.5])}
STEP |= {"nranks": np.array([2.0]), "mu": 0.5, "rampup_begin_step": 3.0}
CASES = [
    Case("merge_ids", Ids=[np.array([[4], [7], [4]])], **PARTS, expect=[TABLE[[2, 0, 2]]]),
    Case("merge_ids", Ids=[np.array([[5]])], **PARTS, raises="an id that Rows lacks"),
    Case("ref_by_trainer_id", X=[ONES, 2 * ONES], TrainerId=np.array([1]), expect=2 * ONES),
    Case("ref_by_trainer_id", X=[ONES], TrainerId=np.array([1]), raises="TrainerId is 1"),
    Case("dgc_momentum", **STEP, current_step=np.array([2.0]), expect=-0.5 * ONES),
    Case("dgc_momentum", **STEP, current_step=np.array([3.0]), expect=0 * ONES),
]
test_op = table_test(CASES)


def test_ids_are_split_by_their_remainders():
    block = fluid.default_main_program().global_block()
    shares = [block.create_var(dtype="int64") for _ in range(3)]
    block.append_op("split_ids", {"Ids": fluid.data("ids", [None, 1], "int64")}, {"Out": shares})
    found = fluid.Executor().run(feed={"ids": np.array([[6], [2], [0], [2]])}, fetch_list=shares)
    assert [share.tolist() for share in found] == [[[0], [6]], [], [[2]]]
