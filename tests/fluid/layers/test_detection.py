import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers

BOXES = np.array([[0.1, 0.1, 0.5, 0.5], [0.1, 0.1, 0.5, 0.6], [0.6, 0.5, 0.9, 0.9]], "float32")
SCORES = np.array([[[0.9, 0.8, 0.7]]], "float32")
LIMITS = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}


def ragged(rows, lengths):
    return fluid.create_lod_tensor(np.asarray(rows), [lengths], fluid.CPUPlace())


def ssd():
    fluid.default_startup_program().random_seed = 1
    image = fluid.data("image", [None, 3, 16, 16])
    maps = [layers.pool2d(image, side, "avg", side) for side in (4, 8, 16)]
    return layers.multi_box_head(maps, image, 16, 3, [2.0, [2.0], [2.0, 3.0]], 30, 90)


def test_ssd_learns_to_find_a_box_and_its_map_accumulates():
    boxes, labels = (
        fluid.data("boxes", [None, 4], lod_level=1),
        fluid.data("labels", [None, 1], "int32", 1),
    )
    deltas, logits, *priors = ssd()
    assert [each.shape for each in priors] == [(16 * 4 + 4 * 4 + 6, 4)] * 2
    found = layers.detection_output(deltas, logits, *priors)
    metric = fluid.metrics.DetectionMAP(found, labels, boxes, class_num=3)
    testing = fluid.default_main_program().clone(for_test=True)
    loss = layers.reduce_sum(layers.ssd_loss(deltas, logits, boxes, labels, *priors))
    fluid.optimizer.Adam(0.1).minimize(loss)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())

    images = np.zeros((2, 3, 16, 16), "float32")
    images[0, 0, 8:14, 10:14] = 3
    feed = {"image": images, "boxes": ragged(BOXES[2:], [1, 0])}
    feed["labels"] = ragged(np.int32([[2]]), [1, 0])
    for _ in range(40):
        executor.run(feed=feed)
    metric.reset(executor)
    assert executor.run(testing, feed, metric.get_map_var()) == [1, 1]
    wrong = feed | {
        "labels": ragged(np.int32([[1]]), [0, 1]),
        "boxes": ragged(BOXES[:1] / 99, [0, 1]),
    }
    batch, both = executor.run(testing, wrong, metric.get_map_var())
    assert (batch.item(), both.item()) == (0, 0.5)

    empty = {
        "boxes": ragged(BOXES[:0], [0, 0]),
        "labels": ragged(np.zeros((0, 1), "int32"), [0, 0]),
    }
    assert executor.run(feed=feed | empty, fetch_list=[loss]) == [0]
    assert np.isfinite(executor.run(feed=feed, fetch_list=[loss])).all()


def test_the_older_map_has_the_same_measure():
    found, boxes = (fluid.data(name, [None, n], lod_level=1) for name, n in [("d", 6), ("b", 4)])
    labels = fluid.data("l", [None, 1], "int32", 1)
    metric = fluid.evaluator.DetectionMAP(found, labels, boxes, class_num=2)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    feed = {"b": ragged(BOXES[1:], [2]), "l": ragged(np.int32([[1], [1]]), [2])}
    feed["d"] = ragged(np.float32([[1, 0.9, *BOXES[0]]]), [1])
    assert executor.run(None, feed, metric.get_map_var()) == [0.5, 0.5]


def test_a_batch_without_detections():
    boxes, scores = fluid.data("boxes", [None, 3, 4]), fluid.data("scores", [None, 1, 3])
    results = [
        layers.multiclass_nms(boxes, scores, **LIMITS),
        layers.locality_aware_nms(boxes, scores, **LIMITS),
        fluid.contrib.layers.multiclass_nms2(boxes, scores, **LIMITS),
        layers.matrix_nms(boxes, scores, post_threshold=0.0, **LIMITS),
    ]
    feed = {"boxes": np.stack([BOXES] * 2), "scores": np.zeros((2, 1, 3), "float32")}
    results = fluid.Executor().run(None, feed, results, return_numpy=False)
    assert [each.lod() for each in results] == [[[0, 1]]] * 2 + [[[0, 0, 0]]] * 2
    assert [np.array(each).tolist() for each in results] == [[[-1]]] * 2 + [[]] * 2


@fluid.dygraph.guard()
def test_boxes_in_imperative_mode():
    boxes, many, scores = map(fluid.dygraph.to_variable, (BOXES, BOXES[None], SCORES))
    assert layers.multiclass_nms(many, scores, **LIMITS).numpy()[:, 1] == pytest.approx([0.9, 0.7])
    _, index = layers.matrix_nms(many, scores, post_threshold=0.0, return_index=True, **LIMITS)
    assert index.numpy().tolist() == [[0], [2], [1]]
    deltas = layers.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], boxes)
    decoded = layers.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size")
    np.testing.assert_allclose(decoded.numpy(), BOXES[:, None].repeat(3, 1), atol=1e-6)
    matches, _ = layers.bipartite_match(layers.iou_similarity(boxes[1:], boxes))
    assert matches.numpy().tolist() == [[-1, 0, 1]]

    cell, image = layers.zeros([1, 6, 1, 1], "float32"), layers.zeros([1, 3, 8, 8], "float32")
    for priors, _ in (
        layers.prior_box(cell, image, 4),
        layers.density_prior_box(cell, image, [1], [4], [1]),
    ):
        assert priors.numpy().ravel().tolist() == [0.25, 0.25, 0.75, 0.75]
    assert layers.polygon_box_transform(cell + 1).numpy().ravel().tolist() == [-1] * 6
    found, _ = layers.yolo_box(cell, layers.fill_constant([1, 2], "int32", 8), [4, 4], 1, 0.1, 8)
    assert found.numpy().ravel().tolist() == [2, 2, 6, 6]

    cell.stop_gradient, one = False, layers.ones([1, 1], "int32")
    truth = layers.fill_constant([1, 1, 4], "float32", 0.5)
    layers.yolov3_loss(cell, truth, one - 1, [8, 2], [0], 1, 0.7, 8, None, False).backward()
    assert cell.gradient().ravel().tolist() == [0, 0, 1.75, -1.75, -0.5, -0.5]
    loss = layers.sigmoid_focal_loss(layers.zeros([1, 1], "float32"), one, one[0])
    assert loss.numpy().item() == pytest.approx(np.log(2) / 16)


def test_layers_that_read_a_lod():
    boxes, info = fluid.data("boxes", [None, 1, 4], lod_level=1), fluid.data("info", [None, 3])
    matches = layers.assign(np.int32([[-1], [1]]))
    assigned, weights = layers.target_assign(layers.box_clip(boxes, info), matches)
    feed = {"boxes": ragged(BOXES[:, None] * 10, [1, 2]), "info": np.float32([[8, 8, 1]] * 2)}
    assigned, weights = fluid.Executor().run(None, feed, [assigned, weights])
    assert assigned.tolist() == [[[0] * 4], [[6, 5, 7, 7]]] and weights.tolist() == [[[0]], [[1]]]


def test_bad_arguments():
    boxes, scores = fluid.data("boxes", [1, 3, 4]), fluid.data("scores", [1, 1, 3])
    with pytest.raises(TypeError, match="score_threshold must be a float"):
        layers.multiclass_nms(boxes, scores, 0, -1, -1)
    with pytest.raises(TypeError, match="prior_box_var"):
        layers.box_coder(boxes, None, boxes)
    with pytest.raises(ValueError, match="aspect_ratios"):
        layers.multi_box_head([boxes] * 3, boxes, 16, 3, [2.0], 30, 90)
    with pytest.warns(UserWarning, match="always uses background_label=0"):
        layers.detection_output(*ssd(), background_label=1)
