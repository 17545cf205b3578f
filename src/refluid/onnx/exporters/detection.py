"""Prior boxes, decoding, and non-maximum suppression: what SSD and YOLO need to serve."""

from typing import Any

import numpy as np

from refluid.ir import need
from refluid.onnx.graph import Term, arange, concat, constant, full, largest, ox, vector
from refluid.onnx.lod import Sequences, gather
from refluid.onnx.table import Regrouped, exports
from refluid.values import Spec


def _cells(x: Term, dtype: Any) -> Term:
    """[height, width, 2]: the (x, y) of each cell of a feature map."""
    shape = vector([x.sizes(2), 1])
    axes = arange(x.size(3)).unsqueeze(1), arange(x.size(2)).unsqueeze(1, 2)
    return concat([ox.Expand(each, shape) for each in axes], 2).cast(dtype)


def _corners(center: Term, sides: Term, extra: int = 0) -> Term:
    return concat([center - sides / 2, center + sides / 2 - extra], -1)


@exports("prior_box", "density_prior_box")
def _priors(op: Any, input: Term, image: Term, boxes: Spec) -> tuple[Term, Term]:
    extent, given = image.sizes(2).take([1, 0]).cast(boxes.dtype), [op.step_w, op.step_h]
    steps = extent.like(given) if all(given) else extent / input.sizes(2).take([1, 0])
    if op.type == "density_prior_box" and not all(given):  # its outlines depend on the step
        need(min(*input.shape[2:], *image.shape[2:]) > 0, "it needs steps, or a fixed image size")
        given = list(np.divide(image.shape[2:], input.shape[2:], dtype=boxes.dtype))
    centers = ((_cells(input, boxes.dtype) + op.offset) * steps).unsqueeze(2)
    found = (concat([centers] * 2, 3) + op.outlines(np.array(given))) / concat([extent] * 2)
    least, most = op.limits()
    found = found.at_least(least).at_most(most)
    found = found.reshape(-1, 4) if boxes.ndim == 2 else found
    return found, ox.Expand(found.like(op.variances), ox.Shape(found))


@exports("box_coder")
def _box_coder(op: Any, prior_box: Term, prior_box_var: Term | None, target_box: Term) -> Term:
    extra, axis = int(not op.box_normalized), 0 if op.encodes else op.axis
    variance = (prior_box_var or prior_box.like([op.variance or [1] * 4])).unsqueeze(axis)
    first, last = prior_box.unsqueeze(axis).split(2, 2)
    scale = last - first + extra
    center = first + scale / 2
    if op.encodes:
        first, last = target_box.unsqueeze(1).split(2, 2)
        ratios = ox.Abs((last - first + extra) / scale)
        return concat([((first + last) / 2 - center) / scale, ox.Log(ratios)], 2) / variance
    shift, logarithms = (variance * target_box).split(2, 2)
    return _corners(shift * scale + center, ox.Exp(logarithms) * scale, extra)


@exports("yolo_box", "yolo_box_v2")
def _yolo_box(op: Any, x: Term, img_size: Term) -> tuple[Term, Term]:
    anchors, images = len(op.anchors) // 2, x.size(0)
    head = x.cut(anchors, axis=1) if op.iou_aware else x
    head = head.reshape(images, anchors, 5 + op.class_num, x.sizes(2)).transpose(0, 1, 3, 4, 2)
    confidence = ox.Sigmoid(head.cut(4, 5, 4))
    if op.iou_aware:
        quality, share = ox.Sigmoid(x.cut(0, anchors, 1)).unsqueeze(4), op.iou_aware_factor
        confidence = confidence ** (1 - share) * quality**share

    extent = img_size.take([1, 0], 1).cast(x.dtype).unsqueeze(1, 2, 3)
    grid = vector([x.size(axis) for axis in op.grid_axes]).cast(x.dtype)
    shifts = ox.Sigmoid(head.cut(0, 2, 4)) * op.scale_x_y - (op.scale_x_y - 1) / 2
    sides = ox.Exp(head.cut(2, 4, 4)) * np.reshape(op.anchors, (anchors, 1, 1, 2))
    center = (_cells(x, x.dtype) + shifts) * extent / grid
    boxes = _corners(center, sides * extent / (grid * op.downsample_ratio))
    if op.clip_bbox:
        first, last = boxes.split(2, 4)
        boxes = concat([first.at_least(0), last.at_most(extent - 1)], 4)
    scores, kept = confidence * ox.Sigmoid(head.cut(5, axis=4)), confidence >= op.conf_thresh
    count = x.size(2) * x.size(3) * anchors
    return (
        boxes.where(kept).reshape(images, count, 4),
        scores.where(kept).reshape(images, count, op.class_num),
    )


def _among_best(scores: Term, count: int, axis: int) -> Term:
    """Marks that many along an axis. Ties go to the first."""
    _, places = largest(scores, scores.size(axis).at_most(count), axis)
    marks, ones = (full(ox.Shape(each), n, np.int64) for n, each in enumerate((scores, places)))
    return ox.ScatterElements(marks, places, ones, axis=axis) > 0


def _survivors(op: Any, boxes: Term, scores: Term) -> Term:
    """Rows of (image, label, place), by image, then by label, then best first."""
    eligible = ~arange(scores.size(1)).equals(op.background_label).unsqueeze(1)
    if op.nms_top_k >= 0:
        eligible &= _among_best(scores, op.nms_top_k, 2)
    return ox.NonMaxSuppression(
        (boxes if op.normalized else boxes + np.array([0, 0, 1, 1])).cast(np.float32),
        scores.where(eligible, -np.inf).cast(np.float32),
        scores.size(2),
        constant([min(max(op.nms_threshold, 0), 1)], np.float32),
        constant([op.score_threshold], np.float32),
        dtype=np.int64,
    )


@exports("multiclass_nms", "multiclass_nms2", "multiclass_nms3")
def _multiclass_nms(op: Any, b_boxes: Term, scores: Term) -> Any:
    need(
        scores.ndim == 3 and b_boxes.shape[2:] == (4,),
        "its classes must share their boxes, which must have four coordinates",
    )
    need(op.nms_eta >= 1 or op.nms_threshold <= 0.5, "its threshold must be a constant: nms_eta=1")
    found = _survivors(op, b_boxes, scores)
    owned = arange(scores.size(0)).unsqueeze(1).equals(found.take(0, 1))
    images = Sequences(owned.cast(np.int64).reduce("Sum", 1))
    if op.keep_top_k >= 0:
        padded = gather(ox.GatherND(scores, found), images.grid, -np.inf)
        kept = images.unpad(_among_best(padded, op.keep_top_k, 1))
        found, images = ox.Compress(found, kept, axis=0), images.filtered(kept)

    image, label, place = found.split(3, 1)
    score = ox.GatherND(scores, found).unsqueeze(1)
    rows = concat(
        [label.cast(scores.dtype), score, ox.GatherND(b_boxes, concat([image, place], 1))], 1
    )
    index = (image * scores.size(2) + place).cast(np.int32)
    if op.type == "multiclass_nms3":
        return rows, index, images.lengths.cast(np.int32)
    if op.type == "multiclass_nms2":
        return Regrouped(rows, [images]), Regrouped(index, [images])
    return _or_marker(rows, images)


def _or_marker(rows: Term, images: Sequences) -> Regrouped:
    """With no rows, the one sequence [[-1]]."""
    none = 1 - images.total.at_most(1)
    numbers = concat([rows.reshape(-1), full(none, -1, rows.dtype)])
    lengths = concat([images.lengths.cut(0, images.count * (1 - none)), full(none, 1, np.int64)])
    return Regrouped(numbers.reshape(images.total + none, -1), [Sequences(lengths)])
