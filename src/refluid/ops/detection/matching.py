"""Choosing what each prior box should learn: overlaps, matches, hard negatives and targets."""

import numpy as np

from refluid.ops import Op, floats, ints, need, numbers, optional, same_dtype, sequences
from refluid.ops.detection.boxes import pairwise_iou
from refluid.ops.detection.coding import need_boxes
from refluid.values import Array, Level, Spec, Tensor, dense
from refluid.values.lod import UNKNOWN

_LEAST_SIMILARITY = 1e-6
_MANY_ROWS = 130  # from here on, Fluid matches any similarity above 0


class iou_similarity(Op):
    """The intersection over union of each box of X with each box of Y."""

    inputs = {"X": floats, "Y": floats}
    differentiable = False
    box_normalized: bool = True

    def infer(self, x: Spec, y: Spec) -> Spec:
        need_boxes(X=x, Y=y)
        same_dtype(x, y)
        return x.replace([x.shape[0], y.shape[0]])

    def run(self, x: Array, y: Array) -> Array:
        return pairwise_iou(x, y, self.box_normalized, epsilon=1e-10)


def greedy_matches(similarity: Array, least: float) -> Array:
    """Each column's row, or -1, when the most similar pair that is left is taken again and again.

    A row and a column that prefer each other are sure to be taken, so all such go at once.
    Ties go to the first column, and then to the first row.
    """
    matches = np.full_like(similarity, -1, np.int32, shape=similarity.shape[1])
    left = np.where(similarity >= least, similarity, 0)
    rows = np.flatnonzero(left.any(1))
    while len(rows):
        columns = left[rows].argmax(1)
        mutual = left[:, columns].argmax(0) == rows
        matches[columns[mutual]] = rows[mutual]
        left[rows[mutual]], left[:, columns[mutual]] = 0, 0
        rows = np.flatnonzero(left.any(1))
    return matches


class bipartite_match(Op):
    """For each image, give each row its own column. `per_prediction` then matches the others."""

    inputs = {"DistMat": floats}
    outputs = {"ColToRowMatchIndices": ints, "ColToRowMatchDist": floats}
    differentiable = False
    match_type: str = "bipartite"
    dist_threshold: float = 0.5

    def infer(self, dist_mat: Spec) -> tuple[Spec, Spec]:
        need(dist_mat.ndim == 2, "DistMat must be a matrix")
        need(
            self.match_type in ("bipartite", "per_prediction"),
            f"match_type is {self.match_type!r}, not bipartite or per_prediction",
        )
        images = dist_mat.lod[-1].count if dist_mat.lod else 1 if dist_mat.known else -1
        similarities = dist_mat.replace([images, dist_mat.shape[1]], lod=())
        return similarities.replace(dtype="int32"), similarities

    def run(self, dist_mat: Array, dist_mat_spec: Spec) -> tuple[Array, Array]:
        images = dist_mat_spec.lod[-1] if dist_mat_spec.lod else Level([0, len(dist_mat)])
        matches = np.full_like(dist_mat, -1, np.int32, shape=(images.count, dist_mat.shape[1]))
        similarities = np.zeros_like(matches, dist_mat.dtype)
        for image in np.flatnonzero(images.lengths).tolist():
            similarity = dist_mat[images.starts[image] : images.ends[image]]
            rows = greedy_matches(similarity, _LEAST_SIMILARITY * (len(similarity) < _MANY_ROWS))
            if self.match_type == "per_prediction":
                near = similarity >= max(self.dist_threshold, _LEAST_SIMILARITY)
                best = np.where(near, similarity, 0).argmax(0)
                rows = np.where((rows < 0) & near.any(0), best, rows)
            matches[image] = rows
            similarities[image] = np.where(rows < 0, 0, similarity[rows, np.arange(len(rows))])
        return matches, similarities


class target_assign(Op):
    """Give each prior the row of X that it matched, with weight 1. Negatives also weigh 1.

    X is [rows, priors or 1, K], and its LoD says which rows belong to each image.
    """

    inputs = {"X": numbers, "MatchIndices": ints, "NegIndices": optional(ints)}
    outputs = {"Out": numbers, "OutWeight": floats}
    differentiable = False
    mismatch_value: int = 0

    def infer(self, x: Spec, match_indices: Spec, neg_indices: Spec | None) -> tuple[Spec, Spec]:
        need(x.ndim == 3, "X must be [rows, priors or 1, K]")
        need(match_indices.ndim == 2, "MatchIndices must be [images, priors]")
        need(not neg_indices or neg_indices.shape[1:] == (1,), "NegIndices must be one column")
        out = x.replace([*match_indices.shape, x.shape[2]], lod=())
        return out, out.replace([*match_indices.shape, 1], "float32")

    def run(
        self,
        x: Array,
        match_indices: Array,
        neg_indices: Array | None,
        x_spec: Spec,
        neg_indices_spec: Spec,
    ) -> tuple[Array, Array]:
        (count, priors), level = match_indices.shape, sequences(x_spec)
        need(level.count >= count, f"X has {level.count} images, but MatchIndices has {count}")
        matched = match_indices >= 0
        images, columns = np.nonzero(matched)
        starts, ends = (np.asarray(each, like=x)[images] for each in (level.starts, level.ends))
        rows = starts + match_indices[matched]
        need((rows < ends).all(), "MatchIndices names a row that its image does not have")
        out = np.full_like(x, self.mismatch_value, shape=(count, priors, x.shape[2]))
        out[matched], weight = x[rows, columns % x.shape[1]], matched.astype(np.float32)
        if neg_indices is not None:
            negatives, columns = sequences(neg_indices_spec, "NegIndices"), neg_indices[:, 0]
            need(negatives.count == count, f"NegIndices has {negatives.count} images, not {count}")
            need(((columns >= 0) & (columns < priors)).all(), f"NegIndices must be below {priors}")
            out[negatives.owners, columns] = self.mismatch_value
            weight[negatives.owners, columns] = 1
        return out, weight[..., None]


class mine_hard_examples(Op):
    """Choose the unmatched priors with the greatest losses, for each image.

    `max_negative` takes `neg_pos_ratio` of them for each match. `hard_example` takes the
    `sample_size` worst of all priors, and drops the matches that are not among them.
    """

    inputs = {
        "ClsLoss": floats,
        "LocLoss": optional(floats),
        "MatchIndices": ints,
        "MatchDist": floats,
    }
    outputs = {"NegIndices": ints, "UpdatedMatchIndices": ints}
    differentiable = False
    neg_pos_ratio: float = 1.0
    neg_dist_threshold: float = 0.5
    sample_size: int = 0
    mining_type: str = "max_negative"

    def infer(
        self, cls_loss: Spec, loc_loss: Spec | None, match_indices: Spec, match_dist: Spec
    ) -> tuple[Spec, Spec]:
        need(
            all(each.ndim == 2 for each in (cls_loss, loc_loss, match_indices, match_dist) if each),
            "every input must be [images, priors]",
        )
        if self.mining_type == "max_negative":
            need(self.neg_pos_ratio > 0, "neg_pos_ratio must be positive")
            need(0 < self.neg_dist_threshold < 1, "neg_dist_threshold must be between 0 and 1")
        else:
            need(self.mining_type == "hard_example", "mining_type is max_negative or hard_example")
            need(self.sample_size > 0, "sample_size must be positive")
        return match_indices.replace([-1, 1], "int32", (UNKNOWN,)), match_indices.replace(lod=())

    def run(
        self, cls_loss: Array, loc_loss: Array | None, match_indices: Array, match_dist: Array
    ) -> tuple[Tensor, Array]:
        given = [each for each in (cls_loss, loc_loss, match_dist) if each is not None]
        need(all(each.shape == match_indices.shape for each in given), "the shapes must be equal")
        matched = match_indices >= 0
        if self.mining_type == "max_negative":
            eligible = ~matched & (match_dist < self.neg_dist_threshold)
            quota = matched.sum(1, np.float32, keepdims=True) * self.neg_pos_ratio // 1
            chosen = eligible & _greatest(np.where(eligible, cls_loss, -np.inf), quota)
            updated = match_indices.copy()
        else:
            losses = cls_loss if loc_loss is None else cls_loss + loc_loss
            chosen = _greatest(losses, self.sample_size)
            updated = np.where(matched & ~chosen, -1, match_indices)
        negatives = chosen & ~matched
        columns = np.nonzero(negatives)[1].astype(np.int32)
        return dense(columns[:, None], (Level.from_lengths(negatives.sum(1)),)), updated


def _greatest(losses: Array, count: Array | int) -> Array:
    """Marks that many in each row. Ties go to the first."""
    order, chosen = np.argsort(-losses, 1, kind="stable"), np.empty_like(losses, bool)
    ranks = np.arange(losses.shape[1], like=losses)
    chosen[np.arange(len(losses))[:, None], order] = ranks < count
    return chosen
