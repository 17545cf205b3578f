import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from saved_models import IDS, LOD, Tagger, predict, predict_zero_copy, predictor_for

from refluid import fluid
from refluid.fluid.core import (
    AnalysisConfig,
    EnforceNotMet,
    PaddleBuf,
    PaddleDType,
    PaddleTensor,
    create_paddle_predictor,
)


@pytest.fixture
def expected(tmp_path):
    tagger = Tagger()
    tagger.export(tmp_path)
    return tagger.run()


def test_run_gives_a_named_tensor_with_its_lod(tmp_path, expected):
    words = PaddleTensor()
    words.data, words.dtype = PaddleBuf(IDS.ravel()), PaddleDType.INT64
    words.shape, words.lod = [5, 1], LOD
    predictor = predictor_for(tmp_path)
    [out] = predictor.run([words])
    assert (out.shape, out.lod, out.dtype) == ([5, 4], LOD, PaddleDType.FLOAT32)
    assert [out.name] == predictor.get_output_names()
    assert predictor.get_input_tensor_shape() == {"words": [-1, 1]}
    np.testing.assert_allclose(out.data.float_data(), expected.ravel(), atol=1e-6)


def test_every_way_to_name_a_model(tmp_path, expected):
    predictor = predictor_for(str(tmp_path))
    predictor.SaveOptimModel(tmp_path / "two")
    files = tmp_path / "two/model", tmp_path / "two/params"
    in_memory, (program, params) = AnalysisConfig(), (file.read_bytes() for file in files)
    in_memory.set_model_buffer(program, len(program), params, len(params))
    on_disk = AnalysisConfig(*files)
    configs = [in_memory, on_disk, AnalysisConfig(on_disk), on_disk.to_native_config()]
    for each in [*map(create_paddle_predictor, configs), predictor.clone()]:
        np.testing.assert_allclose(predict(each), expected, atol=1e-6)
    with pytest.raises(EnforceNotMet, match="names no model"):
        predictor_for()


def test_tuning_changes_no_result(tmp_path, expected):
    config = AnalysisConfig(tmp_path)
    with pytest.warns(UserWarning, match="CPU"):
        config.enable_use_gpu(100)
    config.enable_tensorrt_engine(precision_mode=AnalysisConfig.Precision.Half)
    config.enable_mkldnn()
    config.switch_ir_optim(False)
    config.set_cpu_math_library_num_threads(2)
    config.delete_pass("fc_fuse_pass")
    assert config.mkldnn_enabled() and not config.ir_optim() and not config.use_gpu()
    np.testing.assert_allclose(predict(create_paddle_predictor(config)), expected, atol=1e-6)
    with pytest.raises(NotImplementedError, match="quantization"):
        config.enable_quantizer()


def test_inputs_go_by_order_unless_names_are_asked_for(tmp_path):
    difference = fluid.data("a", [1]) - fluid.data("b", [1])
    fluid.io.save_inference_model(tmp_path, ["a", "b"], [difference], None)
    inputs = [PaddleTensor(np.float32([1]), "b"), PaddleTensor(np.float32([3]), "a")]
    config = AnalysisConfig(tmp_path)
    assert create_paddle_predictor(config).run(inputs)[0].data.float_data() == [-2]
    config.switch_specify_input_names()
    assert create_paddle_predictor(config).run(inputs)[0].data.float_data() == [2]
    with pytest.raises(EnforceNotMet, match=r"inputs \['a', 'b'\].* 1 tensors"):
        create_paddle_predictor(config).run(inputs[:1])


def test_zero_copy_tensors(tmp_path, expected):
    predictor = predictor_for(tmp_path)
    out = predictor.get_output_tensor(*predictor.get_output_names())
    with pytest.raises(EnforceNotMet, match=r"'words'.*copy_from_cpu"):
        predictor.zero_copy_run()
    predict_zero_copy(predictor)[:] = 0
    np.testing.assert_allclose(out.copy_to_cpu(), expected, atol=1e-6)
    assert (out.shape(), out.lod(), out.type()) == ([5, 4], LOD, PaddleDType.FLOAT32)
    with pytest.raises(EnforceNotMet):
        predict_zero_copy(predictor, IDS + 1000)
    with pytest.raises(EnforceNotMet, match="is empty"):
        out.copy_to_cpu()


def test_one_thread_may_fill_the_inputs_and_another_run(tmp_path, expected):
    predictor = predictor_for(tmp_path)
    predict_zero_copy(predictor, IDS + 1)
    predictor.get_input_tensor("words").copy_from_cpu(IDS)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(predictor.zero_copy_run).result()
    out = predictor.get_output_tensor(*predictor.get_output_names())
    np.testing.assert_allclose(out.copy_to_cpu(), expected, atol=1e-6)


def test_a_clone_shares_the_parameters_and_a_deep_copy_does_not(tmp_path, expected):
    predictor = predictor_for(tmp_path)
    clone, twin = predictor.clone(), copy.deepcopy(predictor)
    predictor.scope().find_var("output").get_tensor().set(np.zeros((8, 4), "float32"))
    assert not predict(clone).any()
    np.testing.assert_allclose(predict(twin), expected, atol=1e-6)


def test_a_shape_that_the_data_does_not_fill_is_refused(tmp_path, expected):
    words = PaddleTensor(IDS, lod=[[0, 9]])
    words.shape = [9, 1]
    with pytest.raises(EnforceNotMet, match=r"'words'.*int64\[9, 1\].*40 bytes"):
        predictor_for(tmp_path).run([words])


def test_a_buffer_is_bytes():
    buffer = PaddleBuf([1, 2])
    assert (buffer.length(), buffer.float_data(), PaddleBuf().empty()) == (8, [1, 2], True)
    buffer.reset(np.array([7], "int32"))
    buffer.resize(8)
    assert buffer.int32_data() == [7, 0] and buffer.tolist("int64") == [7]


def test_run_fills_the_zero_copy_outputs_too(tmp_path, expected):
    predictor = predictor_for(tmp_path)
    output = predictor.get_output_tensor(predictor.get_output_names()[0])
    predictor.run([PaddleTensor(IDS, lod=LOD)])
    np.testing.assert_allclose(output.copy_to_cpu(), expected, atol=1e-6)
    assert output.lod() == LOD
    with pytest.raises(EnforceNotMet):
        predictor.run([PaddleTensor(IDS + 1000, lod=LOD)])
    with pytest.raises(EnforceNotMet, match="is empty"):
        output.copy_to_cpu()
