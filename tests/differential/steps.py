"""The steps that random programs are made of. Runs on Python 3.7 with Fluid, and on refluid.

A step takes a `Builder` and one of its values, and returns a new value, or None if it does not
apply. Steps choose by the sizes that the builder tracks and never by what an engine declares, so
a seed gives the same program on both. They avoid the cases in docs/compatibility.md.
"""

from collections import namedtuple

import numpy as np
import paddle.fluid as fluid

layers = fluid.layers

# In `shape`, the first size is "batch" for one row per sample, or "steps" for rows under a LoD.
Value = namedtuple("Value", "variable shape")
STEPS = []


def step(weight=1, ranks=(2, 3, 4), rows=("batch", "steps"), static=False):
    def register(function):
        STEPS.extend([(function, ranks, rows, static)] * weight)
        return function

    return register


def resized(x, variable, axis, size):
    return Value(variable, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def without(x, variable, axis):
    return Value(variable, x.shape[:axis] + x.shape[axis + 1 :])


def integer(value):
    return layers.fill_constant([1], "int64", value)


@step(3)
def activation(b, x):
    name = b.pick(
        "tanh", "sigmoid", "softsign", "softplus", "sin", "cos", "gelu", "elu", "swish", "stanh",
        "logsigmoid", "atan", "softmax", "relu", "leaky_relu", "hard_sigmoid", "abs", "selu",
    )  # fmt: skip
    return Value(getattr(layers, name)(x.variable), x.shape)


@step(3)
def with_number(b, x):
    v, n = x.variable, b.pick(2, -1, 0.5, 1.5, -0.25)
    form = b.pick(
        lambda: v + n, lambda: n + v, lambda: v - n, lambda: n - v, lambda: v * n, lambda: n * v,
        lambda: v / n, lambda: -v, lambda: n / (v * v + 1), lambda: (v * v + 1) ** n,
        lambda: 1.5**v, lambda: layers.scale(v, n, 0.5, b.pick(True, False)),
        lambda: layers.clip(v, -0.37, 0.61), lambda: (v > 0.123).astype(b.dtype) * v,
    )  # fmt: skip
    return Value(form(), x.shape)


@step(4)
def with_variable(b, x):
    v, y = x.variable, b.like(x).variable
    form = b.pick(
        lambda: v + y, lambda: v - y, lambda: v * y, lambda: v / (y * y + 1),
        lambda: layers.elementwise_max(v, y + 0.013), lambda: layers.sums([v, y, v]),
        lambda: layers.square_error_cost(v, y),
        lambda: v + y.astype("float64" if b.static else b.dtype),
        lambda: v * layers.reduce_mean(y), lambda: v - layers.reduce_mean(y, -1, True),
    )  # fmt: skip
    return Value(form(), x.shape)


@step(3)
def broadcast(b, x):
    first = b.axis(x)
    last = b.between(first, len(x.shape) - 1)
    y = b.parameter(x.shape[first : last + 1])
    if last == len(x.shape) - 1 and b.pick(True, False):
        return Value(b.pick(lambda: x.variable * y, lambda: x.variable - y)(), x.shape)
    layer = b.pick(layers.elementwise_add, layers.elementwise_sub, layers.elementwise_mul)
    return Value(layer(x.variable, y, first, b.pick(None, "tanh", "relu")), x.shape)


@step(2, static=True)
def scaled_by_row(b, x):
    """In a program, an operand whose first size is -1 lines up with the first axis."""
    return Value(x.variable * layers.reduce_mean(x.variable, [*range(1, len(x.shape))]), x.shape)


@step(3, static=True)
def fc(b, x):
    leading, size = b.axis(x), b.between(1, 5)
    inputs = b.pick(x.variable, [x.variable, b.like(x).variable])
    act, bias = b.pick(None, "tanh", "relu", "softmax"), b.pick(b.attr(), False)
    attr = [b.attr(), b.attr()] if isinstance(inputs, list) else b.attr()
    return Value(layers.fc(inputs, size, leading, attr, bias, act), (*x.shape[:leading], size))


@step(2)
def matmul(b, x):
    size, transposed = b.between(1, 4), b.pick(True, False)
    weight = b.parameter((size, x.shape[-1]) if transposed else (x.shape[-1], size))
    product = layers.matmul(x.variable, weight, False, transposed, b.pick(1.0, 0.5))
    return Value(product, (*x.shape[:-1], size))


@step(ranks=(3, 4), rows=("batch",))
def attention(b, x):
    scores = layers.softmax(layers.matmul(x.variable, b.like(x).variable, transpose_y=True))
    return Value(layers.matmul(scores, x.variable), x.shape)


@step(2)
def reduction(b, x):
    layer, axis = b.pick(layers.reduce_sum, layers.reduce_mean), b.axis(x)
    dim = b.pick(axis, [axis], axis - len(x.shape))
    if len(x.shape) == 2 or b.pick(True, False):
        return resized(x, layer(x.variable, dim, True), axis, 1)
    return without(x, layer(x.variable, dim), axis)


@step(3)
def subscript(b, x):
    axis = b.axis(x)
    before, size = (slice(None),) * axis, x.shape[axis]
    start = b.between(0, size - 1)
    if len(x.shape) > 2 and b.pick(True, False):
        return without(x, x.variable[(*before, b.pick(start, start - size))], axis)
    end = b.between(start + 1, size)
    span = b.pick(slice(start, end), slice(start, None), slice(None, end), slice(start - size, 99))
    return resized(x, x.variable[(*before, span)], axis, len(range(size)[span]))


@step(2)
def reshape(b, x):
    size = int(np.prod(x.shape[1:]))
    factor = b.pick(*[n for n in range(1, size + 1) if size % n == 0])
    sizes = b.pick([size], [factor, size // factor], [1, factor, size // factor])
    shapes = [[-1, *sizes], [0, *sizes], [0, *sizes[:-1], -1]][: 3 if b.static else 2]
    if b.static and x.shape[0] == "batch":
        shapes[2] = [layers.shape(x.variable)[0], *sizes]
    else:
        del shapes[2:]
    return Value(layers.reshape(x.variable, b.pick(*shapes)), (x.shape[0], *sizes))


@step(ranks=(3, 4), rows=("batch",))
def transpose(b, x):
    order = [0, *(1 + int(axis) for axis in b.random.permutation(len(x.shape) - 1))]
    return Value(layers.transpose(x.variable, order), tuple(x.shape[axis] for axis in order))


@step(2)
def concat_and_split(b, x):
    axis = b.axis(x)
    joined = layers.concat([x.variable, b.like(x).variable], b.pick(axis, axis - len(x.shape)))
    size = b.between(1, 2 * x.shape[axis] - 1)
    return resized(x, layers.split(joined, [-1, size], axis)[1], axis, size)


@step(ranks=(2, 3), rows=("batch",))
def stack(b, x):
    axis = b.between(1, len(x.shape))
    if b.pick(True, False):
        out = layers.stack([x.variable, b.like(x).variable], axis)
    else:
        times = [2 if each == axis else 1 for each in range(len(x.shape) + 1)]
        out = layers.expand(layers.unsqueeze(x.variable, [axis]), times)
    return Value(out, (*x.shape[:axis], 2, *x.shape[axis:]))


@step(rows=("batch",))
def along_axis(b, x):
    axis, v = b.axis(x), x.variable
    form = b.pick(
        lambda: layers.cumsum(v, axis, b.pick(True, False), b.pick(True, False)),
        lambda: layers.reverse(v, axis),
        lambda: layers.softmax(v, axis=axis),
        lambda: layers.l2_normalize(v, axis, 0.1),
    )
    return Value(form(), x.shape)


@step()
def dropout(b, x):
    kind = b.pick("downgrade_in_infer", "upscale_in_train")
    return Value(layers.dropout(x.variable, 0.25, False, b.between(1, 99), None, kind), x.shape)


@step(2, static=True)
def normalization(b, x):
    attrs = {"epsilon": 1e-3, "param_attr": b.attr(), "bias_attr": b.attr()}
    if x.shape[0] == "steps" or b.pick(True, False):
        return Value(layers.layer_norm(x.variable, begin_norm_axis=b.axis(x), **attrs), x.shape)
    return Value(layers.batch_norm(x.variable, is_test=False, momentum=0.5, **attrs), x.shape)


@step(3, ranks=(4,), rows=("batch",), static=True)
def convolution(b, x):
    size, stride, count = b.pick(1, 3), b.pick(1, 2), b.between(1, 3)
    padding = b.pick("SAME", size // 2, [size // 2] * 4)
    out = layers.conv2d(
        x.variable, count, size, stride, padding, param_attr=b.attr(), bias_attr=b.attr()
    )
    return Value(out, ("batch", count, *(-(-n // stride) for n in x.shape[2:])))


@step(3, ranks=(4,), rows=("batch",))
def resize(b, x):
    sizes = [b.between(1, 4), b.between(1, 4)]
    form = b.pick(
        lambda: layers.resize_bilinear(x.variable, sizes, align_corners=b.pick(True, False)),
        lambda: layers.resize_nearest(x.variable, sizes, align_corners=False),
        None,
    )
    if form:
        return Value(form(), (*x.shape[:2], *sizes))
    return Value(layers.pool2d(x.variable, 3, "avg", 1, 1, exclusive=b.pick(True, False)), x.shape)


@step(4, ranks=(2,), rows=("steps",))
def sequence_pool(b, x):
    kind = b.pick("sum", "average", "sqrt", "first", "last")
    return Value(layers.sequence_pool(x.variable, kind), ("batch", x.shape[1]))


@step(3, ranks=(2,), rows=("steps",))
def along_sequences(b, x):
    v = x.variable
    form = b.pick(
        lambda: layers.sequence_reverse(v),
        lambda: layers.sequence_conv(v, x.shape[1], b.between(1, 4), param_attr=b.attr()),
        lambda: layers.sequence_expand_as(layers.sequence_pool(v, "sum"), v),
        lambda: v * layers.sequence_softmax(layers.fc(v, 1, bias_attr=False)),
        lambda: layers.sequence_unpad(*layers.sequence_pad(v, layers.zeros([1], b.dtype))),
    )
    return Value(form(), x.shape)


@step(3, ranks=(2,), rows=("steps",))
def recurrence(b, x):
    size, attrs = b.between(1, 5), {"param_attr": b.attr(), "is_reverse": b.pick(True, False)}
    if b.pick(True, False):
        gates = layers.fc(x.variable, 3 * size)
        out = layers.dynamic_gru(gates, size, origin_mode=b.pick(True, False), **attrs)
    else:
        gates, peepholes = layers.fc(x.variable, 4 * size), b.pick(True, False)
        out, _ = layers.dynamic_lstm(
            gates, 4 * size, use_peepholes=peepholes, dtype=b.dtype, **attrs
        )
    return Value(out, ("steps", size))


@step(2, ranks=(2,), rows=("steps",))
def dynamic_rnn(b, x):
    rnn, size = layers.DynamicRNN(), b.between(1, 4)
    with rnn.block():
        row = rnn.step_input(x.variable)
        state = rnn.memory(shape=[size], value=0.5, dtype=b.dtype)
        following = layers.fc([row, state], size, act="tanh")
        rnn.update_memory(state, following)
        rnn.output(following)
    return Value(rnn(), ("steps", size))


@step(2, ranks=(3,), rows=("batch",), static=True)
def static_rnn(b, x):
    rnn, size, by_time = (
        layers.StaticRNN(),
        b.between(1, 4),
        layers.transpose(x.variable, [1, 0, 2]),
    )
    with rnn.step():
        row, state = rnn.step_input(by_time), rnn.memory(shape=[-1, size], batch_ref=by_time)
        following = layers.fc([row, state], size, act="tanh")
        rnn.update_memory(state, following)
        rnn.step_output(following)
    return resized(x, layers.transpose(rnn(), [1, 0, 2]), 2, size)


@step(2, rows=("batch",))
def branch(b, x):
    v, y = x.variable, b.like(x).variable
    if b.pick(True, False):
        out = layers.cond(layers.reduce_mean(v) > 0.0123, lambda: v * y, lambda: layers.sin(v) - y)
    else:
        out = layers.switch_case(integer(b.between(0, 2)), [lambda: v * 2, lambda: layers.tanh(v)])
    return Value(out, x.shape)


@step(rows=("batch",))
def loop(b, x):
    """Fluid's gradient through a variable that a loop overwrites is wrong, so none passes."""
    first, count = layers.assign(x.variable), integer(b.between(0, 3))
    first.stop_gradient = True
    _, last = layers.while_loop(
        lambda i, state: i < count,
        lambda i, state: [i + 1, layers.sin(state) + 0.5],
        [integer(0), first],
    )
    last = layers.assign(last)
    last.stop_gradient = True
    return Value(x.variable * last, x.shape)
