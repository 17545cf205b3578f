"""The jobs as Fluid programs, for refluid and for Fluid 1.8.5 alike.

Each returns a list of calls, one for each batch.
"""

import os
import tempfile
from functools import partial

from paddle import fluid
from paddle.fluid import layers
from workloads import TAGS, WIDTH, WORDS, corpus

CPU = fluid.CPUPlace()


def tokens(name):
    return fluid.data(name, [None, 1], "int64", lod_level=1)


def tag_scores():
    """The shape of LAC's network: two layers of bidirectional GRU."""
    features = layers.embedding(tokens("ids"), [WORDS, WIDTH])
    for _ in range(2):
        directions = [
            layers.dynamic_gru(layers.fc(features, 3 * WIDTH), WIDTH, is_reverse=reverse)
            for reverse in (False, True)
        ]
        features = layers.concat(directions, 1)
    return layers.fc(features, TAGS)


def initialized():
    executor = fluid.Executor(CPU)
    executor.run(fluid.default_startup_program())
    return executor


def serve(batch_size):
    layers.create_parameter([TAGS + 2, TAGS], "float32", "moves")
    path = layers.crf_decoding(tag_scores(), fluid.ParamAttr("moves"))
    with tempfile.TemporaryDirectory() as folder:
        fluid.io.save_inference_model(folder, ["ids"], [path], initialized())
        config = fluid.core.AnalysisConfig(folder)
        config.switch_use_feed_fetch_ops(False)
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(int(os.environ["OMP_NUM_THREADS"]))
        predictor = fluid.core.create_paddle_predictor(config)
    given = predictor.get_input_tensor("ids")
    answer = predictor.get_output_tensor(*predictor.get_output_names())

    def tag(ids, offsets):
        given.copy_from_cpu(ids)
        given.set_lod([offsets])
        predictor.zero_copy_run()
        return answer.copy_to_cpu()

    return [partial(tag, ids, [0, *n.cumsum().tolist()]) for ids, n in corpus(batch_size, 20)]


def tag_one():
    return serve(1)


def tag_batch():
    return serve(64)


def train(costs, feeds):
    loss = layers.mean(costs)
    fluid.optimizer.Adam().minimize(loss)
    run = partial(initialized().run, fetch_list=[loss], use_program_cache=True)
    return [partial(run, feed=feed) for feed in feeds]


def ragged(rows, lengths):
    return fluid.create_lod_tensor(rows, [lengths.tolist()], CPU)


def train_tagger():
    costs = layers.linear_chain_crf(tag_scores(), tokens("tags"), fluid.ParamAttr("moves"))
    feeds = [{"ids": ragged(ids, n), "tags": ragged(ids % TAGS, n)} for ids, n in corpus(64, 20)]
    return train(costs, feeds)


def train_lstm():
    embedded = layers.embedding(tokens("ids"), [WORDS, WIDTH])
    states, _ = layers.dynamic_lstm(layers.fc(embedded, 8 * WIDTH), 8 * WIDTH, use_peepholes=False)
    logits = layers.fc(layers.sequence_pool(states, "max"), 2)
    costs = layers.softmax_with_cross_entropy(logits, fluid.data("label", [None, 1], "int64"))
    return train(costs, [{"ids": ragged(i, n), "label": n[:, None] % 2} for i, n in corpus(32, 60)])
