"""Running totals from which click-through metrics follow."""

from refluid.fluid import layers
from refluid.fluid.framework import Variable
from refluid.fluid.initializer import Constant
from refluid.fluid.layer_helper import LayerHelper

__all__ = ["ctr_metric_bundle"]


def ctr_metric_bundle(input: Variable, label: Variable) -> tuple[Variable, ...]:
    """Six totals over all runs, from predicted probabilities and labels of the same shape.

    They add up the squared errors, the absolute errors, the predictions, their sigmoids, the
    labels and the rows.
    """
    assert input.shape == label.shape, f"input is {input.shape} but label is {label.shape}"
    layer = LayerHelper("ctr_metric_bundle")
    input, label = layers.cast(input, "float32"), layers.cast(label, "float32")
    error = input - label
    ones = layers.fill_constant_batch_size_like(label, [-1, 1], "float32", 1)
    totals = []
    for terms in (layers.abs(error), error * error, input, layers.sigmoid(input), label, ones):
        total = layer.create_global_variable(True, dtype="float32", shape=[1], stop_gradient=True)
        layer.set_variable_initializer(total, Constant(0.0))
        totals.append(
            layer.apply("elementwise_add", X=layers.reduce_sum(terms), Y=total, out=total)
        )
    return totals[1], totals[0], *totals[2:]
