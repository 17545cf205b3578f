"""Each reader on its tiny archive. The values are Fluid 1.8.5's, unless a test says otherwise."""

import gzip
import itertools
import os
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from compat.dataset import tiny_cache

from refluid.compat.dataset import (
    cifar,
    common,
    conll05,
    flowers,
    imdb,
    imikolov,
    mnist,
    movielens,
    mq2007,
    sentiment,
    uci_housing,
    voc2012,
    wmt14,
    wmt16,
)

pytestmark = pytest.mark.usefixtures("checksums")


def written(name, data):
    Path(name).write_bytes(data)
    return name


def test_fetch_all_needs_no_network_when_the_cache_is_full(capsys):
    common.fetch_all()
    assert capsys.readouterr() == ("", "")


def test_mnist():
    samples = list(mnist.train()())
    assert [label for _, label in samples] == list(range(10)) * 20
    pixels, label = samples[1]
    assert (pixels.dtype, pixels.shape, type(label)) == (np.float32, (784,), int)
    assert pixels[:2].tolist() == np.float32([-0.8745098, -0.8666667]).tolist()
    assert len(list(mnist.test()())) == 100


def test_mnist_takes_any_count_and_names_files_that_do_not_fit():
    images = written("images.gz", tiny_cache.idx(np.zeros((3, 2, 2))))
    labels = written("labels.gz", tiny_cache.idx(np.arange(3)))
    assert [label for _, label in mnist.reader_creator(images, labels, 2)()] == [0, 1, 2]
    for data, message in [
        (tiny_cache.idx(np.arange(4)), "has 3 images, but bad.gz has 4 labels"),
        (gzip.compress(b"\0\0\x08\x01\0\0\0\3"), "bad.gz is too short"),
        (b"<html>", "cannot unpack bad.gz"),
    ]:
        with pytest.raises(ValueError, match=message):
            list(mnist.reader_creator(images, written("bad.gz", data), 2)())


def test_cifar():
    readers = [cifar.train10(), cifar.test10(), cifar.train100(), cifar.test100()]
    assert [[label for _, label in r()] for r in readers] == [[4, 9, 1], [7], [99, 20], [50]]
    pixels, _ = next(cifar.train10()())
    assert (pixels.dtype, pixels.shape) == (np.float32, (3072,))
    assert pixels[:2] == pytest.approx([0.01568628, 0.01960784])
    assert [label for _, label in itertools.islice(cifar.train10(True)(), 5)] == [4, 9, 1, 4, 9]


@pytest.mark.parametrize("protocol", [2, 4])
def test_cifar_reads_batches_that_python_3_pickled(protocol):
    batch = {b"data": np.full((1, 3072), 255, np.uint8), b"labels": [np.int64(3)]}
    archive = written("own.tgz", tiny_cache.tar({"train": pickle.dumps(batch, protocol)}))
    [(pixels, label)] = cifar.reader_creator(archive, "train")()
    assert (pixels.min(), label, type(label)) == (1, 3, int)


def test_cifar_runs_no_code_from_an_archive():
    archive = written("own.tgz", tiny_cache.tar({"train": b"cos\nmkdir\n(S'ran'\ntR."}))
    with pytest.raises(pickle.UnpicklingError, match=r"train in own\.tgz.*could run code"):
        list(cifar.reader_creator(archive, "train")())
    assert not os.path.exists("ran")


def test_imdb():
    words = imdb.build_dict(re.compile(r"aclImdb/train/(pos|neg)/.*\.txt$"), 0)
    spelled = [b"a", b"bad", b"good", "café".encode(), b"film", b"filmbr", b"its", "<unk>"]
    assert words == dict(zip(spelled, range(8)))
    assert list(imdb.train(words)()) == [([0, 2, 4], 0), ([2], 0), ([0, 1, 1, 5, 6, 3], 1)]
    assert imdb.word_dict() == {b"a": 0, "<unk>": 1}
    assert list(imdb.test(imdb.word_dict())()) == [([0] * 149 + [1] * 148, 0), ([], 1)]


def test_imikolov():
    words = imikolov.build_dict(1)
    assert words == {"<e>": 0, "<s>": 1, b"the": 2, b"cat": 3, b"<unk>": 4, "<unk>": 5}
    trigrams = [(1, 2, 3), (2, 3, 4), (3, 4, 2), (4, 2, 0), (1, 2, 3), (2, 3, 0)]
    assert list(imikolov.train(words, 3)()) == trigrams
    short = imikolov.test(words, 3, imikolov.DataType.SEQ)
    assert list(short()) == [([1, 2], [2, 0]), ([1, 5], [5, 0])]


def test_vocabularies_that_fluid_crashed_on(monkeypatch):
    assert imikolov.build_dict(1000) == {"<unk>": 0}
    monkeypatch.setattr(imikolov, "_lines", lambda name: [b"tie\n"])
    assert list(imikolov.build_dict(0)) == ["<e>", "<s>", b"tie", "<unk>"]


def test_conll05():
    _, verbs, labels = conll05.get_dict()
    assert verbs == {"go": 0, "sit": 1, "purr": 2}
    # Fluid's order of roles changes from run to run.
    assert list(labels) == ["B-A0", "I-A0", "B-AM-TMP", "I-AM-TMP", "B-V", "I-V", "O"]
    sat, purred, go = conll05.test()()
    assert sat[:7] == ([3, 4, 5, 0, 6, 7], *([word] * 6 for word in [3, 4, 5, 0, 6, 1]))
    assert sat[7:] == ([1, 1, 1, 1, 1, 0], [0, 1, 4, 6, 6, 6])
    assert purred[7:] == ([0, 0, 0, 1, 1, 1], [0, 1, 1, 6, 2, 4])
    assert go == ([0], [1], [1], [0], [2], [2], [0], [1], [4])


def test_conll05_reads_a_corpus_however_its_lines_end():
    def corpus(props):
        files = {"words": gzip.compress(b"Go\r\n\r\n\r\nSit"), "props": gzip.compress(props)}
        return conll05.corpus_reader(written("own.tgz", tiny_cache.tar(files)), "words", "props")

    samples = [(["Go"], "go", ["B-V"]), (["Sit"], "sit", ["B-V"])]
    assert list(corpus(b"go (V*)\r\n\r\n\r\nsit (V*)")()) == samples
    with pytest.raises(RuntimeError, match=r"own\.tgz has the label 'V'"):
        list(corpus(b"go V")())
    with pytest.raises(ValueError, match=r"own\.tgz has no file 'other'"):
        list(conll05.corpus_reader("own.tgz", "other", "props")())


def test_flowers():
    assert [label for _, label in flowers.train()()] == [101, 76]
    assert [label for _, label in flowers.valid(use_xmap=False)()] == [0]
    [(pixels, label)] = flowers.test()()
    assert (pixels.dtype, pixels.shape, label, type(label)) == (np.float32, (150528,), 4, int)
    assert pixels[[0, -1]] == pytest.approx([-27.94, -32.68], abs=1.01)
    endless = flowers.test(lambda sample: sample[0][:2], use_xmap=False, cycle=True)
    assert list(itertools.islice(endless(), 2)) == [b"\xff\xd8"] * 2


def test_voc2012():
    readers = [voc2012.train(), voc2012.test(), voc2012.val()]
    assert [[mask[0, 0] for _, mask in reader()] for reader in readers] == [[2, 1], [1], [2]]
    [(picture, mask)] = voc2012.test()()
    assert (picture.dtype, mask.dtype) == (np.uint8, np.uint8)
    np.testing.assert_array_equal(mask, tiny_cache.MASK + 1)
    np.testing.assert_allclose(picture, tiny_cache.PICTURE + 1.0, atol=8)


def test_movielens():
    # Fluid's order of categories and of title words changes from run to run.
    assert movielens.movie_categories() == {"Animation": 0, "Comedy": 1, "Drama": 2}
    assert movielens.get_movie_title_dict() == {"(toy)": 0, "story": 1, "toy": 2, "é": 3}
    assert list(movielens.test()()) == [
        [1, 0, 6, 16, 3, [2], [3, 0], [5.0]],
        [2, 1, 0, 10, 7, [1, 0], [2, 1], [-3.0]],
    ]
    assert len(list(movielens.train()())) == 14
    assert np.random.random() == 0.02021839744032572
    assert (movielens.max_movie_id(), movielens.max_user_id(), movielens.max_job_id()) == (7, 2, 16)
    assert str(movielens.user_info()[2]) == "<UserInfo id(2), gender(F), age(1), job(10)>"
    assert movielens.movie_info()[7].title == "Toy Story "


def test_mq2007():
    pairs = [(label.tolist(), better[0], worse[0]) for label, better, worse in mq2007.train()]
    assert pairs == [([1], 2, 4), ([1], 2, 1), ([1], 2, 3), ([1], 4, 1), ([1], 4, 3)]
    [(scores, features)] = mq2007.test(format="listwise")
    assert (scores.tolist(), features.shape, features.dtype) == ([[1], [0]], (2, 46), np.float64)
    assert [(score, x[0]) for score, x in mq2007.train(format="pointwise")] == [(2, 2), (1, 6)]
    assert [sample[:2] for sample in mq2007.train(format="plain_txt")] == [(10, 2), (12, 1)]
    with pytest.raises(ValueError, match="no format 'pairs'"):
        list(mq2007.train(format="pairs"))


def test_mq2007_reads_an_unpacked_file_without_rarfile(home, monkeypatch):
    with pytest.raises(OSError, match=r"unpack the archive yourself.*own\.txt"):
        mq2007.load_from_text("own.txt")
    monkeypatch.setitem(sys.modules, "rarfile", None)
    (home / "MQ2007/own.txt").write_text(tiny_cache.letor((1, 5, 0)) + "\n")
    assert [query.query_id for query in mq2007.load_from_text("own.txt")] == [5]
    (home / "MQ2007/own.txt").write_text("\n1 qid:5 1:0.5")
    with pytest.raises(ValueError, match=r"line 2 of own\.txt has 3 fields"):
        mq2007.load_from_text("own.txt")


def test_sentiment(monkeypatch):
    monkeypatch.setattr(sentiment, "NUM_TRAINING_INSTANCES", 2)
    words = ["fun", "it", "'", "s", ".", "dull_2", "dull", "really", "?!", "!"]
    assert sentiment.get_word_dict() == list(zip(words, range(10)))
    assert list(sentiment.train()) == [([1, 2, 3, 5, 4], 0), ([1, 2, 3, 0, 4, 7, 0, 8], 1)]
    assert list(sentiment.test()) == [([6], 0), ([0, 9], 1)]


def test_uci_housing():
    features, prices = map(np.array, zip(*uci_housing.train()()))
    assert (features.dtype, features.shape) == (np.float64, (4, 13))
    assert features[:, 0] == pytest.approx([-0.375, -0.3125, -0.125, 0.1875])
    assert prices.tolist() == [[13], [13.37], [14.48], [16.33]]
    assert [price.tolist() for _, price in uci_housing.test()()] == [[18.92]]
    assert uci_housing.predict_reader()[0] == pytest.approx([0.625] * 13)
    assert os.listdir("image") == ["ranges.png"]


def test_uci_housing_loads_without_matplotlib_and_names_a_bad_file(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ValueError, match=r"own\.data is not rows of 14 numbers"):
        uci_housing.load_data(written("own.data", b"1 2 3"))
    assert len(list(uci_housing.train()())) == 4


def test_the_housing_model_is_unpacked_only_inside_its_folder(home, monkeypatch):
    folder = Path(uci_housing.fluid_model())
    assert folder.is_relative_to(home)
    assert (folder / "fc_0.w_0").read_bytes() == b"weights"
    written(f"{folder}.tar", tiny_cache.tar({"../outside": b"x"}, "w"))
    monkeypatch.setattr(uci_housing, "FLUID_MD5_MODEL", None)
    with pytest.raises(Exception, match=r"'\.\./outside' does not lead to a file inside"):
        uci_housing.fluid_model()
    assert not (folder.parent / "outside").exists()


def test_wmt14():
    samples = [([0, 3, 2, 1], [0, 4, 2], [4, 2, 1]), ([0, 4, 1], [0, 3], [3, 1])]
    assert list(wmt14.train(5)()) == samples
    assert [list(map(len, sample)) for sample in wmt14.test(99)()] == [[80, 81, 81]]
    assert list(wmt14.gen(99)()) == [([0, 5, 1], [0, 5], [5, 1])]
    assert [words[4] for words in wmt14.get_dict(5)] == ["été", "the"]
    assert [len(ids) for ids in wmt14.get_dict(5, reverse=False)] == [5, 5]


def test_wmt16(home):
    # Fluid gives a dictionary only after a reader has run.
    assert wmt16.get_dict("en", 5) == {"<s>": 0, "<e>": 1, "<unk>": 2, "a": 3, "two": 4}
    assert next(wmt16.train(5, 6)()) == ([0, 4, 2, 1], [0, 4, 3], [4, 3, 1])
    assert list(wmt16.test(6, 5, "de")()) == [([0, 3, 1], [0, 3, 2], [3, 2, 1])]
    assert list(wmt16.validation(-1, 10**6)()) == [([0, 5, 1], [0, 5], [5, 1])]
    (home / "wmt16/wmt16.tar.gz").unlink()
    assert wmt16.get_dict("de", 6, reverse=True)[5] == "männer"  # from de_6.dict
    with pytest.raises(ValueError, match="no language 'fr'"):
        wmt16.train(5, 5, "fr")


@pytest.mark.parametrize(
    ("module", "use", "package"),
    [
        ("cv2", lambda: list(flowers.test()()), "opencv-python-headless"),
        ("scipy.io", flowers.test, "scipy"),
        ("PIL.Image", voc2012.val, "pillow"),
        ("rarfile", lambda: list(mq2007.test()), "rarfile"),
    ],
)
def test_a_missing_library_is_named(module, use, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {package}`"):
        use()
