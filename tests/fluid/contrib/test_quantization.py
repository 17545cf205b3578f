import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import core, layers
from refluid.fluid.contrib.slim import quantization as slim
from refluid.fluid.contrib.slim.quantization.thresholds import least_divergent, leaving_out
from refluid.fluid.framework import IrGraph

PLACE = fluid.CPUPlace()
IMAGES = np.random.default_rng(0).standard_normal((6, 2, 4, 4)).astype("float32")
ROWS = IMAGES.reshape(6, -1)[:, :4].copy()
ACTIVATION_KINDS = ["abs_max", "range_abs_max", "moving_average_abs_max"]


def run(program, fetches, x=IMAGES):
    return fluid.Executor().run(program, {"x": x}, fetches)


def value(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def set_value(name, array):
    fluid.global_scope().find_var(name).get_tensor().set(array, PLACE)


def rounded(x, scale=None):
    scale = abs(x).max() if scale is None else scale
    return np.rint(x.clip(-scale, scale) / scale * 127) * scale / 127


@pytest.fixture(autouse=True)
def seeded(fresh_fluid):
    fluid.default_startup_program().random_seed = 1


def small_network(data_format="NCHW"):
    x = fluid.data("x", [None, *IMAGES.shape[1:]])
    hidden = layers.conv2d(x, 3, 1, act="relu", param_attr="filter", data_format=data_format)
    return layers.fc(layers.pool2d(hidden + hidden, 2, "avg", 2), 2, param_attr="w")


def graphs(out):
    """For training on the output's mean square, and for testing."""
    main = fluid.default_main_program()
    test = main.clone(for_test=True)
    fluid.optimizer.SGD(0.1).minimize(layers.mean(layers.square(out)))
    fluid.Executor().run(fluid.default_startup_program())
    return IrGraph(core.Graph(main.desc)), IrGraph(core.Graph(test.desc), for_test=True)


def transform(*graphs, **options):
    for graph in graphs:
        slim.QuantizationTransformPass(fluid.global_scope(), PLACE, **options).apply(graph)


def frozen(graph, kind="abs_max"):
    slim.QuantizationFreezePass(fluid.global_scope(), PLACE, 8, 8, kind).apply(graph)
    return graph.to_program()


def types(graph):
    return [op.name() for op in graph.topology_sort()]


def test_a_step_uses_the_rounded_values_and_updates_the_weight():
    train, _ = graphs(layers.fc(fluid.data("x", [None, 4]), 3, param_attr="w", bias_attr=False))
    transform(train)
    x, w = rounded(ROWS), value("w")
    run(fluid.CompiledProgram(train.graph), [], ROWS)
    out = x @ rounded(w)
    np.testing.assert_allclose(value("w"), w - 0.1 * x.T @ (2 * out / out.size), atol=1e-6)


def test_the_backward_pass_may_come_after_the_rounding():
    out = layers.mean(layers.square(small_network()))
    fluid.Executor().run(fluid.default_startup_program())
    late, early = (fluid.default_main_program().clone() for _ in range(2))
    fluid.backward.append_backward(early.global_block().var(out.name))
    for program in late, early:
        fluid.contrib.QuantizeTranspiler().training_transpile(program)
    fluid.backward.append_backward(late.global_block().var(out.name))
    np.testing.assert_allclose(run(late, ["filter@GRAD"]), run(early, ["filter@GRAD"]), 1e-5)


@pytest.mark.parametrize("activations", ACTIVATION_KINDS)
@pytest.mark.parametrize("weights", ["abs_max", "channel_wise_abs_max", "range_abs_max"])
def test_a_frozen_model_gives_the_test_graph_s_results(weights, activations, tmp_path):
    train, test = graphs(out := small_network())
    transform(train, test, weight_quantize_type=weights, activation_quantize_type=activations)
    for graph in train, test:
        slim.AddQuantDequantPass(fluid.global_scope(), PLACE).apply(graph)
    program, weight = train.to_program(), value("w")
    run(program, [])
    set_value("w", weight)  # within the range that was seen
    set_value("filter", value("filter") * 0.9)
    (want,) = run(test.to_program(), [out])
    fluid.io.save_inference_model(tmp_path, ["x"], [out], None, frozen(test, weights))
    assert abs(value("w")).max() == 127 and (value("w") % 1 == 0).all()
    with fluid.scope_guard(fluid.Scope()):
        program, _, fetches = fluid.io.load_inference_model(tmp_path, None)
        np.testing.assert_allclose(run(program, fetches)[0], want, atol=1e-5)


def test_a_range_forgets_what_leaves_its_window():
    train, _ = graphs(layers.fc(fluid.data("x", [None, 4]), 1))
    transform(train, activation_quantize_type="range_abs_max", window_size=3)
    program = train.to_program()
    seen = [run(program, ["x.scale"], np.full((1, 4), n, "float32"))[0] for n in (1, 5, 2, 3, 1, 1)]
    assert np.ravel(seen).tolist() == [1, 5, 5, 5, 3, 3]


def test_what_is_skipped_stays_as_it_was():
    x = fluid.data("x", [None, 4])
    with fluid.name_scope("skip_quant"):
        hidden = layers.fc(x, 4)
    whole = layers.cast(layers.argmax(x, 1) + layers.argmin(x, 1), "float32")
    train, _ = graphs(layers.mul(hidden, layers.transpose(x, [1, 0])) * layers.mean(whole))
    before = types(train)
    transform(train)
    slim.AddQuantDequantPass(fluid.global_scope(), PLACE).apply(train)
    assert types(train) == before


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_a_channel_of_zeros_freezes_to_zeros(data_format):
    _, test = graphs(out := small_network(data_format))
    transform(test, weight_quantize_type="channel_wise_abs_max")
    set_value("filter", value("filter") * np.float32([1, 0, 3]).reshape(3, 1, 1, 1))
    want = run(test.to_program(), [out])
    np.testing.assert_allclose(run(frozen(test, "channel_wise_abs_max"), [out]), want, atol=1e-5)


def test_freezing_spares_other_readers_of_a_weight_and_of_a_result():
    x = fluid.data("x", [None, 4])
    hidden = layers.fc(x, 4, param_attr="w", bias_attr=False)
    with fluid.name_scope("skip_quant"):
        other = layers.fc(x, 4, param_attr="w", bias_attr=False)
    out = layers.cond(layers.mean(x) < 9, lambda: hidden + other, lambda: other)
    _, test = graphs(out)
    transform(test)
    w = value("w")
    (got,) = run(frozen(test), [out], ROWS)
    np.testing.assert_allclose(got, rounded(ROWS) @ rounded(w) + ROWS @ w, atol=1e-5)


def test_a_failed_freeze_changes_no_weight():
    _, test = graphs(small_network())
    transform(test)
    before = value("filter")
    fluid.global_scope().erase(["w"])
    with pytest.raises(core.EnforceNotMet, match="'w' has no value"):
        frozen(test)
    np.testing.assert_array_equal(value("filter"), before)


def test_a_frozen_graph_is_converted_for_a_phone():
    _, test = graphs(small_network())
    transform(test)
    frozen(test)
    slim.ConvertToInt8Pass(fluid.global_scope(), PLACE).apply(test)
    np.testing.assert_array_equal(value("w.int8"), value("w").astype("int8"), strict=True)
    assert {"w", "w.int8"} & {var.name() for var in test.all_persistable_nodes()} == {"w.int8"}
    slim.TransformForMobilePass().apply(test)
    assert types(test)[:3] == ["quantize", "conv2d", "dequantize"]


def test_the_range_of_results_is_recorded_without_changing_the_training():
    train, test = graphs(out := small_network())
    want = run(fluid.default_main_program(), [out, "filter@GRAD"])
    fluid.Executor().run(fluid.default_startup_program())
    slim.OutScaleForTrainingPass(fluid.global_scope(), PLACE, 0.5).apply(train)
    for got, expected in zip(run(train.to_program(), [out, "filter@GRAD"]), want):
        np.testing.assert_allclose(got, expected, atol=1e-6)
    slim.OutScaleForInferencePass(fluid.global_scope()).apply(test)
    threshold = test.topology_sort()[-1].op().attr("out_threshold")
    assert threshold == pytest.approx((0.5 + abs(want[0]).max()) / 1.5)


@pytest.mark.parametrize("option", ["act_preprocess_func", "act_quantize_func"])
def test_a_user_s_function_is_applied_and_trained(option):
    def weighted(x):
        return x * layers.create_parameter([1], "float32", "gain", None, False, gain)

    gain, x = fluid.initializer.Constant(2), fluid.data("x", [None, 4])
    out = layers.fc(x, 1, param_attr="w", bias_attr=False)
    train, _ = graphs(out)
    helpers = {"executor": fluid.Executor(), "optimizer_func": lambda: fluid.optimizer.SGD(0.5)}
    transform(train, **{option: weighted}, **helpers)
    w, read = rounded(value("w")), 2 * ROWS if "quantize" in option else rounded(2 * ROWS)
    (got,) = run(train.to_program(), [out], ROWS)
    np.testing.assert_allclose(got, read @ w, atol=1e-5)
    np.testing.assert_allclose(value("gain"), 2 - 0.5 * np.mean(2 * got * (ROWS @ w)), 0, 1e-5)


def test_the_transpiler_trains_and_freezes_programs_in_place():
    out = small_network()
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(0.1).minimize(layers.mean(out))
    transpiler = fluid.contrib.QuantizeTranspiler(activation_quantize_type="range_abs_max")
    transpiler.training_transpile()
    transpiler.training_transpile(test)
    fluid.Executor().run(fluid.default_startup_program())
    run(None, [])
    assert value("x.scale") == abs(IMAGES).max()
    want = run(test, [out])
    transpiler.freeze_program(test, PLACE)
    np.testing.assert_allclose(run(test, [out]), want, atol=1e-5)
    transpiler.convert_to_int8(test, PLACE)
    assert test.global_block().var("w.int8").dtype == core.VarDesc.VarType.INT8


@pytest.fixture
def saved(tmp_path, seeded):
    """A model's folder, and its results."""
    out = small_network()
    fluid.Executor().run(fluid.default_startup_program())
    fluid.io.save_inference_model(tmp_path / "float", ["x"], [out], None)
    return tmp_path / "float", run(None, [out])[0]


def calibration(folder, **options):
    options = {"batch_size": 2, "sample_generator": lambda: ([x] for x in IMAGES)} | options
    return slim.PostTrainingQuantization(fluid.Executor(), fluid.Scope(), folder, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "abs_max", "is_full_quantize": True},
        {"algo": "KL"},
        {"algo": "KL", "is_use_cache_file": True},
    ],
)
def test_a_calibrated_model_is_close_and_exports(saved, tmp_path, options):
    from refluid.onnx.compare import run_in_onnx_runtime
    from refluid.onnx.convert import convert
    from refluid.runtime.model import SavedModel
    from refluid.values import dense

    quantizer = calibration(saved[0], cache_dir=tmp_path / "cache", **options)
    quantizer.quantize()
    quantizer.save_quantized_model(tmp_path / "int")
    program, _, fetches = fluid.io.load_inference_model(tmp_path / "int", None)
    (got,) = run(program, fetches)
    assert 0 < abs(got - saved[1]).max() < 0.1 * abs(saved[1]).max()
    assert 0.69 < value("x.scale") / abs(IMAGES).max() <= 1
    assert not list(tmp_path.glob("cache/*"))
    exported = convert(SavedModel.from_files(tmp_path / "int/__model__", None)).SerializeToString()
    (theirs,) = run_in_onnx_runtime(exported, {"x": dense(IMAGES)}).values()
    np.testing.assert_allclose(theirs, got, atol=1e-5)


def test_min_max_records_the_ranges_of_the_first_batches(saved):
    program = calibration(saved[0], algo="min_max", batch_nums=1).quantize()
    conv = next(op for op in program.global_block().ops if op.type == "conv2d")
    assert (conv.attr("x.min"), conv.attr("x.max")) == (IMAGES[:2].min(), IMAGES[:2].max())
    assert conv.attr("filter.max") == value("filter").max((1, 2, 3)).tolist()


def test_too_little_data_is_refused(saved):
    with pytest.raises(ValueError, match="no whole batch of 7"):
        calibration(saved[0], batch_size=7).quantize()


def test_thresholds_leave_out_the_tail():
    magnitudes = np.append(np.linspace(0, 8, 100_000), 10)
    assert least_divergent(magnitudes) == pytest.approx(8, abs=0.01)
    assert leaving_out(magnitudes, 0.25) == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize(("bits", "kind"), [(8, "channel_wise_abs_max"), (16, "abs_max")])
def test_weights_alone_are_stored_as_integers(saved, tmp_path, bits, kind):
    w, top = value("w"), 2 ** (bits - 1) - 1
    options = {"weight_bits": bits, "weight_quantize_type": kind, "generate_test_model": True}
    slim.WeightQuantization(saved[0]).quantize_weight_to_int(tmp_path, **options)
    step = abs(w).max(0 if bits == 8 else None) / top
    program, _, _ = fluid.io.load_inference_model(tmp_path / "quantized_model", None)
    np.testing.assert_array_equal(value("w"), np.rint(w / step).astype(f"int{bits}"), strict=True)
    mul = next(op for op in program.global_block().ops if op.type == "mul")
    np.testing.assert_allclose(mul.attr("w_quant_scale"), step, 1e-6)
    program, _, fetches = fluid.io.load_inference_model(tmp_path / "test_model", None)
    np.testing.assert_allclose(run(program, fetches)[0], saved[1], atol=5 / top)
