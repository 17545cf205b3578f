import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers

A, B = [0, 0, 7, 7], [8, 0, 15, 7]


class Feeds(dict):
    def add(self, values, *lengths, dtype="float32"):
        array, name = np.array(values, dtype), f"input_{len(self)}"
        self[name] = (
            fluid.create_lod_tensor(array, [*lengths], fluid.CPUPlace()) if lengths else array
        )
        return fluid.data(name, array.shape, dtype, len(lengths))

    def run(self, *outputs):
        results = fluid.Executor().run(feed=dict(self), fetch_list=outputs, return_numpy=False)
        return [np.array(each).round(4).tolist() for each in results]


@pytest.fixture
def feeds():
    return Feeds()


def test_pooling(feeds):
    x = feeds.add(np.arange(16).reshape(1, 1, 4, 4))
    rois, still = feeds.add([[0, 0, 2, 2]], [1]), feeds.add(np.zeros((1, 2, 1, 1)))
    pooled = [
        layers.roi_pool(x, rois),
        layers.roi_align(x, rois),
        layers.psroi_pool(x, rois, 1, 0.5, 1, 1),
        layers.prroi_pool(x, rois),
        layers.deformable_roi_pooling(x, rois, still, sample_per_part=3, position_sensitive=True),
    ]
    assert np.ravel(feeds.run(*pooled)) == pytest.approx([10, 5, 2.5, 5, 10 / 3], abs=1e-4)
    quad = feeds.add([[1, 1, 2, 1, 2, 2, 1, 2]], [1])
    out, mask, _ = layers.roi_perspective_transform(x, quad, 2, 3)
    assert feeds.run(out, mask) == [[[[[5, 6, 0], [9, 10, 0]]]], [[[[1, 1, 0], [1, 1, 0]]]]]


def test_proposals_through_a_pyramid(feeds):
    scores, deltas = feeds.add([[[[0.25, 0.5]]]]), feeds.add(np.zeros((1, 4, 1, 2)))
    anchors, variances = layers.anchor_generator(scores, 8, 1, stride=[8, 8])
    info = feeds.add([[8, 16, 1]])
    rois, probs, ends = layers.generate_proposals(
        scores, deltas, info, anchors, variances, return_rois_num=True
    )
    best = layers.collect_fpn_proposals([rois], [probs], 2, 2, 5)
    levels, restore = layers.distribute_fpn_proposals(best, 2, 3, 3, 8)
    assert feeds.run(ends, *levels, restore) == [[2], [], [B, A], [[0], [1]]]
    assert (ends.name, restore.name) == (
        "generate_proposals_0.tmp_2",
        "distribute_fpn_proposals_0.tmp_2",
    )


def test_decoding(feeds):
    anchors, scores = feeds.add([A]), feeds.add([[[0.0, 0.5]]])
    found = layers.retinanet_detection_output(
        [feeds.add([[[1, 0, 0, 0]]])], [scores], [anchors], feeds.add([[99, 99, 1]])
    )
    deltas = feeds.add([[0, 0, 0, 0, 1, 0, 0, 0]])
    _, assigned = layers.box_decoder_and_assign(
        anchors, feeds.add([1] * 4), deltas, feeds.add([[1, 0]]), 4.0
    )
    assert feeds.run(found, assigned) == [[[2, 0.5, *B]], [B]]


def test_targets(feeds):
    anchors, truth, info = feeds.add([A, B]), feeds.add([B], [1]), feeds.add([[8, 16, 1]])
    classes, crowd = (feeds.add([[n]], [1], dtype="int32") for n in (1, 0))
    given = feeds.add([[[1] * 4, [2] * 4]]), feeds.add([[[10], [20]]]), anchors, anchors, truth
    expected = [[[20], [10]], [[2] * 4], [[1], [0]], [[0] * 4], [[1] * 4]]
    assert feeds.run(*layers.rpn_target_assign(*given, crowd, info)) == expected
    assert feeds.run(*layers.retinanet_target_assign(*given, classes, crowd, info)) == [
        *expected,
        [[2]],
    ]
    rois, labels, *_ = layers.generate_proposal_labels(
        feeds.add([A], [1]), classes, crowd, truth, info, class_nums=2
    )
    outline = feeds.add([[8, 0], [15, 0], [15, 7], [8, 7]], [1], [1], [4])
    masks = layers.generate_mask_labels(info, classes, crowd, outline, rois, labels, 2, 1)
    assert feeds.run(rois, labels, *masks) == [[B, A], [[1], [0]], [B], [[0]], [[-1, 1]]]


def test_arguments_of_the_wrong_type_are_refused(feeds):
    x, rois = feeds.add(np.zeros((1, 1, 4, 4))), feeds.add([A], [1])
    with pytest.raises(TypeError, match="rois holds int32"):
        layers.roi_align(x, feeds.add([A], [1], dtype="int32"))
    with pytest.raises(TypeError, match="spatial_scale must be a float"):
        layers.prroi_pool(x, rois, 1)
    with pytest.raises(ValueError, match="stride"):
        layers.anchor_generator(x, 8, 1)


def test_fluid_s_detection_module_has_them_too():
    assert layers.detection.generate_proposals is layers.generate_proposals
