"""Normalisation layers."""

from types import SimpleNamespace
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.initializer import Constant, Normal
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.windows import LAYOUTS, one_of
from refluid.fluid.param_attr import ParamAttr
from refluid.ops import apply, shapes

__all__ = [
    "affine_channel",
    "batch_norm",
    "data_norm",
    "group_norm",
    "inplace_abn",
    "instance_norm",
    "l2_normalize",
    "layer_norm",
    "lrn",
    "spectral_norm",
]


def _channels(input: Variable, layout: str) -> int:
    one_of("data_layout", layout, LAYOUTS[2])
    return input.shape[1 if layout == "NCHW" else -1]


def _scale_and_bias(
    layer: LayerHelper, width: int, scale: Any = True, bias: Any = True
) -> dict[str, Any]:
    """Those of the two that are wanted, starting as ones and zeros."""
    dtype, made = layer.input_dtype(), {}
    if scale:
        made["Scale"] = layer.create_parameter(
            layer.param_attr, [width], dtype, default_initializer=Constant(1.0)
        )
    if bias:
        made["Bias"] = layer.create_parameter(layer.bias_attr, [width], dtype, is_bias=True)
    assert all(parameter is not None for parameter in made.values()), (
        f"{layer.layer_type}: param_attr and bias_attr cannot be False"
    )
    return made


def _unnamed(layer: LayerHelper, *slots: str) -> dict[str, Any]:
    """Outputs for the layers that do not name theirs after themselves."""
    return {slot: layer.create_variable(stop_gradient=slot not in ("Y", "Out")) for slot in slots}


def _normalize_batch(
    layer: LayerHelper, given: SimpleNamespace, in_place: bool, **attrs: Any
) -> Variable:
    width = _channels(layer.input(), given.data_layout)
    parameters = _scale_and_bias(layer, width)
    out = {"Y": given.input if in_place else None}
    for slot, name, start in (
        ("Mean", given.moving_mean_name, 0.0),
        ("Variance", given.moving_variance_name, 1.0),
    ):
        attr = ParamAttr(
            name,
            Constant(start),
            trainable=False,
            do_model_average=given.do_model_average_for_mean_and_var,
        )
        parameters[slot] = out[f"{slot}Out"] = layer.create_parameter(
            attr, [width], given.input.dtype
        )
        parameters[slot].stop_gradient = True
    for name in "momentum", "epsilon", "is_test", "use_global_stats", "data_layout":
        attrs[name] = getattr(given, name)
    return layer.apply_all(layer.layer_type, out=out, X=given.input, **parameters, **attrs)["Y"]


def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Standardise each channel over the batch, then scale and shift it.

    Training keeps running statistics, which `is_test` and `use_global_stats` use instead.
    """
    given = SimpleNamespace(**locals())
    layer = LayerHelper("batch_norm", **vars(given))
    return layer.append_activation(_normalize_batch(layer, given, in_place))


def inplace_abn(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
    act_alpha: float = 1.0,
) -> Variable:
    """`batch_norm` and then `act`, "leaky_relu" or "elu", written over `input`."""
    given = SimpleNamespace(**locals())
    assert act in (None, "identity", "leaky_relu", "elu"), f"inplace_abn has no activation {act!r}"
    layer = LayerHelper("inplace_abn", **vars(given))
    return _normalize_batch(layer, given, True, activation=act, alpha=act_alpha)


def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Standardise over the axes from `begin_norm_axis` on, then scale and shift each element."""
    layer = LayerHelper("layer_norm", **locals())
    width = shapes.size(layer.input().shape[begin_norm_axis:])
    parameters = _scale_and_bias(layer, width, scale, shift)
    return layer.append_activation(
        layer.apply(
            "layer_norm", X=input, **parameters, epsilon=epsilon, begin_norm_axis=begin_norm_axis
        )
    )


def group_norm(
    input: Variable,
    groups: int,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Standardise each image's `groups` runs of channels.

    It has a scale only if `param_attr` is given, and a bias only if `bias_attr` is.
    """
    layer = LayerHelper("group_norm", **locals())
    parameters = _scale_and_bias(
        layer, _channels(layer.input(), data_layout), param_attr, bias_attr
    )
    out = _unnamed(layer, "Mean", "Variance", "Y")
    attrs = {"groups": groups, "epsilon": epsilon, "data_layout": data_layout}
    return layer.append_activation(
        layer.apply("group_norm", out=out, X=input, **parameters, **attrs)
    )


def instance_norm(
    input: Variable,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Variable:
    """Standardise each channel of each image, then scale and shift it."""
    layer = LayerHelper("instance_norm", **locals())
    parameters = _scale_and_bias(layer, layer.input().shape[1])
    return layer.apply("instance_norm", X=input, **parameters, epsilon=epsilon)


def data_norm(
    input: Variable,
    act: str | None = None,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Variable:
    """Standardise rows by stored sums. `param_attr` is a dict of their first values.

    Its keys are "batch_size", "batch_sum", "batch_square", "scale_w" and "bias".
    """
    layer = LayerHelper("data_norm", **locals())
    width, starts = (
        _channels(layer.input(), data_layout),
        param_attr if isinstance(param_attr, dict) else {},
    )
    wanted = [("scale_w", "scale_w", 1.0), ("bias", "bias", 0.0)] * enable_scale_and_shift + [
        ("BatchSize", "batch_size", 1e4),
        ("BatchSum", "batch_sum", 0.0),
        ("BatchSquareSum", "batch_square_sum", 1e4),
    ]
    parameters = {}
    for slot, suffix, default in wanted:
        start = starts.get(suffix.replace("square_sum", "square"), default)
        attr = ParamAttr(f"{name or 'dn'}.{suffix}", Constant(float(start)))
        parameters[slot] = layer.create_parameter(attr, [width], input.dtype)
    out = _unnamed(layer, "Means", "Scales") | ({"Y": input} if in_place else _unnamed(layer, "Y"))
    attrs = {
        "epsilon": epsilon,
        "slot_dim": slot_dim,
        "enable_scale_and_shift": enable_scale_and_shift,
    }
    return layer.append_activation(
        layer.apply("data_norm", out=out, X=input, **parameters, **attrs)
    )


def spectral_norm(
    weight: Variable,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
    name: str | None = None,
) -> Variable:
    """`weight` over its largest singular value, as a matrix whose rows are its axis `dim`."""
    layer = LayerHelper("spectral_norm", **locals())
    rows = layer.input("weight").shape[dim]
    u, v = (
        layer.create_parameter(None, [length], weight.dtype, default_initializer=Normal())
        for length in (rows, shapes.size(weight.shape) // rows)
    )
    u.stop_gradient = v.stop_gradient = True
    attrs = {"dim": dim, "power_iters": power_iters, "eps": eps}
    return layer.apply(
        "spectral_norm", out=_unnamed(layer, "Out"), Weight=weight, U=u, V=v, **attrs
    )


def lrn(
    input: Variable,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 0.0001,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """`input / (k + alpha * s) ** beta`, where s sums the squares of `n` nearby channels."""
    one_of("data_format", data_format, LAYOUTS[2])
    if isinstance(input, Variable) and len(input.shape) != 4:
        raise ValueError(f"lrn takes a tensor of rank 4, not {list(input.shape)}")
    return apply("lrn", name, X=input, n=n, k=k, alpha=alpha, beta=beta, data_format=data_format)


def l2_normalize(
    x: Variable, axis: int | None, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """x scaled to a length of one along `axis`."""
    layer = LayerHelper("l2_normalize", name=name)
    axis = 0 if len(x.shape) == 1 else 1 if axis is None else axis
    return layer.apply("norm", X=x, axis=axis, epsilon=epsilon)


def affine_channel(
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Variable:
    """`act(x * scale + bias)`, with one scale and one bias for each channel."""
    layer = LayerHelper("affine_channel", **locals())
    return layer.append_activation(
        layer.apply("affine_channel", X=x, Scale=scale, Bias=bias, data_layout=data_layout)
    )
