"""`refluid demo`: teach a BiGRU-CRF to put the spaces back into English.

This is an ordinary Fluid program, from the data to a served model. Sentences of any length travel
together without padding: their characters are the rows of one tensor, and its LoD says where each
sentence starts.
"""

import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from rich.progress import track

from refluid import fluid
from refluid.fluid import layers

EXAMPLE = "thisfunctionreturnsasequenceofcharacterswithoutspaces"
EPOCHS, BATCH_SIZE, WIDTH = 5, 32, 64
UNKNOWN = 128  # a character's id is its ASCII code, or else this
BEGIN, INSIDE, END, SINGLE = TAGS = range(4)  # a character's place in its word

Sentence = list[str]


def read_sentences() -> list[Sentence]:
    """The prose of Python's built-in help, in a fixed random order, with no sentence twice."""
    paragraphs = [p for text in topics.values() for p in re.sub(r'["*]', "", text).split("\n\n")]
    sentences = {s for p in paragraphs for s in re.split(r"(?<=[.;:]) ", " ".join(p.split()))}
    prose = [s.split() for s in sorted(sentences) if re.fullmatch(r"[\w ,.;:()’“”/-]{20,400}", s)]
    random.Random(0).shuffle(prose)
    return [words for words in prose if len(words) > 3]


def character_ids(text: str) -> list[int]:
    """One id for each character, whatever its case."""
    return [ord(c.lower()) if c.isascii() else UNKNOWN for c in text]


def to_sample(words: Sentence) -> tuple[list[int], list[int]]:
    """A sentence without its spaces, and the tag of each character."""
    tags = []
    for word in words:
        tags += [BEGIN, *[INSIDE] * (len(word) - 2), END] if len(word) > 1 else [SINGLE]
    return character_ids("".join(words)), tags


def tag_scores(characters: fluid.Variable) -> fluid.Variable:
    """The network: a GRU reads each sentence in each direction, and both score every tag."""
    embedded = layers.embedding(characters, size=[UNKNOWN + 1, 32])
    directions = [
        layers.dynamic_gru(layers.fc(embedded, 3 * WIDTH), WIDTH, is_reverse=backwards)
        for backwards in (False, True)
    ]
    return layers.fc(layers.concat(directions, axis=1), len(TAGS))


def train(training: list[Sentence], held_out: list[Sentence], folder: Path, epochs: int) -> float:
    """Train the tagger, save it in the folder, and return its F1 on the held-out words."""
    main, startup = fluid.Program(), fluid.Program()
    startup.random_seed = 1
    batches_per_epoch = len(training) // BATCH_SIZE
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        characters = fluid.data("characters", [None, 1], "int64", lod_level=1)
        tags = fluid.data("tags", [None, 1], "int64", lod_level=1)
        scores = tag_scores(characters)
        transitions = fluid.ParamAttr(name="transitions")
        loss = layers.mean(layers.linear_chain_crf(scores, tags, transitions))
        best_tags = layers.crf_decoding(scores, transitions)
        evaluation = main.clone(for_test=True)
        rate = layers.polynomial_decay(0.02, epochs * batches_per_epoch)
        fluid.optimizer.Adam(rate).minimize(loss)
    with fluid.program_guard(evaluation):
        _, _, f1, *_ = layers.chunk_eval(best_tags, tags, "IOBES", num_chunk_types=1)

    executor = fluid.Executor(fluid.CPUPlace())
    feeder = fluid.DataFeeder([characters, tags], fluid.CPUPlace())
    samples, shuffler = [to_sample(words) for words in training], random.Random(0)
    with fluid.scope_guard(fluid.Scope()):
        executor.run(startup)
        for step in track(range(epochs * batches_per_epoch), description="Training"):
            if (start := step % batches_per_epoch * BATCH_SIZE) == 0:
                shuffler.shuffle(samples)
            executor.run(main, feeder.feed(samples[start : start + BATCH_SIZE]))
        [score] = executor.run(evaluation, feeder.feed([*map(to_sample, held_out)]), [f1])
        fluid.io.save_inference_model(folder, ["characters"], [best_tags], executor, main)
    return score.item()


def segment(folder: Path, text: str) -> Sentence:
    """The words of a text, as the saved model sees them. Spaces in the text are ignored."""
    text = "".join(text.split())
    predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(folder))
    ids = np.array(character_ids(text), "int64").reshape(-1, 1)
    [tags] = predictor.run([fluid.core.PaddleTensor(ids, lod=[[0, len(ids)]])])
    pairs = zip(text, tags.data.int64_data())
    return "".join(" " + c if tag in (BEGIN, SINGLE) else c for c, tag in pairs).split()


def run_demo(text: str, folder: Path) -> None:
    """Train, report, save, reload and segment."""
    sentences = read_sentences()
    held_out, training = sentences[: len(sentences) // 10], sentences[len(sentences) // 10 :]
    print(f"Learning where the spaces go, from {len(training):,} sentences of Python's own help.")
    f1 = train(training, held_out, folder, EPOCHS)
    print(f"Word F1 on {len(held_out)} sentences that it did not train on: {f1:.3f}")
    print(f"Saved in Fluid's format to {folder}, and reloaded through the predictor.")
    print(f"\n  in:  {text}\n  out: {' '.join(segment(folder, text))}")
