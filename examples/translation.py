"""Translate with an encoder, attention and beam search, on sentences of any length.

The language pair is generated: a translation has the source's words in reverse order, each
replaced through a dictionary. Training loops with DynamicRNN, and the search with While.

    python examples/translation.py
"""

import numpy as np

from refluid import fluid
from refluid.fluid import layers

START, END, VOCABULARY = 0, 1, 10
WIDTH, BEAM, LONGEST = 32, 3, 5


def translation_of(sentence):
    return [VOCABULARY + 1 - word for word in reversed(sentence)]


def sentences(rng, count):
    return [
        rng.integers(2, VOCABULARY, rng.integers(1, LONGEST + 1)).tolist() for _ in range(count)
    ]


def words(name):
    return fluid.data(name, [None, 1], "int64", lod_level=1)


def dense(x, width, name, act=None):
    """A layer whose parameters are named, so that training and the search share them."""
    return layers.fc(x, width, param_attr=f"{name}.w", bias_attr=f"{name}.b", act=act)


def encode(source):
    """A row for each source word, and each sentence's first decoder state."""
    embedded = layers.embedding(source, [VOCABULARY, WIDTH], param_attr="source.table")
    encoded = layers.dynamic_gru(dense(embedded, 3 * WIDTH, "gates"), WIDTH, "gru.w", "gru.b")
    return encoded, layers.sequence_last_step(encoded)


def decode(word, state, encoded):
    """One step for each row of `state`, which attends to its own sequence of `encoded`."""
    query = layers.sequence_expand_as(dense(state, WIDTH, "query"), encoded)
    attention = layers.sequence_softmax(layers.reduce_sum(encoded * query, 1, keep_dim=True))
    context = layers.sequence_pool(encoded * attention, "sum")
    embedded = layers.embedding(word, [VOCABULARY, WIDTH], param_attr="target.table")
    gates = dense(layers.concat([context, embedded], 1), 3 * WIDTH, "input")
    state, _, _ = layers.gru_unit(gates, state, 3 * WIDTH, "step.w", "step.b")
    return state, dense(layers.concat([state, context], 1), VOCABULARY, "output", "softmax")


def training_loss(source, target, label):
    encoded, first = encode(source)
    rnn = layers.DynamicRNN()
    with rnn.block():  # each step sees only the sentences that are still going
        word, attended = rnn.step_input(target), rnn.static_input(encoded)
        state = rnn.memory(init=first, need_reorder=True)
        after, odds = decode(word, state, attended)
        rnn.update_memory(state, after)
        rnn.output(odds)
    return layers.mean(layers.cross_entropy(rnn(), label))


def search(source, start):
    """Words in sentences, and BEAM of those for each source. `start` has one START for each."""
    encoded, state = encode(source)
    step = layers.zeros([1], "int64")
    ids = layers.array_write(start, step)
    scores = layers.array_write(layers.zeros_like(layers.cast(start, "float32")), step)

    def goes_on(step, state, encoded):
        alive = layers.logical_not(layers.is_empty(layers.array_read(ids, step)))
        return layers.logical_and(alive, step <= LONGEST)

    def advance(step, state, encoded):
        last, so_far = layers.array_read(ids, step), layers.array_read(scores, step)
        state, odds = decode(last, state, encoded)
        odds = layers.lod_reset(odds, last)
        chosen, totals = layers.beam_search(last, so_far, None, odds, BEAM, END, 0, False)
        layers.array_write(chosen, step + 1, ids)
        layers.array_write(totals, step + 1, scores)
        # Each survivor takes a copy of its prefix's state and source.
        state = layers.sequence_expand_as(state, chosen)
        return step + 1, state, layers.sequence_expand(encoded, chosen)

    layers.while_loop(goes_on, advance, [step, state, encoded])
    return layers.beam_search_decode(ids, scores, BEAM, END)[0]


def translate(executor, texts):
    """The best translation of each text, by the parameters in the scope."""
    program, place = fluid.Program(), fluid.CPUPlace()
    with fluid.program_guard(program, fluid.Program()):
        source, start = words("source"), fluid.data("start", [None, 1], "int64", lod_level=2)
        found = search(source, start)
    feed = fluid.DataFeeder([source, start], place).feed([(text, [[START]]) for text in texts])
    (result,) = executor.run(program, feed, [found], return_numpy=False)
    sources, offsets = result.lod()
    best = [np.array(result)[offsets[i] : offsets[i + 1]].tolist() for i in sources[:-1]]
    return [[word for word in sentence[1:] if word != END] for sentence in best]


def main(steps=140):
    """Train, and return the share of fresh sentences that are translated exactly."""
    fluid.default_startup_program().random_seed = 1
    inputs = [words(name) for name in ("source", "target", "label")]
    loss = training_loss(*inputs)
    fluid.optimizer.Adam(0.01).minimize(loss)

    executor, rng = fluid.Executor(fluid.CPUPlace()), np.random.default_rng(0)
    feeder = fluid.DataFeeder(inputs, fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    for step in range(steps):
        pairs = [(text, translation_of(text)) for text in sentences(rng, 32)]
        feed = feeder.feed([(text, [START, *goal], [*goal, END]) for text, goal in pairs])
        (cost,) = executor.run(feed=feed, fetch_list=[loss])
        if step % 20 == 0:
            print(f"step {step:3}  loss {cost.item():.3f}")

    texts = sentences(rng, 50)
    found = translate(executor, texts)
    for text, sentence in zip(texts[:3], found):
        print(text, "->", sentence)
    share = np.mean([sentence == translation_of(text) for text, sentence in zip(texts, found)])
    print(f"exactly right: {share:.0%}")
    return share


if __name__ == "__main__":
    main()
