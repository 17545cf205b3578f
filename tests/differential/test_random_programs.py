import pytest
from differential import compare


@pytest.mark.skipif(not compare.FLUID.exists(), reason="needs Fluid 1.8.5")
def test_random_programs_train_as_on_fluid():
    pairs = compare.outcomes(compare.SEED, compare.COUNT)
    assert compare.differences(pairs) == []
    assert sum(not theirs["error"] for theirs, _ in pairs) > 0.9 * len(pairs)


@pytest.mark.parametrize("change", [{"values": [1.01]}, {"lod": [[1]]}, {"dtype": "float64"}])
def test_a_difference_is_noticed(change):
    tensor = {"dtype": "float32", "shape": [1], "lod": [], "values": [1.0]}
    theirs = {"results": {"loss": tensor}}
    assert compare.difference(theirs, theirs) is None
    assert "loss" in compare.difference(theirs, {"results": {"loss": tensor | change}})
