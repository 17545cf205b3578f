"""Moving RoIs between one list and the levels of a feature pyramid (FPN).

Paddle 2 passes each image's count of RoIs in a tensor, where Fluid has a LoD.
"""

from collections.abc import Mapping, Sized
from itertools import zip_longest

import numpy as np

from refluid.ops import Op, floats, ints, many, need, optional, same_dtype
from refluid.ops.detection import boxes
from refluid.ops.detection.suppression import ranked
from refluid.ops.regions.batches import by_image, need_rows
from refluid.values import UNKNOWN, Array, Level, Spec, Tensor, dense


def _grouped(rois: Array, owners: Array, batch: int) -> tuple[Tensor, Array]:
    """RoIs that are in the order of their images, with that LoD, and the images' counts."""
    counts = np.bincount(owners, minlength=batch)
    return dense(rois, (Level.from_lengths(counts),)), counts.astype(np.int32)


def _some_of(rois: Spec) -> tuple[Spec, Spec]:
    """The specs of what `_grouped` returns."""
    return rois.replace((-1, 4), lod=(UNKNOWN,) * len(rois.lod)), rois.replace((-1,), "int32", ())


class distribute_fpn_proposals(Op):
    """Send a RoI whose side is `refer_scale` to `refer_level`, and one twice as large a level up.

    RestoreIndex is each RoI's place in the concatenation of the levels.
    """

    inputs = {"FpnRois": floats, "RoisNum": optional(ints)}
    outputs = {
        "MultiFpnRois": many(floats),
        "RestoreIndex": ints,
        "MultiLevelRoIsNum": optional(many(ints)),
    }
    differentiable = False
    min_level: int
    max_level: int
    refer_level: int
    refer_scale: int
    pixel_offset: bool = True

    @property
    def levels(self) -> range:
        return range(self.min_level, self.max_level + 1)

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        if slot == "MultiLevelRoIsNum" and not inputs.get("RoisNum"):
            return 0
        return len(self.levels) if self.outputs[slot].many else 1

    def infer(self, fpn_rois: Spec) -> tuple[list[Spec], Spec, list[Spec]]:
        need_rows(fpn_rois, "FpnRois")
        need(self.levels, f"max_level is {self.max_level}, below min_level {self.min_level}")
        (rois, counts), count = _some_of(fpn_rois), len(self.levels)
        return [rois] * count, counts.replace((-1, 1)), [counts] * count

    def run(
        self, fpn_rois: Array, fpn_rois_spec: Spec, rois_num: Array | None
    ) -> tuple[list[Tensor], Array, list[Array]]:
        images = by_image(fpn_rois_spec, "FpnRois", counts=rois_num)
        is_box = (boxes.sides(fpn_rois) >= 0).all(1)
        scales = np.sqrt(np.where(is_box, boxes.areas(fpn_rois, not self.pixel_offset), 0))
        levels = np.floor(np.log2(scales / self.refer_scale + 1e-6) + self.refer_level)
        levels = np.nan_to_num(levels).clip(self.min_level, self.max_level)
        members = [np.flatnonzero(levels == level) for level in self.levels]
        groups = [_grouped(fpn_rois[own], images.owners[own], images.count) for own in members]
        restore = np.concatenate(members).argsort().astype(np.int32)[:, None]
        return [rois for rois, _ in groups], restore, [counts for _, counts in groups]


class collect_fpn_proposals(Op):
    """The `post_nms_topN` best RoIs of all levels and the whole batch, by image and then score."""

    inputs = {
        "MultiLevelRois": many(floats),
        "MultiLevelScores": many(floats),
        "MultiLevelRoIsNum": optional(many(ints)),
    }
    outputs = {"FpnRois": floats, "RoisNum": optional(ints)}
    differentiable = False
    post_nms_topN: int

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return int(slot == "FpnRois" or bool(inputs.get("MultiLevelRoIsNum")))

    def infer(
        self, multi_level_rois: list[Spec], multi_level_scores: list[Spec]
    ) -> tuple[Spec, Spec]:
        need(self.post_nms_topN >= 0, f"post_nms_topN is negative: {self.post_nms_topN}")
        need(len(multi_level_rois) == len(multi_level_scores), "each level needs RoIs and scores")
        same_dtype(*multi_level_rois, *multi_level_scores)
        for rois, scores in zip(multi_level_rois, multi_level_scores):
            need_rows(rois, "MultiLevelRois")
            need_rows(scores, "MultiLevelScores", 1)
        rois, counts = _some_of(multi_level_rois[0])
        # Fluid declares as many as there can be.
        return rois if multi_level_rois[0].known else rois.replace((self.post_nms_topN, 4)), counts

    def run(
        self,
        multi_level_rois_tensor: list[Tensor],
        multi_level_scores: list[Array],
        multi_level_rois_num: list[Array],
    ) -> tuple[Tensor, Array]:
        levels: list[Level] = []
        given = zip_longest(multi_level_rois_tensor, multi_level_scores, multi_level_rois_num)
        for rois, scores, counts in given:
            need(len(rois.data) == len(scores), f"{len(rois.data)} RoIs have {len(scores)} scores")
            batch = levels[0].count if levels else -1
            levels.append(by_image(rois.spec, "MultiLevelRois", batch, counts))
        owners = np.concatenate([level.owners for level in levels])
        scores = np.concatenate(multi_level_scores).ravel()
        # Of equal scores, Fluid takes the last first.
        best = len(scores) - 1 - ranked(scores[::-1], top_k=self.post_nms_topN)
        best = best[owners[best].argsort(kind="stable")]
        rois = np.concatenate([tensor.data for tensor in multi_level_rois_tensor])
        return _grouped(rois[best], owners[best], levels[0].count)
