"""Classify reviews of any length with a GRU, without padding.

The reviews are generated. One is positive if its verdict is "good" or "not bad", wherever that
stands among the filler, so counting words is not enough: their order matters.

    python examples/sentiment.py
"""

import numpy as np

from refluid import fluid
from refluid.fluid import layers

WORDS = ["good", "bad", "not", "the", "film", "plot", "was", "and", "quite"]
GOOD, BAD, NOT, FILLER = range(4)
WIDTH = 24


def review(rng):
    """Word ids, and 1 if they are positive."""
    verdict, negated = rng.choice([GOOD, BAD]), rng.random() < 0.5
    before, after = (rng.integers(FILLER, len(WORDS), rng.integers(0, 8)) for _ in range(2))
    # Every review has a "not". It counts only if it comes before the verdict.
    middle = [NOT, verdict] if negated else [verdict, NOT]
    return [*before, *middle, *after], int((verdict == GOOD) != negated)


def classifier(words):
    """Each review's probabilities of being negative and positive."""
    gates = layers.fc(layers.embedding(words, [len(WORDS), WIDTH]), 3 * WIDTH)
    states = layers.dynamic_gru(gates, WIDTH)  # one row for each word
    return layers.fc(layers.sequence_pool(states, "max"), 2, act="softmax")  # one for each review


def main(steps=80):
    """Train, and return the accuracy on fresh reviews."""
    fluid.default_startup_program().random_seed = 1
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    label = fluid.data("label", [None, 1], "int64")
    odds = classifier(words)
    loss, accuracy = layers.mean(layers.cross_entropy(odds, label)), layers.accuracy(odds, label)
    testing = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.Adam(0.02).minimize(loss)

    executor, rng = fluid.Executor(fluid.CPUPlace()), np.random.default_rng(0)
    feeder = fluid.DataFeeder([words, label], fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    for step in range(steps):
        (cost,) = executor.run(
            feed=feeder.feed([review(rng) for _ in range(16)]), fetch_list=[loss]
        )
        if step % 20 == 0:
            print(f"step {step:3}  loss {cost.item():.3f}")

    (share,) = executor.run(testing, feeder.feed([review(rng) for _ in range(100)]), [accuracy])
    print(f"accuracy {share.item():.0%}")
    return share.item()


if __name__ == "__main__":
    main()
