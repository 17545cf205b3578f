"""Every exporter against ONNX Runtime, on the operators' own tables and on empty batches."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from op_table import Case, Ragged, Sparse, each, integers, ragged, randn

from refluid import fluid
from refluid.ir import OpDesc
from refluid.onnx.compare import flattened, run_in_onnx_runtime, run_in_refluid
from refluid.onnx.convert import convert
from refluid.onnx.table import EXPORTERS, NotExportable
from refluid.ops import lookup
from refluid.runtime.model import SavedModel
from refluid.values import Level, dense


def without_tokens(*lengths):
    """Rows for a batch of sequences that are all empty, or of no sequences."""
    count = len(lengths)
    x, column = ragged([*lengths], width=4), ragged([*lengths], width=1)
    ids, none = ragged([*lengths], rows=integers(3, 0, 1)), np.zeros((count, 1), "int64")
    gru = {"Input": ragged([*lengths], width=6), "Weight": randn(2, 6), "Bias": randn(1, 6)}
    lstm = {"Input": ragged([*lengths], width=8), "Weight": randn(2, 8), "Bias": randn(1, 14)}
    return [
        Case("add_position_encoding", X=x),
        Case("concat", X=[x, x], axis=each(0, 1)),
        Case("crf_decoding", Emission=x, Transition=randn(6, 4)),
        Case("crf_decoding", Emission=randn(count, 0, 4), Transition=randn(6, 4), Length=none),
        Case("ctc_align", Input=ids),
        Case("elementwise_add", X=x, Y=randn(4), axis=1),
        Case("expand", X=x, expand_times=[1, 2]),
        Case("fc", Input=x, W=randn(4, 2), Bias=randn(2), activation_type="relu"),
        Case("fused_elemwise_activation", X=x, Y=x, functor_list=["relu", "elementwise_add"]),
        Case("fused_embedding_seq_pool", Ids=ids, W=randn(3, 2)),
        Case("gru", **gru, is_reverse=each(False, True), activation=each("tanh", "identity")),
        Case("gru", **gru, H0=randn(count, 2)),
        Case("gru_unit", **gru, HiddenPrev=randn(0, 2)),
        Case("layer_norm", X=x, Scale=randn(4), Bias=randn(4)),
        Case("lod_reset", X=randn(0, 2), Y=x),
        Case("lookup_table", Ids=ids, W=randn(3, 2), padding_idx=each(-1, 1)),
        Case("lstm", **lstm, is_reverse=each(False, True)),
        Case("lstm_unit", X=x, C_prev=randn(0, 1)),
        Case("lstmp", **lstm, ProjWeight=randn(2, 2)),
        Case("mul", X=x, Y=randn(4, 2)),
        Case("arg_max", X=x, axis=each(1, -1)),
        Case("reduce_sum", X=x, dim=each([0], [-1])),
        Case("reshape2", X=x, shape=each([0, 2, 2], [-1, 2, 2])),
        Case("rnn_memory_helper", X=x),
        Case("row_conv", X=x, Filter=randn(2, 4)),
        Case("sequence_concat", X=[x, x]),
        Case("sequence_conv", X=x, Filter=randn(12, 2), contextLength=3, contextStart=-1),
        Case("sequence_enumerate", X=ids, win_size=2),
        Case("sequence_erase", X=ids, tokens=[1]),
        Case("sequence_expand", X=each(x, randn(count, 2)), Y=x),
        Case("sequence_expand_as", X=randn(count, 2), Y=x),
        Case("sequence_mask", X=none, out_dtype="float32"),
        Case("sequence_pad", X=x, PadValue=randn(1), padded_length=each(-1, 2)),
        Case("sequence_pool", X=x, pooltype=each("SUM", "SQRT", "MAX", "LAST"), pad_value=2.0),
        Case("sequence_reshape", X=x, new_dim=2),
        Case("sequence_reverse", X=x),
        Case("sequence_scatter", X=randn(count, 3), Ids=ids, Updates=column),
        Case("sequence_slice", X=x, Offset=none, Length=none),
        Case("sequence_softmax", X=column),
        Case("sequence_topk_avg_pooling", X=column, ROW=x, COLUMN=x, topks=[2], channel_num=1),
        Case("sequence_unpad", X=randn(count, 2, 3), Length=none),
        Case("softmax", X=x),
        Case("split", X=x, num=2, axis=1),
        Case("top_k", X=x, k=2),
    ]


def fits_a_graph(row):
    """ONNX has no sparse rows, and an output cannot have a LoD for only some batch sizes."""
    loses_lod_by_broadcast = row.op.startswith("elementwise") and row.lod == []
    return not (loses_lod_by_broadcast or Sparse in map(type, row.inputs().values()))


TABLES = [
    runpy.run_path(str(path))["CASES"]
    for path in sorted((Path(__file__).parents[1] / "ops").rglob("test_*.py"))
    if path.parent.name != "tuned" and re.search("^CASES", path.read_text(), re.MULTILINE)
]
EMPTY = without_tokens(0, 0) + without_tokens()
IMAGES = randn(2, 2, 5, 6)
RESIZING = [f"{method}_interp_v2" for method in ("nearest", "bilinear", "bicubic")]
OTHERS = [
    Case("print", In=randn(2, 3)),
    Case("unsqueeze2", X=randn(2, 3), axes=[0, -1]),
    Case("reshape2", X=ragged([2, 0, 1], width=4), shape=each([0, 2, -1], [-1, 2], [-1, 2, 2])),
    Case("conv2d_transpose_v2", Input=IMAGES, Filter=IMAGES, strides=[2, 2], output_padding=[1, 0]),
    Case("expand_as_v2", X=randn(1, 3), Y=randn(2, 4, 3)),
    Case("expand_v2", X=randn(2, 1), shape=[3, -1, 4]),
    Case("flatten_contiguous_range", X=IMAGES, start_axis=each(0, 2), stop_axis=each(2, -1)),
    Case("gather_v2", X=IMAGES, Index=integers(5, 1), axis=2, drops_axis=each(False, True)),
    Case("log_softmax", X=randn(2, 3)),
    Case("matmul_v2", X=each(randn(3), randn(2, 4, 3)), Y=randn(5, 3), trans_y=True),
    Case("silu", X=randn(2, 3)),
    Case("squeeze_v2", X=randn(2, 1, 3), axes=[1, 2]),
    Case("tile", X=randn(2, 3), repeat_times=each([2], [2, 1, 2])),
    Case("top_k_v2", X=IMAGES, k=2, axis=2, largest=each(True, False)),
    Case("trilinear_interp_v2", X=randn(1, 2, 3, 4, 5), scale=[2.0]),
    *[
        Case(name, X=IMAGES, scale=each([2.0, 3.0], [1.5]), align_corners=each(False, True))
        for name in RESIZING
    ],
]
ROWS = [
    row
    for table in [*TABLES, EMPTY, OTHERS]
    for case in table
    if case.op in EXPORTERS and not case.raises
    for row in case.expanded()
    if fits_a_graph(row)
]
# What a row may be refused for.
LIMITS = "training mode|must be a constant|a fixed (image )?size|must hold floats|coordinates"
LIMITS += "|groups of equal size"


def tensor_of(value):
    if isinstance(value, Ragged):
        return dense(value.rows, tuple(map(Level.from_lengths, value.lengths)))
    return dense(np.asarray(value))


def model_of(case, as_served):
    """As served, the first input has open sizes and the other dense ones are parameters."""
    program, feeds, parameters, variables = fluid.Program(), {}, {}, {}
    with fluid.program_guard(program, fluid.Program()), fluid.unique_name.guard():
        for name, value in case.inputs("float32").items():
            tensor = tensor_of(value)
            shape, dtype, lod, _ = tensor.spec
            is_stored = bool(as_served and variables and not lod)
            if lod or (as_served and not variables and shape != (0,) and name != "W.0"):
                is_image = len(shape) == 4 and min(shape[2:]) > 2  # that no window overhangs
                shape = [-1, shape[1], -1, -1] if is_image else [-1, *shape[1:]]
            variables[name] = program.global_block().create_var(
                name=name, shape=shape, dtype=dtype, lod_level=len(lod), persistable=is_stored
            )
            (parameters if is_stored else feeds)[name] = tensor
        outputs = list(case.call(variables).values())
    if as_served and case.op == "lstm":
        outputs = outputs[:1]  # with no reader for the cells, it is an ONNX LSTM
    ops = program.ir.blocks[0].ops
    ops += [OpDesc("feed", {}, {"Out": [name]}, {"col": i}) for i, name in enumerate(feeds)]
    ops += [OpDesc("fetch", {"X": [v.name]}, {}, {"col": i}) for i, v in enumerate(outputs)]
    return SavedModel(program.ir, parameters), feeds


def export(model):
    try:
        return convert(model)
    except NotExportable as refusal:
        assert re.search(LIMITS, str(refusal))
        return None


@pytest.mark.parametrize("as_served", [False, True], ids=["fed", "served"])
@pytest.mark.parametrize("case", ROWS, ids=lambda case: case.op)
def test_onnx_runtime_agrees(case, as_served):
    model, feeds = model_of(case, as_served)
    if exported := export(model):
        onnx.checker.check_model(exported, full_check=True)
        ours = run_in_refluid(model, feeds)
        theirs = run_in_onnx_runtime(exported.SerializeToString(), feeds)
        assert [value.name for value in exported.graph.input] == list(flattened(feeds))
        assert list(theirs) == list(ours)
        for name, want in ours.items():
            np.testing.assert_allclose(theirs[name], want, 1e-4, 1e-5, strict=True, err_msg=name)


@pytest.mark.parametrize("op_type", EXPORTERS)
def test_an_exporter_has_a_row_that_it_exports(op_type):
    assert lookup(op_type)
    assert any(export(model_of(row, False)[0]) for row in ROWS if row.op == op_type)


def test_every_sequence_exporter_has_an_empty_row():
    assert {name for name in EXPORTERS if name.startswith("sequence_")} <= {c.op for c in EMPTY}
