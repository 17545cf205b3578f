"""Tagging in ONNX Runtime, without the CRF. A batch is sorted by length and padded in groups."""

import os
from functools import partial

import numpy as np
import onnx
import onnxruntime
from workloads import TAGS, WIDTH, WORDS, corpus, pad

GROUP = 8  # sentences that are padded together
GRAPH = f"""
<ir_version: 8, opset_import: ["" : 17]>
tagger (int64[T, B] ids, int32[B] lengths) => (float[T, B, {TAGS}] scores) {{
    side_by_side = Constant<value_ints = [0, 0, -1]>()
    layer0 = Gather(table, ids)
    gru0 = GRU<hidden_size = {WIDTH}, direction = "bidirectional">(layer0, w0, r0, b0, lengths)
    turned0 = Transpose<perm = [0, 2, 1, 3]>(gru0)
    layer1 = Reshape(turned0, side_by_side)
    gru1 = GRU<hidden_size = {WIDTH}, direction = "bidirectional">(layer1, w1, r1, b1, lengths)
    turned1 = Transpose<perm = [0, 2, 1, 3]>(gru1)
    layer2 = Reshape(turned1, side_by_side)
    scores = MatMul(layer2, head)
}}
"""
SHAPES = {"table": (WORDS, WIDTH), "head": (2 * WIDTH, TAGS)}
for layer in (0, 1):
    SHAPES[f"w{layer}"] = 2, 3 * WIDTH, (layer + 1) * WIDTH
    SHAPES[f"r{layer}"], SHAPES[f"b{layer}"] = (2, 3 * WIDTH, WIDTH), (2, 6 * WIDTH)


def serve(batch_size):
    model, draw = onnx.parser.parse_model(GRAPH), np.random.RandomState(0)
    for name, shape in SHAPES.items():
        weight = draw.uniform(-0.1, 0.1, shape).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def groups(ids, lengths):
        grid, order = pad(ids, lengths)[0], np.argsort(lengths)
        for chosen in np.split(order, range(GROUP, batch_size, GROUP)):
            part = grid[chosen, : lengths[chosen].max()].T.copy()
            yield {"ids": part, "lengths": lengths[chosen].astype("int32")}

    def tag(feeds):
        return [session.run(None, feed) for feed in feeds]

    return [partial(tag, list(groups(*batch))) for batch in corpus(batch_size, 20)]


def tag_one():
    return serve(1)


def tag_batch():
    return serve(64)
