"""SSD's prior boxes: the same few outlines round every cell of a feature map."""

import itertools
import math

import numpy as np

from refluid.ops import Op, constant, floats, need, numbers, tensors
from refluid.values import Array, Spec


class Priors(Op):
    """Boxes in fractions of the image, as [height, width, priors, 4], and their variances."""

    inputs = {"Input": numbers, "Image": tensors}
    outputs = {"Boxes": constant(floats), "Variances": constant(floats)}
    differentiable = False
    variances: list[float]
    clip: bool = True
    step_w: float = 0.0
    step_h: float = 0.0
    offset: float = 0.5

    def outlines(self, step: Array) -> Array:
        """[priors, 4], in pixels from a cell's centre. Cells are `step` (x, y) apart."""
        raise NotImplementedError

    def limits(self) -> tuple[list[float], list[float]]:
        """The least and the most that each coordinate may be."""
        return ([0] * 4, [1] * 4) if self.clip else ([-math.inf] * 4, [math.inf] * 4)

    def infer(self, input: Spec, image: Spec) -> tuple[Spec, Spec]:
        need(input.ndim == image.ndim == 4, "Input and Image must be [N, C, H, W]")
        need(
            len(self.variances) == 4 and min(self.variances) > 0,
            f"variances is {self.variances}, but must be four positive numbers",
        )
        need(min(self.step_w, self.step_h) >= 0, "a step cannot be negative")
        dtype = next(t for t in (input.dtype, image.dtype, np.dtype("f")) if t.kind == "f")
        boxes = input.replace([*input.shape[2:], len(self.outlines(np.ones(2))), 4], dtype, ())
        return boxes, boxes

    def run(self, input_spec: Spec, image_spec: Spec, boxes_spec: Spec) -> tuple[Array, Array]:
        (height, width), dtype = input_spec.shape[2:], boxes_spec.dtype
        extent, step = np.array(image_spec.shape[:1:-1], dtype), [self.step_w, self.step_h]
        steps = np.array(step if all(step) else extent / np.array([width, height], dtype), dtype)
        centers = (cells(height, width).astype(dtype) + self.offset) * steps
        boxes = np.tile(centers, 2)[:, :, None] + self.outlines(steps).astype(dtype)
        boxes = np.clip(boxes / np.tile(extent, 2), *np.array(self.limits(), dtype))
        boxes = boxes.reshape(boxes_spec.shape)
        return boxes, np.full(boxes.shape, self.variances, dtype)


def cells(height: int, width: int) -> Array:
    """[height, width, 2]: each cell's (x, y)."""
    return np.indices((height, width))[::-1].transpose(1, 2, 0)


def _outline(side: float, ratio: float = 1.0, x: float = 0.0, y: float = 0.0) -> list[float]:
    """A box round (x, y) with the area of a square, `ratio` times as wide as it is high."""
    half_width, half_height = side * math.sqrt(ratio) / 2, side / math.sqrt(ratio) / 2
    return [x - half_width, y - half_height, x + half_width, y + half_height]


def _need_positive(**lists: list[float] | list[int]) -> None:
    for name, values in lists.items():
        need(min(values, default=1) > 0, f"{name} is {values}, but must hold positive numbers")


class prior_box(Priors):
    """For each least size: a box for each aspect ratio, and a square between it and the largest."""

    min_sizes: list[float]
    max_sizes: list[float] = []
    aspect_ratios: list[float]
    flip: bool = True
    min_max_aspect_ratios_order: bool = False

    def infer(self, input: Spec, image: Spec) -> tuple[Spec, Spec]:
        least, most = self.min_sizes, self.max_sizes
        need(least, "min_sizes is empty")
        _need_positive(min_sizes=least, aspect_ratios=self.aspect_ratios)
        need(
            len(most) in (0, len(least)) and all(a < b for a, b in zip(least, most)),
            f"max_sizes is {most}, but must have a larger size for each of min_sizes, {least}",
        )
        return super().infer(input, image)

    def outlines(self, step: Array) -> Array:
        ratios, outlines = [1.0], []
        for ratio in self.aspect_ratios:
            if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        for least, most in itertools.zip_longest(self.min_sizes, self.max_sizes):
            group = [_outline(least, ratio) for ratio in ratios]
            if most:
                place = 1 if self.min_max_aspect_ratios_order else len(group)
                group.insert(place, _outline(math.sqrt(least * most)))
            outlines += group
        return np.array(outlines)


class density_prior_box(Priors):
    """Each size and ratio is repeated on a square grid within the cell, `density` to a side."""

    densities: list[int] = []
    fixed_sizes: list[float] = []
    fixed_ratios: list[float] = []
    flatten_to_2d: bool = False

    def infer(self, input: Spec, image: Spec) -> tuple[Spec, Spec]:
        sizes, densities = self.fixed_sizes, self.densities
        _need_positive(fixed_sizes=sizes, densities=densities, fixed_ratios=self.fixed_ratios)
        need(len(sizes) == len(densities), f"{len(sizes)} sizes have {len(densities)} densities")
        boxes, _ = super().infer(input, image)
        boxes = boxes.replace([-1, 4]) if self.flatten_to_2d else boxes
        return boxes, boxes

    def limits(self) -> tuple[list[float], list[float]]:
        one_sided = [0, 0, -math.inf, -math.inf], [math.inf, math.inf, 1, 1]
        return super().limits() if self.clip else one_sided

    def outlines(self, step: Array) -> Array:
        cell, outlines = int(step.sum() / 2), []
        for side, density in zip(self.fixed_sizes, self.densities):
            shifts = [(i + 0.5) * (cell // density) - cell / 2 for i in range(density)]
            grid = itertools.product(self.fixed_ratios, shifts, shifts)
            outlines += [_outline(side, ratio, x, y) for ratio, y, x in grid]
        return np.array(outlines).reshape(-1, 4)
