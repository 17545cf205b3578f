"""The masks that Mask R-CNN is trained to predict, drawn from polygons."""

import numpy as np

from refluid.ops import Op, floats, ints, need, same_dtype
from refluid.ops.detection import boxes
from refluid.ops.regions.batches import by_image, joined, need_rows, split
from refluid.ops.regions.roi_targets import per_class
from refluid.values import Array, Level, Spec, Tensor

FINE = 5  # COCO traces outlines on a grid so much finer than the pixels
FARTHEST = 1 << 17  # pixels of a mask. It bounds the work of tracing one edge


def rasterize(points: Array, polygons: Level, size: int) -> Array:
    """[polygon, size, size]: which pixels are inside, exactly as COCO's tools decide it."""
    need(
        (abs(points) < FARTHEST).all(), "a polygon or its RoI is not finite, or they are far apart"
    )
    corners = (points.astype(np.float64) * FINE + 0.5).astype(np.int64)
    following = (polygons.positions + 1) % polygons.lengths[polygons.owners]
    ends = corners[polygons.starts[polygons.owners] + following]
    # Walk each edge forwards along its longer axis, one fine pixel at a time.
    spans = abs(ends - corners)
    edges, axis = np.arange(len(corners)), spans.argmax(1)
    backwards = (corners > ends)[edges, axis, None]
    first, last = np.where(backwards, ends, corners), np.where(backwards, corners, ends)
    steps = Level.from_lengths(spans.max(1))
    edge, slopes = steps.owners, (last - first) / steps.lengths.clip(1)[:, None]
    before, after = (
        (first[edge] + slopes[edge] * (steps.positions[:, None] + k) + 0.5).astype(np.int64)
        for k in (0, 1)
    )
    # A step over the middle of a column turns it on or off from there down.
    x, y = np.minimum(before, after).T
    turns = (before[:, 0] != after[:, 0]) & (x % FINE == FINE // 2) & (x >= 0) & (x < size * FINE)
    rows = (-((FINE // 2 - y[turns]) // FINE)).clip(0, size)
    toggles = np.zeros((polygons.count, size + 1, size), np.uint8)
    np.add.at(toggles, (polygons.owners[edge[turns]], rows, x[turns] // FINE), 1)
    return toggles.cumsum(1, np.uint8)[:, :size] % 2 == 1


class generate_mask_labels(Op):
    """For each foreground RoI, the mask of the object whose outline's box it overlaps most.

    GtSegms holds points, with a LoD of images, objects and polygons. MaskInt32 is
    [RoI, class * resolution * resolution], and -1 under the other classes. An image without
    foreground gives one RoI whose masks are all -1.
    """

    inputs = {
        "ImInfo": floats,
        "GtClasses": ints,
        "IsCrowd": ints,
        "GtSegms": floats,
        "Rois": floats,
        "LabelsInt32": ints,
    }
    outputs = {"MaskRois": floats, "RoiHasMaskInt32": ints, "MaskInt32": ints}
    differentiable = False
    num_classes: int
    resolution: int

    def infer(self, im_info: Spec, gt_segms: Spec, rois: Spec) -> tuple[Spec, ...]:
        need_rows(im_info, "ImInfo", 3)
        need_rows(gt_segms, "GtSegms", 2)
        need_rows(rois, "Rois")
        same_dtype(rois, im_info, gt_segms)
        need(min(self.num_classes, self.resolution) > 0, "it needs classes and a resolution")
        return self.specs(rois)

    def specs(self, rois: Spec) -> tuple[Spec, ...]:
        width = self.num_classes * self.resolution**2
        return rois.replace((-1, 4)), *(rois.replace((-1, n), "int32") for n in (1, width))

    def masks(self, rois: Array, candidates: Array, segments: Tensor) -> Array:
        """[RoI, resolution, resolution]. `candidates` are among the objects of the whole batch."""
        size, (_, objects, polygons) = self.resolution, segments.spec.lod
        masks = np.zeros((len(rois), size, size), np.int32)
        if not len(rois):
            return masks
        need(len(candidates), "an image has foreground RoIs, but no object that is not a crowd")
        outlines, places = Level(polygons.offsets[objects.offsets]).select(candidates)
        lowest, highest = (np.full((len(candidates), 2), v, rois.dtype) for v in (np.inf, 0))
        np.minimum.at(lowest, outlines.owners, segments.data[places])
        np.maximum.at(highest, outlines.owners, segments.data[places])
        nearest = boxes.pairwise_iou(rois, np.hstack([lowest, highest]), False).argmax(1)

        by_roi, chosen = objects.select(candidates[nearest])
        by_polygon, places = polygons.select(chosen)
        frames = rois[by_roi.owners[by_polygon.owners]]
        points = (segments.data[places] - frames[:, :2]) * size / np.maximum(boxes.sides(frames), 1)
        np.maximum.at(masks, by_roi.owners, rasterize(points, by_polygon, size).astype(np.int32))
        return masks

    def run(
        self,
        im_info: Array,
        gt_classes_tensor: Tensor,
        is_crowd_tensor: Tensor,
        gt_segms_tensor: Tensor,
        rois_tensor: Tensor,
        labels_int32_tensor: Tensor,
    ) -> tuple[Tensor, ...]:
        batch, lod, found = len(im_info), gt_segms_tensor.spec.lod, []
        need(
            len(lod) == 3 and lod[0] == by_image(gt_classes_tensor.spec, "GtClasses"),
            "GtSegms needs a LoD of three levels, the first of which is that of GtClasses",
        )
        truths = split(batch, GtClasses=gt_classes_tensor, IsCrowd=is_crowd_tensor)
        regions = split(batch, Rois=rois_tensor, LabelsInt32=labels_int32_tensor)
        for i, ((classes, is_crowd), (rois, labels)) in enumerate(zip(truths, regions)):
            scale, labels = im_info[i, 2], labels.ravel()
            is_candidate = (classes.ravel() > 0) & (is_crowd.ravel() == 0)
            candidates = lod[0].starts[i] + np.flatnonzero(is_candidate)
            chosen = np.flatnonzero(labels > 0)
            masks = self.masks(rois[chosen] / scale, candidates, gt_segms_tensor)
            chosen = chosen if len(chosen) else np.arange(len(rois))[:1]
            targets = per_class(masks, labels[chosen], self.num_classes, fill=-1)
            found.append([rois[chosen] / scale * scale, chosen, targets])
        return joined(found, self.specs(rois_tensor.spec))
