import pytest

from refluid import fluid
from refluid.fluid import layers


def rows(width, name="x"):
    return fluid.data(name, [None, width], lod_level=1)


def parameters():
    return {p.name: tuple(p.shape) for p in fluid.default_main_program().all_parameters()}


@pytest.mark.parametrize(
    "build, outputs, shapes",
    [
        (
            lambda: [layers.dynamic_gru(rows(6), 2)],
            {"gru_0.tmp_0": 2},
            {"gru_0.w_0": (2, 6), "gru_0.b_0": (1, 6)},
        ),
        (
            lambda: layers.dynamic_lstm(rows(8), 8, name="cell"),
            {"cell.tmp_0": 2, "cell.tmp_1": 2},
            {"cell.w_0": (2, 8), "cell.b_0": (1, 14)},
        ),
        (
            lambda: layers.dynamic_lstmp(rows(8), 8, 3, use_peepholes=False),
            {"lstmp_0.tmp_0": 3, "lstmp_0.tmp_1": 2},
            {"lstmp_0.w_0": (3, 8), "lstmp_0.w_1": (2, 3), "lstmp_0.b_0": (1, 8)},
        ),
        (
            lambda: layers.gru_unit(rows(6), rows(2, "h"), 6, bias_attr=False),
            {"gru_unit_0.tmp_2": 2, "gru_unit_0.tmp_1": 2, "gru_unit_0.tmp_0": 6},
            {"gru_unit_0.w_0": (2, 6)},
        ),
        (
            lambda: layers.lstm_unit(rows(5), rows(2, "h"), rows(2, "c")),
            {"lstm_unit_0.tmp_1": 2, "lstm_unit_0.tmp_0": 2},
            {"fc_0.w_0": (7, 8), "fc_0.b_0": (8,)},
        ),
    ],
)
def test_names_and_shapes_are_those_in_fluids_files(build, outputs, shapes):
    assert [(out.name, out.shape[1]) for out in build()] == list(outputs.items())
    assert parameters() == shapes


def test_mistakes_are_reported_when_the_layer_is_built():
    with pytest.raises(AssertionError, match="bias_attr"):
        layers.dynamic_lstm(rows(8), 8, bias_attr=False)
    with pytest.raises(ValueError, match="lstm_unit needs shapes"):
        layers.lstm_unit(rows(5, "a"), rows(2, "h"), rows(3, "c"))
    with pytest.warns(UserWarning, match="always uses tanh"):
        layers.gru_unit(rows(6, "b"), rows(2, "state"), 6, activation="relu")
