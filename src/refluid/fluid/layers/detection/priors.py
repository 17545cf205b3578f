"""SSD's prior boxes, and the head that predicts a box and a class for each."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.data_feeder import check_variable_and_dtype
from refluid.fluid.framework import Variable
from refluid.fluid.framework.operator import as_list
from refluid.fluid.layers.convolutions import conv2d
from refluid.fluid.layers.creation import frozen
from refluid.fluid.layers.detection.boxes import check_floats, check_types
from refluid.fluid.layers.shaping import concat, flatten, reshape, transpose
from refluid.ops import apply

__all__ = ["density_prior_box", "multi_box_head", "prior_box"]


def _need_list(name: str, given: Any, length: int) -> None:
    if not isinstance(given, list | tuple) or len(given) != length:
        raise ValueError(f"{name} must be a list or tuple of {length}, not {given!r:.60}")


def _priors(op_type: str, name: str | None, steps: Sequence[float], **arguments: Any) -> Any:
    _need_list("steps", steps, 2)
    return apply(op_type, name, step_w=steps[0], step_h=steps[1], **arguments)


def prior_box(
    input: Variable,
    image: Variable,
    min_sizes: Any,
    max_sizes: Sequence[float] | None = None,
    aspect_ratios: Any = [1.0],
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = [0.0, 0.0],
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, Variable]:
    """Boxes round each cell of `input`, as [H, W, priors, 4] in fractions of `image`; variances.

    Sizes and `steps` (x, y) are in the image's pixels. Steps of 0 spread the cells over it.
    """
    check_variable_and_dtype(input, "input", ["uint8", "int8", "float32", "float64"], "prior_box")
    has_max = max_sizes is not None and len(max_sizes) and max_sizes[0] > 0
    return _priors(
        "prior_box",
        name,
        steps,
        Input=input,
        Image=image,
        min_sizes=as_list(min_sizes),
        max_sizes=max_sizes if has_max else None,
        aspect_ratios=as_list(aspect_ratios),
        variances=variance,
        flip=flip,
        clip=clip,
        offset=offset,
        min_max_aspect_ratios_order=min_max_aspect_ratios_order,
    )


def density_prior_box(
    input: Variable,
    image: Variable,
    densities: Any = None,
    fixed_sizes: Any = None,
    fixed_ratios: Any = None,
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    clip: bool = False,
    steps: Sequence[float] = [0.0, 0.0],
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """As `prior_box`, with each size repeated in a cell on a grid of its density."""
    lists = {"fixed_sizes": fixed_sizes, "fixed_ratios": fixed_ratios}
    check_floats("density_prior_box", input=input)
    check_types("density_prior_box", (list, tuple), densities=densities, **lists)
    _need_list("densities", densities, len(fixed_sizes))
    return _priors(
        "density_prior_box",
        name,
        steps,
        Input=input,
        Image=image,
        densities=list(map(int, densities)),
        **lists,
        variances=variance,
        clip=clip,
        offset=offset,
        flatten_to_2d=flatten_to_2d,
    )


def multi_box_head(
    inputs: Sequence[Variable],
    image: Variable,
    base_size: int,
    num_classes: int,
    aspect_ratios: Any,
    min_ratio: Any = None,
    max_ratio: Any = None,
    min_sizes: Any = None,
    max_sizes: Any = None,
    steps: Sequence[float] | None = None,
    step_w: Sequence[float] | None = None,
    step_h: Sequence[float] | None = None,
    offset: float = 0.5,
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    flip: bool = True,
    clip: bool = False,
    kernel_size: int = 1,
    pad: int = 0,
    stride: int = 1,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, Variable, Variable, Variable]:
    """Deltas [N, priors, 4], logits [N, priors, classes], the priors, and their variances.

    The lists have an entry for each feature map. With three maps or more, the sizes may instead
    rise from `min_ratio` to `max_ratio` percent of `base_size`. One map's results stay unshaped.
    """
    if not isinstance(inputs, list | tuple):
        raise ValueError("inputs must be a list or tuple of feature maps")
    count = len(inputs)
    if count <= 2:
        for sizes in min_sizes, max_sizes:
            assert sizes is not None and len(sizes) == count, "give each map its min and max size"
    elif min_sizes is None and max_sizes is None:
        rise = (max_ratio - min_ratio) // (count - 2)
        percents = range(min_ratio, max_ratio + 1, rise)
        min_sizes = [base_size * percent / 100 for percent in (10, *percents)]
        max_sizes = [base_size * (percent + rise) / 100 for percent in (20 - rise, *percents)]
    lists = {"aspect_ratios": aspect_ratios or None, "steps": steps}
    for label, given in (lists | {"step_w": step_w, "step_h": step_h}).items():
        if given is not None:
            _need_list(label, given, count)
    step_w, step_h = steps or step_w, steps or step_h

    def predict(features: Variable, channels: int) -> Variable:
        planes = conv2d(features, channels, kernel_size, stride, pad)
        return flatten(transpose(planes, [0, 2, 3, 1]))

    deltas, logits, priors = [], [], []
    for i, features in enumerate(inputs):
        ratios = [] if aspect_ratios is None else aspect_ratios[i]
        step = [step_w[i], step_h[i]] if step_w and step_h else [0.0, 0.0]
        options = variance, flip, clip, step, offset, None, min_max_aspect_ratios_order
        priors.append(
            prior_box(features, image, min_sizes[i], as_list(max_sizes[i]), ratios, *options)
        )
        deltas.append(predict(features, priors[i][0].shape[2] * 4))
        logits.append(predict(features, priors[i][0].shape[2] * num_classes))
    if count == 1:
        return deltas[0], logits[0], *priors[0]
    rows = [[flatten(each, 3) for each in pair] for pair in priors]
    boxes, variances = (frozen(concat(list(parts))) for parts in zip(*rows))
    return (
        reshape(concat(deltas, 1), [0, -1, 4]),
        reshape(concat(logits, 1), [0, -1, num_classes]),
        boxes,
        variances,
    )
