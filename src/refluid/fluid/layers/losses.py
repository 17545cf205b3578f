"""Loss functions."""

from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import Variable, in_dygraph_mode
from refluid.fluid.initializer import Constant
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.activations import square
from refluid.fluid.layers.elementwise import equal
from refluid.fluid.layers.products import matmul
from refluid.fluid.layers.reductions import reduce_mean, reduce_sum
from refluid.ops import apply

__all__ = [
    "bpr_loss", "center_loss", "cos_sim", "cross_entropy", "dice_loss", "hsigmoid", "huber_loss",
    "kldiv_loss", "label_smooth", "log_loss", "margin_rank_loss", "mse_loss", "npair_loss",
    "rank_loss", "sigmoid_cross_entropy_with_logits", "smooth_l1", "softmax_with_cross_entropy",
    "square_error_cost", "teacher_student_sigmoid_loss",
]  # fmt: skip


def cross_entropy(
    input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100
) -> Variable:
    """`-log(input[label])` for probabilities over the last axis.

    With `soft_label`, the label is a distribution too. A label of `ignore_index` costs nothing.
    """
    op_type = "cross_entropy" if soft_label else "cross_entropy2"
    return apply(op_type, X=input, Label=label, soft_label=soft_label, ignore_index=ignore_index)


def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """`cross_entropy` of the softmax along `axis`; with `return_softmax`, also that softmax."""
    softmax, loss = apply(
        "softmax_with_cross_entropy",
        Logits=logits,
        Label=label,
        soft_label=soft_label,
        ignore_index=ignore_index,
        axis=axis,
    )
    return (loss, softmax) if return_softmax else loss


def sigmoid_cross_entropy_with_logits(
    x: Variable,
    label: Variable,
    ignore_index: int = -100,
    name: str | None = None,
    normalize: bool = False,
) -> Variable:
    """The cross entropy of each `sigmoid(x)`; with `normalize`, over the labels not ignored."""
    return apply(
        "sigmoid_cross_entropy_with_logits",
        name,
        X=x,
        Label=label,
        ignore_index=ignore_index,
        normalize=normalize,
    )


def log_loss(
    input: Variable, label: Variable, epsilon: float = 1e-4, name: str | None = None
) -> Variable:
    """`-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)`."""
    return apply("log_loss", name, Predicted=input, Labels=label, epsilon=epsilon)


def teacher_student_sigmoid_loss(
    input: Variable,
    label: Variable,
    soft_max_up_bound: float = 15.0,
    soft_max_lower_bound: float = -15.0,
) -> Variable:
    """The cross entropy of `sigmoid(input)` with a click, plus that with a teacher's score.

    A label is the click, 0 or 1, plus the score. Without a score, it is -2 or -1.
    """
    op_type = "teacher_student_sigmoid_loss"
    layer = LayerHelper(op_type)
    return layer.apply(
        op_type,
        out=layer.create_variable(dtype=layer.to_variable(input).dtype),
        X=input,
        Label=label,
        soft_max_up_bound=soft_max_up_bound,
        soft_max_lower_bound=soft_max_lower_bound,
    )


def kldiv_loss(
    x: Variable, target: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """`target * (log(target) - x)`, reduced by "none", "batchmean", "mean" or "sum"."""
    return apply("kldiv_loss", name, X=x, Target=target, reduction=reduction)


def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """`(1 - epsilon) * label + epsilon * prior_dist`, where the prior is uniform by default."""
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon is {epsilon}, but must be from 0 to 1")
    smoothed = apply("label_smooth", name, X=label, PriorDist=prior_dist, epsilon=epsilon)
    if not in_dygraph_mode():
        label.stop_gradient = True
    return smoothed


def square_error_cost(input: Variable, label: Variable) -> Variable:
    """`(input - label) ** 2`."""
    layer = LayerHelper("square_error_cost")
    return layer.apply("square", X=layer.apply("elementwise_sub", X=input, Y=label))


def mse_loss(input: Variable, label: Variable) -> Variable:
    """The mean of `(input - label) ** 2`."""
    return reduce_mean(square_error_cost(input, label))


def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """Half the square of each error up to `delta`, continued as a line."""
    return apply("huber_loss", X=input, Y=label, delta=delta)


def smooth_l1(
    x: Variable,
    y: Variable,
    inside_weight: Variable | None = None,
    outside_weight: Variable | None = None,
    sigma: float | None = None,
) -> Variable:
    """The sum over each row of `|x - y|`, rounded off to a parabola within `1 / sigma ** 2`.

    `inside_weight` multiplies the differences, and `outside_weight` the terms of the sum.
    """
    weights = {"InsideWeight": inside_weight, "OutsideWeight": outside_weight}
    return apply("smooth_l1_loss", None, None, X=x, Y=y, sigma=sigma, **weights)


def cos_sim(X: Variable, Y: Variable) -> Variable:
    """The cosine of the angle between each row of X and that of Y, or Y's only row."""
    return apply("cos_sim", X=X, Y=Y)


def bpr_loss(input: Variable, label: Variable, name: str | None = None) -> Variable:
    """The mean of `-log(sigmoid(input[label] - input[j]))` over the other classes j."""
    return apply("bpr_loss", name, X=input, Label=label)


def rank_loss(
    label: Variable, left: Variable, right: Variable, name: str | None = None
) -> Variable:
    """The cross entropy of `sigmoid(left - right)` with the chance that left ranks higher."""
    return apply("rank_loss", name, Label=label, Left=left, Right=right)


def margin_rank_loss(
    label: Variable, left: Variable, right: Variable, margin: float = 0.1, name: str | None = None
) -> Variable:
    """`max(0, margin - label * (left - right))`. A label is 1 if left ranks higher, else -1."""
    return apply("margin_rank_loss", name, Label=label, X1=left, X2=right, margin=margin)


def dice_loss(
    input: Variable, label: Variable, epsilon: float = 0.00001, name: str | None = None
) -> Variable:
    """One less the mean Dice overlap of each sample's probabilities with its labels."""
    hot, axes = layers.one_hot(label, input.shape[-1]), range(1, len(input.shape))
    overlap = reduce_sum(input * hot, axes)
    sizes = reduce_sum(input, axes) + reduce_sum(hot, axes)
    return reduce_mean(1 - overlap * 2 / (sizes + epsilon))


def npair_loss(
    anchor: Variable, positive: Variable, labels: Variable, l2_reg: float = 0.002
) -> Variable:
    """The cross entropy of each anchor's similarities with the positives of its class.

    A quarter of `l2_reg` times the mean squared norms of the embeddings is added.
    """
    count = labels.shape[0]
    labels = layers.reshape(labels, [count, 1])
    if count >= 0:
        labels = layers.expand(labels, [1, count])
    alike = equal(labels, layers.transpose(labels, [1, 0])).astype(anchor.dtype)
    alike.stop_gradient = True
    shares = alike / reduce_sum(alike, 1, keep_dim=True)
    norms = [reduce_mean(reduce_sum(square(rows), 1)) for rows in (anchor, positive)]
    penalty: Any = (norms[0] + norms[1]) * 0.25 * l2_reg
    costs = softmax_with_cross_entropy(matmul(anchor, positive, transpose_y=True), shares, True)
    return penalty + reduce_mean(reduce_sum(shares * costs, 0))


def center_loss(
    input: Variable,
    label: Variable,
    num_classes: int,
    alpha: float | Variable,
    param_attr: Any,
    update_center: bool = True,
) -> Variable:
    """Half the squared distance of each row from the center of its class.

    With `update_center`, each run moves the centers towards their rows at the rate `alpha`.
    """
    layer = LayerHelper("center_loss", input=input)
    centers = layer.create_parameter(param_attr, [num_classes, input.shape[1]], input.dtype)
    centers.stop_gradient = True
    if not isinstance(alpha, Variable):
        # Fluid's name, so that its checkpoints load. Each layer sets it just before its use.
        rate = layer.create_variable(
            name="centerloss_alpha", shape=[1], dtype="float32", persistable=True
        )
        Constant(alpha)(rate, rate.block)
        rate.stop_gradient, alpha = True, rate
    _, loss, _ = layer.apply(
        "center_loss",
        out={"CentersOut": centers},
        X=input,
        Label=label,
        Centers=centers,
        CenterUpdateRate=alpha,
        cluster_num=num_classes,
        need_update=update_center,
    )
    return loss


def hsigmoid(
    input: Variable,
    label: Variable,
    num_classes: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
    path_table: Variable | None = None,
    path_code: Variable | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Variable:
    """The cross entropy of the choices that lead down a binary tree to each label.

    With `is_custom`, `path_table` lists each row's nodes and `path_code` its choices,
    `num_classes` counts the nodes, and `is_sparse` gives the weight a sparse gradient.
    """
    if any((given is not None) != bool(is_custom) for given in (path_table, path_code)):
        raise ValueError("hsigmoid: give all of is_custom, path_table and path_code, or none")
    if num_classes is None or num_classes < (1 if is_custom else 2):
        raise ValueError(f"hsigmoid: a tree cannot be made with num_classes {num_classes}")
    layer = LayerHelper("hierarchical_sigmoid", input=input, name=name)
    dtype, nodes = layer.input_dtype(), num_classes if is_custom else num_classes - 1
    weight = layer.create_parameter(param_attr, [nodes, input.shape[1]], dtype)
    bias = layer.create_parameter(bias_attr, [nodes, 1], dtype, is_bias=True)
    out, scores = (layer.create_variable_for_type_inference(dtype) for _ in range(2))
    paths = {"Label": label, "PathTable": path_table, "PathCode": path_code}
    layer.append_op(
        "hierarchical_sigmoid",
        {"X": input, "W": weight, "Bias": bias, **paths},
        # Nothing writes W_Out, but Fluid refuses to load a model without it.
        {"Out": out, "PreOut": scores, "W_Out": weight},
        {"num_classes": num_classes, "is_sparse": bool(is_custom and is_sparse)},
    )
    return out
