"""YOLOv3's head. For each anchor and cell it predicts (x, y, w, h, objectness, classes...)."""

from typing import NamedTuple

import numpy as np

from refluid.ops import (
    Op,
    constant,
    fits,
    floats,
    ints,
    need,
    optional,
    same_dtype,
    scratch,
    shapes_fit,
    size,
)
from refluid.ops.detection.boxes import corners, iou, pairwise_iou
from refluid.ops.math.special import logistic, softplus
from refluid.values import Array, Spec

_IGNORED = -1  # in the objectness mask. Background is 0, and an object is its score
_LEAST_SCORE = 1e-5  # a box with less counts as background
_LEAST_SIDE = 1e-6  # a box with less is padding


class Head(Op):
    """What decoding and the loss share. `anchors` lists widths and heights, in pixels."""

    class_num: int
    anchors: list[int] = []
    downsample_ratio: int = 32
    scale_x_y: float = 1.0

    def need_head(self, x: Spec, anchors: int, extra: int = 0) -> None:
        need(self.anchors and len(self.anchors) % 2 == 0, "anchors must list (width, height) pairs")
        need(self.class_num > 0, f"class_num is {self.class_num}, but must be positive")
        channels = anchors * (5 + extra + self.class_num)
        need(
            shapes_fit(x.shape, (-1, channels, -1, -1)),
            f"X must be [N, {channels}, H, W] for {anchors} anchors and {self.class_num} classes",
        )

    def by_anchor(self, x: Array) -> Array:
        """A view, as [images, anchors, height, width, 5 + classes]."""
        (count, channels, height, width), entries = x.shape, 5 + self.class_num
        return x.reshape(count, channels // entries, entries, height, width).transpose(
            0, 1, 3, 4, 2
        )

    def anchor_sides(self, like: Array) -> Array:
        return np.asarray(self.anchors, like.dtype, like=like).reshape(-1, 2)

    def shifts(self, logits: Array) -> Array:
        """Where a centre is within its cell."""
        return logistic(logits) * self.scale_x_y - (self.scale_x_y - 1) / 2


class yolo_box(Head):
    """Boxes in the pixels of ImgSize (height, width), and class scores. Doubtful ones are zeros.

    With `iou_aware`, X starts with a channel for each anchor that predicts the box's quality.
    """

    inputs, outputs = {"X": floats, "ImgSize": ints}, {"Boxes": floats, "Scores": floats}
    differentiable = False
    conf_thresh: float = 0.01
    clip_bbox: bool = True
    iou_aware: bool = False
    iou_aware_factor: float = 0.5
    grid_axes = (2, 2)  # whose sizes divide x and y. Fluid takes the height for both

    def infer(self, x: Spec, img_size: Spec) -> tuple[Spec, Spec]:
        anchors = len(self.anchors) // 2
        self.need_head(x, anchors, self.iou_aware)
        need(shapes_fit(img_size.shape, (x.shape[0], 2)), "ImgSize must be [N, 2]")
        boxes = x.replace([x.shape[0], size([anchors, *x.shape[2:]]), 4], lod=())
        return boxes, boxes.replace([*boxes.shape[:2], self.class_num])

    def run(
        self, x: Array, img_size: Array, boxes_spec: Spec, scores_spec: Spec
    ) -> tuple[Array, Array]:
        qualities = len(self.anchors) // 2 * self.iou_aware
        head, share = self.by_anchor(x[:, qualities:]), self.iou_aware_factor
        confidence = logistic(head[..., 4])
        if self.iou_aware:
            confidence = confidence ** (1 - share) * logistic(x[:, :qualities]) ** share
        kept = ~(confidence < self.conf_thresh)
        (images, anchors, rows, columns), logits = np.nonzero(kept), head[kept]

        extent = img_size[images, ::-1].astype(x.dtype)
        grid = np.asarray([x.shape[axis] for axis in self.grid_axes], x.dtype, like=x)
        center = np.stack([columns, rows], 1).astype(x.dtype) + self.shifts(logits[:, :2])
        sides = np.exp(logits[:, 2:4]) * self.anchor_sides(x)[anchors]
        found = corners(center * extent / grid, sides * extent / (grid * self.downsample_ratio))
        if self.clip_bbox:
            found[:, :2], found[:, 2:] = np.fmax(found[:, :2], 0), np.fmin(found[:, 2:], extent - 1)

        classes = logistic(logits[:, 5:])
        classes *= confidence[kept][:, None]

        boxes, scores = (np.zeros_like(x, shape=spec.shape) for spec in (boxes_spec, scores_spec))
        places = kept.reshape(boxes.shape[:2])
        boxes[places], scores[places] = found, classes
        return boxes, scores


class yolo_box_v2(yolo_box):
    """Paddle 2's `yolo_box`, which is also right for a grid that is not square."""

    grid_axes = (3, 2)


def near_any(boxes: Array, truths: Array, threshold: float) -> Array:
    """Which boxes overlap one of the true boxes by more than the threshold."""
    return np.count_nonzero(pairwise_iou(boxes, truths) > threshold, axis=1) > 0


class Objects(NamedTuple):
    """The true boxes that this head must find, one to a row."""

    cells: tuple[Array, ...]  # image, anchor, row and column
    targets: Array  # for each of the cell's predictions
    weights: Array  # of each one's loss; 0 for objectness


class yolov3_loss(Head):
    """Each image's loss. GTBox is (x, y, width, height) in fractions of the image, zero-padded.

    A true box belongs to the anchor most like it in shape, and counts if that is in `anchor_mask`.
    Other predictions are background, unless they overlap a true box by over `ignore_thresh`.
    """

    inputs = {
        "X": floats,
        "GTBox": constant(floats),
        "GTLabel": ints,
        "GTScore": optional(constant(floats)),
    }
    outputs = {"Loss": floats, "ObjectnessMask": scratch, "GTMatchMask": scratch}
    anchor_mask: list[int] = []
    ignore_thresh: float = 0.7
    use_label_smooth: bool = True
    near_any = staticmethod(near_any)

    def infer(
        self, x: Spec, gt_box: Spec, gt_label: Spec, gt_score: Spec | None
    ) -> tuple[Spec, Spec, Spec]:
        self.need_head(x, len(self.anchor_mask))
        same_dtype(x, gt_box, gt_score)
        count, _, height, width = x.shape
        need(fits(height, width), f"the grid is {height} by {width}, but must be square")
        need(
            all(0 <= anchor < len(self.anchors) // 2 for anchor in self.anchor_mask),
            f"anchor_mask is {self.anchor_mask}, but there are {len(self.anchors) // 2} anchors",
        )
        need(shapes_fit(gt_box.shape, (count, -1, 4)), "GTBox must be [N, boxes, 4]")
        for slot, each in {"GTLabel": gt_label, "GTScore": gt_score}.items():
            need(not each or shapes_fit(each.shape, gt_box.shape[:2]), f"{slot} must be [N, boxes]")
        loss = x.replace([count], lod=())
        mask = loss.replace([count, len(self.anchor_mask), height, width])
        return loss, mask, loss.replace(gt_box.shape[:2], "int32")

    def run(
        self, x: Array, gt_box: Array, gt_label: Array, gt_score: Array | None
    ) -> tuple[Array, Array, Array]:
        head, real = self.by_anchor(x), gt_box[..., 2:].min(-1) >= _LEAST_SIDE
        matches = np.where(real, self._best_anchors(gt_box, x.shape[2]), -1)
        cells, targets, weights = self._objects(x, gt_box, gt_label, gt_score, matches)
        mask = self._ignored(head, gt_box, real)
        mask[cells] = 1 if gt_score is None else gt_score[matches >= 0]

        objectness = head[..., 4]
        wanted, weight = _objectness_targets(mask)
        loss = ((softplus(objectness) - objectness * wanted) * weight).sum((1, 2, 3))
        logits = head[cells]
        costs = softplus(logits) - logits * targets
        costs[:, 2:4] = np.abs(logits - targets)[:, 2:4]
        np.add.at(loss, cells[0], (costs * weights).sum(1))
        return loss, mask, matches

    def backward(
        self,
        x: Array,
        gt_box: Array,
        gt_label: Array,
        gt_score: Array | None,
        objectness_mask: Array,
        gt_match_mask: Array,
        d_loss: Array,
    ) -> Array:
        d_x = np.zeros_like(x, order="C")
        head, d_head = self.by_anchor(x), self.by_anchor(d_x)
        wanted, weight = _objectness_targets(objectness_mask)
        d_head[..., 4] = (logistic(head[..., 4]) - wanted) * weight * d_loss.reshape(-1, 1, 1, 1)
        cells, targets, weights = self._objects(x, gt_box, gt_label, gt_score, gt_match_mask)
        logits = head[cells]
        errors = logistic(logits) - targets
        errors[:, 2:4] = np.where(logits > targets, 1, -1)[:, 2:4]
        np.add.at(d_head, cells, errors * weights * d_loss.reshape(-1, 1)[cells[0]])
        return d_x

    def _best_anchors(self, gt_box: Array, grid: int) -> Array:
        """For each true box, its anchor's place in `anchor_mask`, or -1."""
        sides = gt_box[..., None, 2:], self.anchor_sides(gt_box) / (grid * self.downsample_ratio)
        truths, anchors = (corners(np.zeros_like(each), each) for each in sides)
        best = iou(truths, anchors).argmax(-1)
        mask = self.anchor_mask
        places = [mask.index(i) if i in mask else -1 for i in range(len(self.anchors) // 2)]
        return np.asarray(places, np.int32, like=gt_box)[best]

    def _ignored(self, head: Array, gt_box: Array, real: Array) -> Array:
        """The objectness mask, before the objects are marked in it."""
        grid, truths = head.shape[2], corners(gt_box[..., :2], gt_box[..., 2:])
        steps = np.arange(grid, dtype=head.dtype, like=head)
        center = self.shifts(head[..., :2])
        center[..., 0] += steps
        center[..., 1] += steps[:, None]
        anchors = self.anchor_sides(head)[self.anchor_mask][:, None, None]
        sides = np.exp(head[..., 2:4]) * anchors / (grid * self.downsample_ratio)
        mask = np.zeros_like(head, shape=head.shape[:4], order="C")
        for image, boxes in enumerate(corners(center / grid, sides)):
            near = self.near_any(
                boxes.reshape(-1, 4), truths[image, real[image]], self.ignore_thresh
            )
            mask[image, near.reshape(mask.shape[1:])] = _IGNORED
        return mask

    def _objects(
        self, x: Array, gt_box: Array, gt_label: Array, gt_score: Array | None, matches: Array
    ) -> Objects:
        ours, grid = matches >= 0, x.shape[2]
        boxes, anchors = gt_box[ours], matches[ours]
        center = boxes[:, :2] * grid
        need(
            ((center > -1) & (center < grid + 1)).all(),
            "a centre in GTBox is outside the image; give (x, y, width, height) as fractions of it",
        )
        cell = np.minimum(center.astype(np.int64), grid - 1)
        sides = self.anchor_sides(x)[self.anchor_mask][anchors]
        smoothing = min(1 / self.class_num, 1 / 40) * self.use_label_smooth
        is_label = gt_label[ours][:, None] == np.arange(self.class_num, like=x)

        targets = np.zeros_like(x, shape=(len(boxes), 5 + self.class_num))
        targets[:, :2] = center - cell
        targets[:, 2:4] = np.log(boxes[:, 2:] * (grid * self.downsample_ratio) / sides)
        targets[:, 5:] = np.where(is_label, 1 - smoothing, smoothing)
        weights = np.ones_like(targets)
        weights[:, :4], weights[:, 4] = (
            2 - boxes[:, 2:3] * boxes[:, 3:],
            0,
        )  # small boxes count more
        if gt_score is not None:
            weights *= gt_score[ours][:, None]
        return Objects((np.nonzero(ours)[0], anchors, cell[:, 1], cell[:, 0]), targets, weights)


def _objectness_targets(mask: Array) -> tuple[Array, Array]:
    """Whether there is an object, and how much that counts."""
    is_object = mask > _LEAST_SCORE
    return is_object, np.where(is_object, mask, mask > _IGNORED / 2)
