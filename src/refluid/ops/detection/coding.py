"""Operators that convert boxes: to and from deltas, into the image, and from offsets."""

import numpy as np

from refluid.ops import Op, fits, floats, need, optional, same_dtype, sequences, shapes_fit
from refluid.ops.detection.boxes import centers, clip, decode, original_size, sides
from refluid.ops.detection.priors import cells
from refluid.values import Array, Spec


def need_boxes(**inputs: Spec) -> None:
    """Refuse an input that is not a list of boxes."""
    for slot, spec in inputs.items():
        need(shapes_fit(spec.shape, (-1, 4)), f"{slot} must be [boxes, 4], not {list(spec.shape)}")


class box_coder(Op):
    """Encode every target against every prior, or decode deltas whose priors lie along an axis.

    In decoding, `axis` is the one of the first two along which a prior is repeated.
    """

    inputs = {"PriorBox": floats, "PriorBoxVar": optional(floats), "TargetBox": floats}
    outputs = {"OutputBox": floats}
    differentiable = False
    code_type: str = "encode_center_size"
    box_normalized: bool = True
    axis: int = 0
    variance: list[float] = []

    @property
    def encodes(self) -> bool:
        return self.code_type == "encode_center_size"

    def infer(self, prior_box: Spec, prior_box_var: Spec | None, target_box: Spec) -> Spec:
        need(
            self.encodes or self.code_type == "decode_center_size",
            f"code_type is {self.code_type!r}, not encode_center_size or decode_center_size",
        )
        need(self.axis in (0, 1), f"axis is {self.axis}, but must be 0 or 1")
        same_dtype(target_box, prior_box, prior_box_var)
        if self.encodes:
            need_boxes(TargetBox=target_box)
            return target_box.replace([target_box.shape[0], prior_box.shape[0], 4])
        need(target_box.ndim == 3, "to decode, TargetBox must be [N, M, 4]")
        return target_box.replace(lod=prior_box.lod) if self.axis else target_box

    def run(self, prior_box: Array, prior_box_var: Array | None, target_box: Array) -> Array:
        # Programs declare the priors' shapes loosely, so those are checked only here.
        need(prior_box.shape[1:] == (4,), "PriorBox must be [boxes, 4]")
        need(len(self.variance) in (0, 4), f"variance has {len(self.variance)} numbers, not 4")
        if prior_box_var is None:
            variance = np.asarray([self.variance or [1] * 4], prior_box.dtype, like=prior_box)
        else:
            need(not self.variance, "give PriorBoxVar or variance, not both")
            need(prior_box_var.shape == prior_box.shape, "PriorBoxVar must be shaped like PriorBox")
            variance = prior_box_var
        if self.encodes:
            return self._encoded(target_box[:, None], prior_box) / variance
        found = target_box.shape[1 - self.axis], target_box.shape[2]
        need(found == prior_box.shape, f"TargetBox does not fit {len(prior_box)} prior boxes")
        variance, priors = (np.expand_dims(each, self.axis) for each in (variance, prior_box))
        return decode(variance * target_box, priors, self.box_normalized)

    def _encoded(self, targets: Array, priors: Array) -> Array:
        """Unlike in `encode`, a target's centre is midway between its corners, even in pixels."""
        normalized, middles = self.box_normalized, (targets[..., :2] + targets[..., 2:]) / 2
        scale = sides(priors, normalized)
        shift = (middles - centers(priors, normalized)) / scale
        return np.concatenate([shift, np.log(np.abs(sides(targets, normalized) / scale))], -1)


class box_clip(Op):
    """Keep each image's boxes inside it, at its size before resizing."""

    inputs, outputs = {"Input": floats, "ImInfo": floats}, {"Output": floats}
    differentiable = False

    def infer(self, input: Spec, im_info: Spec) -> Spec:
        if input.known and im_info.known:
            need(input.ndim > 1 and input.shape[-1] == 4, "Input must be [boxes, ..., 4]")
            need(im_info.shape[1:] == (3,), "ImInfo must have rows of (height, width, scale)")
        return input

    def run(self, input: Array, im_info: Array, input_spec: Spec) -> Array:
        images = sequences(input_spec, "Input")
        need(images.count <= len(im_info), f"ImInfo has too few rows for {images.count} images")
        each_box = im_info[images.owners].reshape(len(input), *[1] * (input.ndim - 2), 3)
        return clip(input, *original_size(each_box))


class polygon_box_transform(Op):
    """EAST's geometry map: from offsets to coordinates, with x and y in alternate channels."""

    inputs, outputs = {"Input": floats}, {"Output": floats}
    differentiable = False
    STRIDE = 4  # pixels between cells

    def infer(self, input: Spec) -> Spec:
        need(
            input.ndim == 4 and fits(input.shape[1], input.shape[1] // 2 * 2),
            "Input must be [N, C, H, W], with an even number of channels",
        )
        return input.replace(lod=())

    def run(self, input: Array) -> Array:
        grid = cells(*input.shape[2:]).transpose(2, 0, 1) * self.STRIDE
        return (
            np.asarray(np.tile(grid, (input.shape[1] // 2, 1, 1)), input.dtype, like=input) - input
        )
