"""Calls to compare between engines. As a script, it makes them on the real Fluid (Python 3.7)."""

import inspect
import itertools
import json
import os
import pickle
import re
import sys
from pathlib import Path

import numpy as np

PIXELS = np.random.RandomState(0).randint(0, 256, (9, 14, 3)).astype(np.uint8)


def seeded(call):
    """The call's result, and proof that it drew as many random numbers."""
    np.random.seed(3)
    return call(), np.random.random()


def named(ids, vocabulary):
    """Fluid numbers some vocabularies in a set's order, which changes from run to run."""
    words = {index: word for word, index in vocabulary.items()}
    return [words[index] for index in ids]


def conll05(m):
    words, verbs, labels = m.get_dict()
    samples = [(*sample[:8], named(sample[8], labels)) for sample in m.test()()]
    return words, verbs, sorted(labels), labels["O"], samples, Path(m.get_embedding()).name


def movielens(m):
    kinds, words = m.movie_categories(), m.get_movie_title_dict()
    readers = [m.train(), m.test(), m.test(rand_seed=1, test_ratio=0.5)]
    samples = [
        seeded(lambda r=r: [[*s[:5], named(s[5], kinds), named(s[6], words), s[7]] for s in r()])
        for r in readers
    ]
    sizes = m.max_movie_id(), m.max_user_id(), m.max_job_id()
    return samples, sizes, sorted(kinds), sorted(words), repr(m.movie_info()), repr(m.user_info())


def imdb(m):
    words = m.build_dict(re.compile(r"aclImdb/train/(pos|neg)/.*\.txt$"), 0)
    return m.word_dict(), words, list(m.train(words)()), list(m.test(m.word_dict())())


def imikolov(m):
    words = m.build_dict(1)
    options = itertools.product([m.train, m.test], [(1,), (3,), (6,), (-1, 2), (0, 2), (3, 2)])
    return words, m.build_dict(0), [list(make(words, *more)()) for make, more in options]


def mq2007(m):
    formats = ["pairwise", "listwise", "pointwise", "plain_txt"]
    queries = m.load_from_text("MQ2007/MQ2007/Fold1/train.txt")
    documents = [[(str(document), document.description) for document in q] for q in queries]
    samples = [list(reader(format=name)) for reader in (m.train, m.test) for name in formats]
    return documents, samples, list(m.gen_point(queries[0])), list(m.gen_plain_txt(queries[0]))


def sentiment(m):
    return m.get_word_dict(), m.sort_files(), list(m.train()), list(m.test())


def uci_housing(m):
    model = {path.name: path.read_bytes() for path in sorted(Path(m.fluid_model()).iterdir())}
    return list(m.train()()), list(m.test()()), m.predict_reader(), model, os.listdir("image")


def wmt14(m):
    samples = [list(make(size)()) for make in (m.train, m.test, m.gen) for size in (5, 99)]
    return samples, m.get_dict(5), m.get_dict(99, reverse=False)


def wmt16(m):
    options = itertools.product(
        [m.train, m.test, m.validation], [(5, 6), (6, 5, "de"), (-1, 10**6)]
    )
    samples = [list(make(*more)()) for make, more in options]
    return samples, m.get_dict("en", 5), m.get_dict("de", 6, reverse=True)


def flowers_files(m):
    endless = m.test(tuple, use_xmap=False, cycle=True)()
    samples = [list(make(tuple, use_xmap=False)()) for make in (m.train, m.test, m.valid)]
    return samples, list(itertools.islice(endless, 3))


def crops(m):
    return [
        m.center_crop(PIXELS, 4),
        m.center_crop(PIXELS[..., 0], 5, False),
        m.left_right_flip(PIXELS),
        m.to_chw(PIXELS),
        seeded(lambda: [m.random_crop(PIXELS, size) for size in (3, 9, 5)]),
        seeded(lambda: [m.simple_transform(PIXELS, 9, 4, True, mean=[1, 2, 3]) for _ in range(6)]),
        m.simple_transform(PIXELS, 9, 4, False, mean=np.ones((3, 4, 4))),
        m.simple_transform(PIXELS[..., 0], 9, 4, False, False, [7]),
        m.load_image("absent.png"),
        m.load_image_bytes(b"not an image"),
    ]


def batches(m, home):
    labels = {f"jpg/image_0000{n}.jpg": n for n in (1, 2, 3)}
    listing = m.batch_images_from_tar(home + "/flowers/102flowers.tgz", "some", labels, 2)
    paths = sorted(Path(listing).read_text().splitlines())
    names = [os.path.relpath(path, home) for path in [listing, *paths]]
    return names, [pickle.loads(Path(path).read_bytes()) for path in paths]


def shares(m):
    m.split(lambda: range(11), 3, "part-%d.json", json.dump)
    return [list(m.cluster_files_reader("part-*.json", 3, n, json.load)()) for n in range(3)]


def read(*readers):
    return [list(reader()) for reader in readers]


EXACT = {
    "mnist": lambda d: read(d.mnist.train(), d.mnist.test()),
    "cifar10": lambda d: read(d.cifar.train10(), d.cifar.test10()),
    "cifar100": lambda d: read(d.cifar.train100(), d.cifar.test100()),
    "cifar_cycle": lambda d: list(itertools.islice(d.cifar.train10(cycle=True)(), 7)),
    "conll05": lambda d: conll05(d.conll05),
    "flowers_files": lambda d: flowers_files(d.flowers),
    "imdb": lambda d: imdb(d.imdb),
    "imikolov": lambda d: imikolov(d.imikolov),
    "movielens": lambda d: movielens(d.movielens),
    "mq2007": lambda d: mq2007(d.mq2007),
    "sentiment": lambda d: sentiment(d.sentiment),
    "uci_housing": lambda d: uci_housing(d.uci_housing),
    "wmt14": lambda d: wmt14(d.wmt14),
    "wmt16": lambda d: wmt16(d.wmt16),
    "crops": lambda d: crops(d.image),
    "batches": lambda d: batches(d.image, d.common.DATA_HOME),
    "shares": lambda d: shares(d.common),
}

# Versions of OpenCV and libjpeg round pixels differently.
DECODED = {
    "flowers": lambda d: read(d.flowers.test(), d.flowers.valid()),
    "flowers_train": lambda d: seeded(lambda: read(d.flowers.train(use_xmap=False))),
    "voc2012": lambda d: read(d.voc2012.train(), d.voc2012.test(), d.voc2012.val()),
    "resize": lambda d: [d.image.resize_short(im, 7) for im in (PIXELS, PIXELS.swapaxes(0, 1))],
}


def interface(dataset):
    """The modules' own public constants, and their functions' and classes' parameter names."""
    found = {}
    for module in (getattr(dataset, name) for name in [*dataset.__all__, "common"]):
        for name, value in vars(module).items():
            key = f"{module.__name__.rpartition('.')[2]}.{name}"
            if name.startswith("_") or name in ("DATA_HOME", "DownloadError", "retcode"):
                continue
            if isinstance(value, (str, int, list)):
                found[key] = value
            elif getattr(value, "__module__", None) == module.__name__:
                found[key] = list(inspect.signature(value).parameters)
    return found


class DecodingFormat(str):
    """Fluid's VOC reader puts bytes into file names, which works only on Python 2."""

    def format(self, name):
        return super().format(name.decode())


def refuse_network(*args, **kwargs):
    sys.exit("Fluid tried to use the network")


if __name__ == "__main__":
    import socket

    socket.getaddrinfo = socket.socket.connect = refuse_network
    from paddle import dataset

    results = {"interface": interface(dataset)}
    for constant, checksum in json.loads(sys.argv[1]).items():
        module, name = constant.split(".")
        setattr(getattr(dataset, module), name, checksum)
    dataset.voc2012.DATA_FILE = DecodingFormat(dataset.voc2012.DATA_FILE)
    dataset.voc2012.LABEL_FILE = DecodingFormat(dataset.voc2012.LABEL_FILE)
    results.update((name, call(dataset)) for name, call in {**EXACT, **DECODED}.items())
    Path("results.pickle").write_bytes(pickle.dumps(results))
