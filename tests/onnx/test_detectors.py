"""Whole detectors, with their NMS."""

import numpy as np
import onnx
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.onnx.compare import run_in_onnx_runtime, run_in_refluid
from refluid.onnx.convert import convert
from refluid.runtime.model import SavedModel
from refluid.values import dense


def ssd(image, maps, floor):
    head = layers.multi_box_head(maps, image, 32, 4, [[2.0]] * 2, None, None, [8, 16], [16, 32])
    return layers.detection_output(*head, nms_top_k=30, keep_top_k=25, score_threshold=floor)


def yolo(image, maps, floor):
    sizes = layers.fill_constant_batch_size_like(image, [-1, 2], "int32", 200)
    heads = [
        layers.yolo_box(layers.conv2d(features, 16, 1), sizes, [9, 12, 16, 8], 3, 0.3, ratio)
        for features, ratio in zip(maps, (4, 8))
    ]
    boxes, scores = (layers.concat(list(parts), 1) for parts in zip(*heads))
    scores = layers.transpose(scores, [0, 2, 1])
    return layers.multiclass_nms(boxes, scores, floor, 30, 25, 0.45, False, background_label=-1)


@pytest.mark.parametrize("detector", [ssd, yolo])
@pytest.mark.parametrize(("floor", "lengths"), [(0.1, [25] * 3), (1.0, [1])])
def test_onnx_runtime_finds_the_same(detector, floor, lengths, tmp_path):
    fluid.default_startup_program().random_seed = 1
    image = fluid.data("image", [None, 3, None, None])
    found = detector(image, [layers.conv2d(image, 4, side, side) for side in (4, 8)], floor)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(tmp_path), ["image"], [found], executor)

    model = SavedModel.find(tmp_path)
    onnx.checker.check_model(exported := convert(model), full_check=True)
    feeds = {"image": dense(np.random.default_rng(0).standard_normal((3, 3, 32, 32), "float32"))}
    ours = run_in_refluid(model, feeds)
    assert list(ours.values())[1].tolist() == lengths
    for name, theirs in run_in_onnx_runtime(exported.SerializeToString(), feeds).items():
        np.testing.assert_allclose(theirs, ours[name], 1e-4, 1e-4, strict=True)
