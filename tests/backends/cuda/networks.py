"""Common networks at their real depths, but narrow. Each gives its output or loss, and a feeder."""

import numpy as np

from refluid import fluid
from refluid.fluid import layers as L

WORDS, WIDTH, CLASSES = 30, 8, 5


def ids(name):
    return fluid.data(name, [None, 1], "int64", lod_level=1)


def sentences(*names, longest=6):
    def feed(rng):
        lengths = [longest, *rng.integers(1, 6, 2).tolist()]
        rows = rng.integers(CLASSES, size=(len(names), sum(lengths), 1))
        tensors = [fluid.create_lod_tensor(each, [lengths], fluid.CPUPlace()) for each in rows]
        return dict(zip(names, tensors)) | {"label": rng.integers(CLASSES, size=(3, 1))}

    return feed


def arrays(*shape, dtype="float32", batch=3):
    def feed(rng):
        x = rng.uniform(0, 1 if dtype == "float32" else WORDS, (batch, *shape)).astype(dtype)
        return {"x": x, "label": rng.integers(CLASSES, size=(3, 1))}

    return fluid.data("x", [None, *shape], dtype), feed


def classified(features):
    label = fluid.data("label", [None, 1], "int64")
    return L.softmax_with_cross_entropy(L.fc(features, CLASSES), label)


def embedded(name="words"):
    return L.embedding(ids(name), [WORDS, WIDTH])


def gru(x, is_reverse=False):
    return L.dynamic_gru(L.fc(x, 3 * WIDTH), WIDTH, is_reverse=is_reverse)


def tagger(trains):
    x, crf = embedded(), fluid.ParamAttr("crf")
    for _ in range(2):
        x = L.concat([gru(x), gru(x, True)], 1)
    if trains:
        return L.linear_chain_crf(L.fc(x, CLASSES), ids("tags"), crf), sentences("words", "tags")
    L.create_parameter([CLASSES + 2, CLASSES], "float32", "crf")
    return L.crf_decoding(L.fc(x, CLASSES), crf), sentences("words")


def lstm(trains):
    hidden, _ = L.dynamic_lstm(L.fc(embedded(), 4 * WIDTH), 4 * WIDTH, use_peepholes=False)
    return classified(L.sequence_pool(hidden, "max")), sentences("words")


def textcnn(trains):
    pooled = fluid.nets.sequence_conv_pool(embedded(), WIDTH, 3, act="tanh", pool_type="max")
    return classified(pooled), sentences("words")


def attention(trains):
    source, target, loop = gru(embedded()), embedded("target"), L.DynamicRNN()
    projected, summary = L.fc(source, WIDTH), L.sequence_last_step(source)
    with loop.block():
        word, (values, keys) = loop.step_input(target), map(loop.static_input, (source, projected))
        state = loop.memory(init=summary, need_reorder=True)
        match = L.tanh(keys + L.sequence_expand(L.fc(state, WIDTH, bias_attr=False), keys))
        shares = L.reshape(L.sequence_softmax(L.fc(match, 1, bias_attr=False)), [-1])
        context = L.sequence_pool(L.elementwise_mul(values, shares, axis=0), "sum")
        following = L.gru_unit(L.fc([context, word], 3 * WIDTH), state, 3 * WIDTH)[0]
        loop.update_memory(state, following)
        loop.output(following)
    cost = L.softmax_with_cross_entropy(L.fc(loop(), CLASSES), ids("next"))
    return cost, sentences("words", "target", "next", longest=70)


def deepfm(trains):
    x, feed = arrays(4, dtype="int64")
    linear, factors = (fluid.embedding(x, [WORDS, n], is_sparse=True) for n in (1, 3))
    crossed = L.square(L.reduce_sum(factors, 1)) - L.reduce_sum(L.square(factors), 1)
    deep = L.reshape(factors, [-1, 12])
    for _ in range(3):
        deep = L.fc(deep, WIDTH, act="relu")
    logit = L.reduce_sum(linear, 1) + 0.5 * L.reduce_sum(crossed, 1, True) + L.fc(deep, 1)
    cost = L.sigmoid_cross_entropy_with_logits(logit, fluid.data("clicked", [None, 1]))
    return cost, lambda rng: feed(rng) | {"clicked": rng.random((3, 1), "float32").round()}


def convolved(x, width, size, stride=1, act="relu"):
    return L.batch_norm(L.conv2d(x, width, size, stride, size // 2, bias_attr=False), act)


def resnet(trains):
    x, feed = arrays(3, 8, 8)
    x = convolved(x, 4, 3)
    for stride in 1, 2, 2:
        branch = convolved(convolved(x, 4, 3, stride), 4, 3, act=None)
        x = L.relu(branch + convolved(x, 4, 1, stride, None))
    return classified(L.pool2d(x, pool_type="avg", global_pooling=True)), feed


def resnet50(trains):
    x, feed = arrays(3, 64, 64)
    x = L.pool2d(convolved(x, 4, 7, 2), 3, "max", 2, 1)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            branch = convolved(convolved(convolved(x, 3, 1), 3, 3, stride), 4, 1, act=None)
            x = L.relu(branch + (x if block else convolved(x, 4, 1, stride, None)))
    x = L.pool2d(x, pool_type="avg", global_pooling=True)
    return classified(x) if trains else L.fc(x, CLASSES), feed


def transformer(trains, depth=2):
    x, feed = arrays(4, dtype="int64", batch=3 if trains else 1)
    x, by_head = fluid.embedding(x, [WORDS, WIDTH]), [0, 2, 1, 3]
    for _ in range(depth):
        q, k, v = (L.transpose(L.reshape(L.fc(x, WIDTH, 2), [0, 0, 2, -1]), by_head) for _ in "qkv")
        mixed = L.matmul(L.softmax(L.matmul(q, k, transpose_y=True, alpha=0.5)), v)
        mixed = L.reshape(L.transpose(mixed, by_head), [0, 0, WIDTH])
        x = L.layer_norm(x + L.fc(mixed, WIDTH, 2), begin_norm_axis=2)
        x = L.layer_norm(x + L.fc(L.fc(x, 16, 2, act="gelu"), WIDTH, 2), begin_norm_axis=2)
    first = L.slice(x, [1], [0], [1])
    return classified(first) if trains else L.fc(first, CLASSES), feed


def bert(trains):
    return transformer(trains, 12)


def imperative_lstm(place):
    """Yields the loss of each step of training a cell that is written out, over 20 tokens."""
    rng, dygraph = np.random.default_rng(0), fluid.dygraph
    with dygraph.guard(place):
        table, gates = dygraph.Embedding([WORDS, WIDTH]), dygraph.Linear(2 * WIDTH, 4 * WIDTH)
        out = dygraph.Linear(WIDTH, CLASSES)
        parameters = [p for layer in (table, gates, out) for p in layer.parameters()]
        for parameter in parameters:
            parameter.set_value(rng.uniform(-1, 1, parameter.shape).astype("float32"))
        optimizer = fluid.optimizer.SGD(0.1, parameter_list=parameters)
        while True:
            words, labels = (rng.integers(CLASSES, size=shape) for shape in ((3, 20), (60, 1)))
            states = [c := dygraph.to_variable(np.zeros((3, WIDTH), "float32"))]
            for word in L.unstack(table(dygraph.to_variable(words)), 1):
                i, g, f, o = L.split(gates(L.concat([word, states[-1]], 1)), 4, -1)
                c = c * L.sigmoid(f) + L.sigmoid(i) * L.tanh(g)
                states.append(L.tanh(c) * L.sigmoid(o))
            logits = out(L.concat(states[1:], 0))
            loss = L.mean(L.softmax_with_cross_entropy(logits, dygraph.to_variable(labels)))
            loss.backward()
            optimizer.minimize(loss)
            optimizer.clear_gradients()
            yield loss.numpy()
