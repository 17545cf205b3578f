import numpy as np
import pytest

from refluid import fluid
from refluid.compat import inference
from refluid.compat.utils import Ploter
from refluid.ir import EnforceNotMet

X = np.float32([[1, 2]])


@pytest.fixture
def folder(tmp_path):
    attr = fluid.initializer.Constant(2)
    y = fluid.layers.fc(fluid.data("x", [None, 2]), 1, param_attr=fluid.ParamAttr(initializer=attr))
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    fluid.io.save_inference_model(tmp_path, ["x"], [y], executor, None, "m.pdmodel", "m.pdiparams")
    return tmp_path


@pytest.mark.parametrize("names", [["m.pdmodel", "m.pdiparams"], ["m"], ["."]])
def test_handles(folder, names):
    config = inference.Config(*[str(folder / name) for name in names])
    config.disable_mkldnn()
    config.enable_tensorrt_engine(precision_mode=inference.PrecisionType.Half)
    predictor = inference.create_predictor(config)
    handle = predictor.get_input_handle("x")
    handle.reshape([1, 2])
    handle.copy_from_cpu(X)
    assert predictor.run() is True
    predictor.try_shrink_memory()
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    assert (output.copy_to_cpu().tolist(), output.shape()) == ([[6]], [1, 1])
    assert inference.get_num_bytes_of_data_type(output.type()) == 4
    assert str(folder) in config.summary() and "refluid" in inference.get_version()


def test_a_pool_s_predictors_keep_their_own_inputs(folder):
    config = inference.Config(folder, "m")
    with pytest.warns(UserWarning, match="CPU"):
        config.enable_use_gpu(500, 0, inference.PrecisionType.Float32)
    pool = inference.PredictorPool(config, 2)
    assert pool.retrieve(0).run([X])[0] == 6
    with pytest.raises(EnforceNotMet, match="empty"):
        pool.retrieve(1).run()
    with pytest.raises(EnforceNotMet, match="an array for each"):
        pool.retrieve(1).run([X, X])


def test_ploter_draws_its_curves_and_keeps_titles_as_text(tmp_path):
    ploter = Ploter(r"$\cost{$", "unused")
    for step in range(3):
        ploter.append(r"$\cost{$", step, np.float32([step]))
    ploter.plot(tmp_path / "full.png")
    ploter.reset()
    ploter.plot(tmp_path / "empty.png")
    assert (tmp_path / "full.png").stat().st_size > (tmp_path / "empty.png").stat().st_size
    with pytest.raises(AssertionError, match="no curve 'test'"):
        ploter.append("test", 0, 0)
