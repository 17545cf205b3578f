"""Fills a cache folder with a tiny archive, in the real format, for every data set."""

import gzip
import hashlib
import io
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import scipy.io
from PIL import Image

PICTURE = np.fromfunction(lambda y, x, c: 4 * y + 3 * x + 30 * c, (12, 20, 3)).astype(np.uint8)
MASK = (np.arange(12 * 20).reshape(12, 20) % 21).astype(np.uint8)


def tar(files, mode="w:gz"):
    """`files` maps names to contents, or to None for a folder."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if data is None:
                member.type = tarfile.DIRTYPE
            data = data.encode() if isinstance(data, str) else data or b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text.encode("latin1"))
    return packed.getvalue()


def rar(files):
    """A RAR 3 archive without compression, which needs no unrar program."""

    def block(kind, flags, body):
        header = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    packed = b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6))
    for name, text in files.items():
        data, size = text.encode(), len(text)
        fields = size, size, 3, zlib.crc32(data), 0x50210000, 20, 0x30, len(name), 0o100644
        packed += block(0x74, 0x8000, struct.pack("<IIBIIBBHI", *fields) + name.encode()) + data
    return packed + block(0x7B, 0, b"")


def idx(array):
    header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def mat(**rows):
    scipy.io.savemat(packed := io.BytesIO(), rows)
    return packed.getvalue()


def encoded(pixels, kind):
    picture = Image.fromarray(pixels)
    if pixels.ndim == 2:
        picture.putpalette(bytes(range(255, 0, -1)))
    picture.save(packed := io.BytesIO(), kind)
    return packed.getvalue()


def cifar_batch(**columns):
    """Python 2's pickle of a batch. The pixels of a sample count up from its first label."""

    def string(data):
        return b"T" + struct.pack("<I", len(data)) + data

    labels = next(iter(columns.values()))
    pixels = (np.add.outer(labels, np.arange(3072)) % 256).astype(np.uint8)
    return b"".join(
        [
            b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n",
            b"K\x00\x85U\x01b\x87R(K\x01M" + struct.pack("<H", len(labels)) + b"M\x00\x0c\x86",
            b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89" + string(pixels.tobytes()) + b"tb",
            *(
                string(key.encode()) + b"](" + b"".join(b"K%c" % n for n in column) + b"e"
                for key, column in columns.items()
            ),
            b"u.",
        ]
    )


def letor(*documents):
    return "".join(
        f"{score} qid:{query} {' '.join(f'{n}:{first + n - 1:f}' for n in range(1, 47))} #doc\r\n"
        for score, query, first in documents
    )


def mnist():
    for kind, prefix, count in [("TRAIN", "train", 200), ("TEST", "t10k", 100)]:
        images, labels = np.arange(count * 784).reshape(-1, 28, 28) % 256, np.arange(count) % 10
        yield f"mnist.{kind}_IMAGE_MD5", f"mnist/{prefix}-images-idx3-ubyte.gz", idx(images)
        yield f"mnist.{kind}_LABEL_MD5", f"mnist/{prefix}-labels-idx1-ubyte.gz", idx(labels)


def cifar():
    ten = {
        "cifar-10-batches-py": None,
        "cifar-10-batches-py/data_batch_4": cifar_batch(labels=[4, 9]),
        "cifar-10-batches-py/readme.html": "<html>",
        "cifar-10-batches-py/test_batch": cifar_batch(labels=[7]),
        "cifar-10-batches-py/data_batch_1": cifar_batch(labels=[1]),
    }
    hundred = {
        "cifar-100-python/train": cifar_batch(fine_labels=[99, 20], coarse_labels=[3, 4]),
        "cifar-100-python/test": cifar_batch(fine_labels=[50], coarse_labels=[5]),
    }
    yield "cifar.CIFAR10_MD5", "cifar/cifar-10-python.tar.gz", tar(ten)
    yield "cifar.CIFAR100_MD5", "cifar/cifar-100-python.tar.gz", tar(hundred)


def imdb():
    files = {
        "aclImdb/train/neg/1_2.txt": "A bad, BAD film.<br />It's café\r\n",
        "aclImdb/train/pos/9_9.txt": "A good film!",
        "aclImdb/train/pos/2_8.txt": "Good.",
        "aclImdb/train/unsup/0_0.txt": "film " * 200,
        "aclImdb/test/pos/0_7.txt": "a " * 149 + "good " * 148,
        "aclImdb/test/neg/0_1.txt": "...",
    }
    yield "imdb.MD5", "imdb/imdb%2FaclImdb_v1.tar.gz", tar(files)


def imikolov():
    files = {
        "./simple-examples/data/ptb.train.txt": " the cat <unk> the \n the cat \n\n",
        "./simple-examples/data/ptb.valid.txt": " the dog <unk> \n the \n the cat sat \n N \n",
    }
    yield "imikolov.MD5", "imikolov/imikolov%2Fsimple-examples.tgz", tar(files)


def conll05():
    words = "The\ncat\nsat\nand\nthen\npurred\n\nYes\n\nGo\n\n"
    props = (
        "-  (A0*  (A0*\n-  *)  *\nsit  (V*)  *)\n-  *  *\n-  *  (AM-TMP*)\npurr  *  (V*)\n\n"
        "-\n\ngo  (V*)\n\n"
    )
    files = {
        "conll05st-release/test.wsj/words/test.wsj.words.gz": gzip.compress(words.encode()),
        "conll05st-release/test.wsj/props/test.wsj.props.gz": gzip.compress(props.encode()),
    }
    yield "conll05.DATA_MD5", "conll05st/conll05st-tests.tar.gz", tar(files)
    for constant, name, data in [
        ("WORDDICT", "wordDict.txt", b"<unk>\nbos\neos\nThe\ncat\nsat\nthen\npurred\n"),
        ("VERBDICT", "verbDict.txt", b"go\nsit\npurr\n"),
        ("TRGDICT", "targetDict.txt", b"B-V\nI-A0\nB-A0\nO\nB-AM-TMP\n"),
        ("EMB", "emb", bytes(16) + np.ones((8, 32), np.float32).tobytes()),
    ]:
        yield f"conll05.{constant}_MD5", f"conll05st/conll05st%2F{name}", data


def flowers():
    files = {f"jpg/image_{n:05d}.jpg": encoded(PICTURE + n, "JPEG") for n in [3, 1, 4, 2]}
    splits = {"tstid": np.uint16([1, 3]), "trnid": np.uint16([4]), "valid": np.uint16([2])}
    yield "flowers.DATA_MD5", "flowers/102flowers.tgz", tar({"jpg": None, **files})
    yield "flowers.LABEL_MD5", "flowers/imagelabels.mat", mat(labels=np.uint8([77, 1, 102, 5]))
    yield "flowers.SETID_MD5", "flowers/setid.mat", mat(**splits)


def voc2012():
    files = {
        "ImageSets/Segmentation/trainval.txt": "2007_2\n2007_1\n",
        "ImageSets/Segmentation/train.txt": "2007_1\n",
        "ImageSets/Segmentation/val.txt": "2007_2\n",
    }
    for n in 1, 2:
        files[f"JPEGImages/2007_{n}.jpg"] = encoded(PICTURE + n, "JPEG")
        files[f"SegmentationClass/2007_{n}.png"] = encoded(MASK + n, "PNG")
    packed = tar({f"VOCdevkit/VOC2012/{name}": data for name, data in files.items()}, "w")
    yield "voc2012.VOC_MD5", "voc2012/VOCtrainval_11-May-2012.tar", packed


def movielens():
    ratings = [f"{1 + n % 2}::{3 + n % 2 * 4}::{1 + n % 5}::978300760\n" for n in range(16)]
    files = {
        "ml-1m/movies.dat": "7::Toy Story (1995)::Comedy|Animation\n3::É (Toy) (2000)::Drama\n",
        "ml-1m/users.dat": "2::F::1::10::48067\n1::M::56::16::70072\n",
        "ml-1m/ratings.dat": "".join(ratings),
    }
    yield "movielens.MD5", "movielens/movielens%2Fml-1m.zip", zipped(files)


def mq2007():
    train = letor((0, 10, 1), (2, 10, 2), (0, 10, 3), (1, 10, 4), (0, 11, 5), (1, 12, 6))
    files = {
        "MQ2007/MQ2007/Fold1/train.txt": train,
        "MQ2007/MQ2007/Fold1/test.txt": letor((0, 20, 7), (1, 20, 8)),
    }
    yield "mq2007.MD5", "MQ2007/7b6dbbe2-842c-11e4-a536-bcaec51b9163_MQ2007.rar", rar(files)


def sentiment():
    files = {
        "movie_reviews/README": "not a review",
        "movie_reviews/pos/cv001_1.txt": "fun !",
        "movie_reviews/pos/cv000_2.txt": "it's fun . \n\nreally fun ?!\n",
        "movie_reviews/neg/cv001_3.txt": "dull",
        "movie_reviews/neg/cv000_4.txt": "it's dull_2 . \n",
    }
    yield "sentiment.MD5", "corpora/movie_reviews.zip", zipped(files)


def uci_housing():
    rows = [" ".join(f"{n * n * 0.37 + k:8.3f}" for k in range(14)) for n in range(5)]
    model = tar({".": None, "./__model__": b"graph", "./fc_0.w_0": b"weights"}, "w")
    yield "uci_housing.MD5", "uci_housing/housing.data", "\n".join(rows).encode()
    yield "uci_housing.FLUID_MD5_MODEL", "uci_housing/fit_a_line.fluid.tar", model


def wmt14():
    long = [f"{'le ' * n}\t{'the ' * m}\n" for n, m in [(78, 80), (79, 1), (1, 81)]]
    files = {
        "wmt14/src.dict": "<s>\n<e>\n<unk>\nle\nété\nchat\n",
        "wmt14/trg.dict": "<s>\n<e>\n<unk>\nsummer\nthe\ncat\n",
        "wmt14/train/train": "le chat\tthe cat\nno tab\na\tb\tc\nété\tsummer\r\n",
        "wmt14/test/test": "".join(long),
        "wmt14/gen/gen": "chat\tcat",
    }
    yield "wmt14.MD5_TRAIN", "wmt14/wmt14.tgz", tar(files)
    yield "wmt14.MD5_MODEL", "wmt14/wmt%2Fwmt14.tgz", tar({})


def wmt16():
    files = {
        "wmt16/train": "two dogs\tzwei hunde\nno tab\na man a dog\tmänner hunde\n",
        "wmt16/test": "a cat\thunde\n",
        "wmt16/val": "dogs\tmänner\n",
    }
    yield "wmt16.DATA_MD5", "wmt16/wmt16.tar.gz", tar(files)


def fill(home):
    """Write the archives. Returns their checksums by constant, as in {"imdb.MD5": ...}."""
    makers = [mnist, cifar, imdb, imikolov, conll05, flowers, voc2012, movielens, mq2007]
    checksums = {}
    for make in [*makers, sentiment, uci_housing, wmt14, wmt16]:
        for constant, name, data in make():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(data)
            checksums[constant] = hashlib.md5(data).hexdigest()
    return checksums
