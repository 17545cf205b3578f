"""From anchors and a network's predictions to boxes."""

import math
from collections.abc import Mapping, Sized
from itertools import product

import numpy as np

from refluid.ops import Op, floats, ints, many, need, optional, same_dtype, shapes_fit, size
from refluid.ops.detection import boxes
from refluid.ops.detection.suppression import Suppressing, ranked
from refluid.ops.regions.batches import joined, need_rows
from refluid.ops.regions.taps import rounded
from refluid.values import Array, Spec, Tensor

LARGEST_LOG = math.log(1000 / 16)  # of the factor by which a proposal may outgrow its anchor


class anchor_generator(Op):
    """[row, column, aspect ratio and size, 4]: pixel boxes round each cell of a feature map."""

    inputs, outputs = {"Input": floats}, {"Anchors": floats, "Variances": floats}
    differentiable = False
    anchor_sizes: list[float]
    aspect_ratios: list[float]
    variances: list[float]
    stride: list[float] = [16.0, 16.0]
    offset: float = 0.5

    def infer(self, input: Spec) -> tuple[Spec, Spec]:
        need(input.ndim == 4, "Input must be [batch, channel, height, width]")
        for name in "anchor_sizes", "aspect_ratios", "variances", "stride":
            values = getattr(self, name)
            need(min(values, default=0) > 0, f"{name} is {values}, but must hold positive numbers")
        need(
            (len(self.variances), len(self.stride)) == (4, 2), "it takes 4 variances and 2 strides"
        )
        count = len(self.aspect_ratios) * len(self.anchor_sizes)
        return (input.replace((*input.shape[2:], count, 4), lod=()),) * 2

    def run(self, anchors_spec: Spec) -> tuple[Array, Array]:
        shape, dtype = anchors_spec.shape, anchors_spec.dtype
        stride = np.array(self.stride, dtype)
        ratios, sizes = np.array([*product(self.aspect_ratios, self.anchor_sizes)], dtype).T
        widths = rounded(np.sqrt(stride[0] * stride[1] / ratios))
        sides = sizes[:, None] / stride * np.stack([widths, rounded(widths * ratios)], 1)
        cells = np.indices((*shape[:2], 1), dtype)[[1, 0]].transpose(1, 2, 3, 0)
        centers, reach = cells * stride + self.offset * (stride - 1), (sides - 1) / 2
        anchors = np.concatenate([centers - reach, centers + reach], -1)
        return anchors, np.full(shape, self.variances, dtype)


class Proposing(Suppressing):
    """For each image: decode the best-scoring anchors, clip them, drop the small ones, then NMS.

    Scores is [batch, anchor, row, column], and BboxDeltas has four channels for each of its own.
    """

    differentiable = False
    pre_nms_topN: int
    post_nms_topN: int
    nms_thresh: float
    min_size: float
    eta: float

    def checked(
        self, scores: Spec, deltas: Spec, anchors: Spec, variances: Spec
    ) -> tuple[Spec, ...]:
        """The specs of the boxes, their scores and their counts."""
        same_dtype(scores, deltas, anchors, variances)
        need(scores.ndim == deltas.ndim == 4, "Scores and BboxDeltas must have four axes")
        rois = scores.replace((-1, 4), lod=())
        return rois, rois.replace((-1, 1)), rois.replace((-1,), "int32")

    def is_large(self, rois: Array, image: Array, normalized: bool) -> Array:
        return boxes.sides(rois, normalized).min(1) >= max(self.min_size, 1)

    def proposals(
        self,
        scores: Array,
        deltas: Array,
        images: Array,
        anchors: Array,
        variances: Array,
        normalized: bool = False,
    ) -> list[tuple[Array, Array]]:
        """Each image's boxes and their scores. A row of `images` starts with height and width."""
        batch, count = len(scores), size(scores.shape[1:])
        need(
            (deltas.size, anchors.size, variances.size) == (4 * scores.size, 4 * count, 4 * count),
            f"each of an image's {count} scores needs four deltas, an anchor and four variances",
        )
        need(len(images) >= batch, f"there are {batch} images, but sizes for {len(images)}")
        scores = np.moveaxis(scores, 1, -1).reshape(batch, count)
        deltas = np.moveaxis(deltas, 1, -1).reshape(batch, count, 4)
        anchors, variances = anchors.reshape(count, 4), variances.reshape(count, 4)
        found = []
        for score, delta, image in zip(scores, deltas, images.astype(scores.dtype)):
            best = ranked(score, top_k=self.pre_nms_topN or -1)
            if self.nms_thresh > 0:  # of equal scores, Fluid's NMS meets the last first
                best = best[::-1][ranked(score[best[::-1]])]
            rois = boxes.decode(
                variances[best] * delta[best], anchors[best], normalized, LARGEST_LOG
            )
            rois = boxes.clip(rois, *(image[:2] + int(normalized)))
            kept = np.flatnonzero(self.is_large(rois, image, normalized))
            if self.nms_thresh > 0:
                limit = self.post_nms_topN or -1
                kept = kept[self.suppress(rois[kept], self.nms_thresh, self.eta, normalized, limit)]
            found.append((rois[kept], score[best[kept]]))
        return found


class generate_proposals(Proposing):
    """ImInfo is (height, width, scale), and `min_size` is in the pixels before that scale.

    RpnRoisLod is where each image's boxes end. Paddle 2 has their counts instead, RpnRoisNum.
    """

    inputs = dict.fromkeys(["Scores", "BboxDeltas", "ImInfo", "Anchors", "Variances"], floats)
    outputs = {
        "RpnRois": floats,
        "RpnRoiProbs": floats,
        "RpnRoisLod": optional(ints),
        "RpnRoisNum": optional(ints),
    }

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return int(slot != "RpnRoisNum")

    def infer(
        self, scores: Spec, bbox_deltas: Spec, anchors: Spec, variances: Spec
    ) -> tuple[Spec, ...]:
        rois, probs, counts = self.checked(scores, bbox_deltas, anchors, variances)
        return rois, probs, counts.replace(dtype="int64"), counts

    def is_large(self, rois: Array, image: Array, normalized: bool) -> Array:
        return boxes.sides(rois).min(1) / image[2] + 1 >= max(self.min_size, 1)

    def run(
        self,
        scores_tensor: Tensor,
        bbox_deltas: Array,
        im_info: Array,
        anchors: Array,
        variances: Array,
    ) -> tuple[Tensor | Array, ...]:
        need(im_info.shape[1:] == (3,), "ImInfo must have the shape [batch, 3]")
        found = self.proposals(scores_tensor.data, bbox_deltas, im_info, anchors, variances)
        rois, probs = joined(found, [scores_tensor.spec.replace((-1, n)) for n in (4, 1)])
        (images,) = rois.spec.lod
        return rois, probs, images.ends.copy(), images.lengths.astype(np.int32)


class generate_proposals_v2(Proposing):
    """Paddle 2's form. ImShape is (height, width). An image with no box gets one of zeros."""

    inputs = dict.fromkeys(["Scores", "BboxDeltas", "ImShape", "Anchors", "Variances"], floats)
    outputs = {"RpnRois": floats, "RpnRoiProbs": floats, "RpnRoisNum": optional(ints)}
    pixel_offset: bool = True

    def infer(
        self, scores: Spec, bbox_deltas: Spec, anchors: Spec, variances: Spec
    ) -> tuple[Spec, ...]:
        return self.checked(scores, bbox_deltas, anchors, variances)

    def run(
        self,
        scores_tensor: Tensor,
        bbox_deltas: Array,
        im_shape: Array,
        anchors: Array,
        variances: Array,
    ) -> tuple[Tensor | Array, ...]:
        need(im_shape.ndim == 2 and im_shape.shape[1] >= 2, "ImShape must be [batch, 2]")
        normalized = not self.pixel_offset
        found = self.proposals(
            scores_tensor.data, bbox_deltas, im_shape, anchors, variances, normalized
        )
        found = [each if len(each[0]) else (np.zeros(4), np.zeros(1)) for each in found]
        rois, probs = joined(found, [scores_tensor.spec.replace((-1, n)) for n in (4, 1)])
        return rois, probs, rois.spec.lod[0].lengths.astype(np.int32)


class retinanet_detection_output(Suppressing):
    """Rows of (class from 1, score, box in the original image), best first, after NMS by class.

    Each level of the pyramid offers its `nms_top_k` best scores above `score_threshold`, or
    above 0 for the last level.
    """

    inputs = {**dict.fromkeys(["BBoxes", "Scores", "Anchors"], many(floats)), "ImInfo": floats}
    outputs = {"Out": floats}
    differentiable = False
    score_threshold: float
    nms_top_k: int
    nms_threshold: float
    nms_eta: float
    keep_top_k: int

    def infer(self, b_boxes: list[Spec], scores: list[Spec], anchors: list[Spec]) -> Spec:
        need(len(b_boxes) == len(scores) == len(anchors), "the inputs differ in their levels")
        same_dtype(*scores, *b_boxes, *anchors)
        return scores[0].replace((-1, 6), lod=())

    def detections(self, levels: list[tuple[Array, Array, Array]], image: Array) -> Array:
        offers = []
        for level, (deltas, scores, anchors) in enumerate(levels, 1):
            floor = self.score_threshold if level < len(levels) else 0
            anchor, label = np.divmod(
                ranked(scores.ravel(), floor, self.nms_top_k), scores.shape[1]
            )
            found = boxes.decode(deltas[anchor], anchors[anchor], False) / image[2]
            found = boxes.clip(found, *boxes.original_size(image))
            offers.append(np.column_stack([label + 1, scores[anchor, label], found]))
        rows = np.concatenate(offers).astype(image.dtype)
        rows = rows[np.lexsort((-rows[:, 1], rows[:, 0]))]
        classes = np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1)
        rule = self.nms_threshold, self.nms_eta, False
        rows = np.concatenate([own[self.suppress(own[:, 2:], *rule)] for own in classes])
        return rows[ranked(rows[:, 1], top_k=self.keep_top_k)]

    def run(
        self,
        b_boxes: list[Array],
        scores: list[Array],
        anchors: list[Array],
        im_info: Array,
        out_spec: Spec,
    ) -> tuple[Tensor, ...]:
        batch, levels = len(scores[0]), list(zip(b_boxes, scores, anchors))
        need(im_info.shape == (batch, 3), f"ImInfo must have the shape [{batch}, 3]")
        for deltas, score, anchor in levels:
            count = len(anchor)
            need(
                (deltas.shape, score.shape[:-1], anchor.shape)
                == ((batch, count, 4), (batch, count), (count, 4)),
                "a level must have BBoxes [batch, anchor, 4], Scores [batch, anchor, class] and "
                f"Anchors [anchor, 4], not {deltas.shape}, {score.shape} and {anchor.shape}",
            )
        found = (
            [self.detections([(d[i], s[i], a) for d, s, a in levels], image)]
            for i, image in enumerate(im_info.astype(out_spec.dtype))
        )
        return joined(found, [out_spec])


class box_decoder_and_assign(Op):
    """Decode each RoI's deltas for every class, and pick the box of its best class but class 0."""

    inputs = dict.fromkeys(["PriorBox", "PriorBoxVar", "TargetBox", "BoxScore"], floats)
    outputs = {"DecodeBox": floats, "OutputAssignBox": floats}
    differentiable = False
    box_clip: float = 4.135

    def infer(
        self, prior_box: Spec, prior_box_var: Spec, target_box: Spec, box_score: Spec
    ) -> tuple[Spec, Spec]:
        same_dtype(prior_box, prior_box_var, target_box, box_score)
        need_rows(prior_box, "PriorBox")
        need(shapes_fit(prior_box_var.shape, (4,)), "PriorBoxVar must have the shape [4]")
        need(target_box.ndim == box_score.ndim == 2, "TargetBox and BoxScore must be matrices")
        return target_box, prior_box

    def run(
        self, prior_box: Array, prior_box_var: Array, target_box: Array, box_score: Array
    ) -> tuple[Array, Array]:
        count, classes = box_score.shape
        need(
            len(prior_box) == count and target_box.shape == (count, 4 * classes),
            f"BoxScore needs {count} prior boxes, and a TargetBox of {[count, 4 * classes]}",
        )
        deltas = target_box.reshape(count, classes, 4) * prior_box_var
        decoded = boxes.decode(deltas, prior_box[:, None], False, self.box_clip)
        # Where no class scores above -1, class 0 wins, and stands for the prior box.
        scores = np.where((np.arange(classes) > 0) & (box_score > -1), box_score, -1)
        best = scores.argmax(1)
        assigned = np.where(best[:, None] > 0, decoded[np.arange(count), best], prior_box)
        return decoded.reshape(target_box.shape), assigned
