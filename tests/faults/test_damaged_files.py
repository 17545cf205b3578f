"""A damaged model gives a short error that names the file, and leaves the scope as it was."""

import gzip
import pickle
import shutil
import struct

import numpy as np
import pytest
from saved_models import CHECKPOINTS, Tagger, predict, predictor_for

from refluid import fluid
from refluid.fluid.core import EnforceNotMet
from refluid.formats.schema import new_message

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 3231\n"


def declaring(*shape):
    description = new_message("Tensor", data_type=5, dims=shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + bytes(1000)


# name: (the file, its new contents given the old or None to remove it, the message)
FAULTS = {
    "cut in the data": ("table", lambda old: old[:-200], "3,200 bytes, but only 3,000 remain"),
    "cut in the header": ("table", lambda old: old[:22], "header takes 6 bytes, but only 2"),
    "empty": ("table", lambda old: b"", "is empty"),
    "zeros": ("table", lambda old: bytes(len(old)), "zero bytes"),
    "missing": ("table", None, "incomplete"),
    "pointer": ("table", lambda old: POINTER, "Git LFS pointer.*git lfs pull"),
    "larger vocabulary": ("table", lambda old: declaring(80, 2), r"\[80, 2\].*\[50, 16\]"),
    "declares 4 TB": ("table", lambda old: declaring(10**6, 10**6), "4,000,000,000,000 bytes"),
    "declares 1 GiB": ("table", lambda old: declaring(2**14, 2**14), "only 1,000 remain"),
    "2^40 levels": ("table", lambda old: struct.pack("<IQ", 0, 2**40), "LoD levels.*limit"),
    "combined cut late": ("all", lambda old: old[:-200], "in 'table'.*3,000 remain"),
    "combined cut early": ("all", lambda old: old[:100], "in 'fc_0.b_0'"),
    "combined empty": ("all", lambda old: b"", "is empty"),
    "combined too long": ("all", lambda old: old + b"extra", "5 bytes left"),
    "program empty": ("__model__", lambda old: b"", "is empty"),
    "program cut": ("__model__", lambda old: old[: len(old) // 2], "cut short"),
    "program pointer": ("__model__", lambda old: POINTER, "Git LFS pointer"),
    "program page": ("__model__", lambda old: b"<html>404</html>", "web page"),
    "program missing": ("__model__", None, "incomplete"),
    "operator misspelt": ("__model__", lambda old: old.replace(b"\x03mul", b"\x03mux"), "'mux'"),
    "input misspelt": (
        "__model__",
        lambda old: old.replace(b"\x12\x05table", b"\x12\x05tablx"),
        "'lookup_table'.*'tablx' is not declared",
    ),
}


@pytest.mark.parametrize("through", ["load_inference_model", "predictor"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_file_is_named(fault, through, tmp_path):
    name, damage, message = FAULTS[fault]
    combined = "all" if name == "all" else None
    Tagger().export(tmp_path, params_filename=combined)
    old = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    if damage:
        (tmp_path / name).write_bytes(damage(old))
    with fluid.scope_guard(scope := fluid.Scope()), pytest.raises(EnforceNotMet) as caught:
        if through == "predictor":
            predictor_for(*([tmp_path / "__model__", tmp_path / "all"] if combined else [tmp_path]))
        else:
            fluid.io.load_inference_model(tmp_path, None, params_filename=combined)
    assert caught.match(message) and str(tmp_path / name) in str(caught.value)
    assert str(caught.value).count("\n") < 3 and not scope.local_var_names()
    assert damage or isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("fault", [name for name in FAULTS if FAULTS[name][0] == "table"])
def test_a_damaged_checkpoint_changes_nothing(fault, tmp_path):
    (save, load), (_, damage, message), tagger = CHECKPOINTS["separate"], FAULTS[fault], Tagger()
    save(tagger, tmp_path)
    old = (tmp_path / "table").read_bytes()
    (tmp_path / "table").unlink()
    if damage:
        (tmp_path / "table").write_bytes(damage(old))
    tagger.fill(7)
    with pytest.raises(EnforceNotMet, match=message):
        load(tagger, tmp_path)
    assert all((value == 7).all() for value in tagger.state().values())


def test_extra_bytes_after_a_separate_file_do_no_harm(tmp_path):
    tagger = Tagger()
    tagger.export(tmp_path)
    with open(tmp_path / "table", "ab") as file:
        file.write(b"extra")
    np.testing.assert_allclose(predict(predictor_for(tmp_path)), tagger.run(), atol=1e-6)


@pytest.mark.parametrize("load", [CHECKPOINTS["separate"][1], lambda _, path: predictor_for(path)])
def test_files_of_different_shapes_swapped(load, tmp_path):
    tagger = Tagger()
    tagger.export(tmp_path)
    CHECKPOINTS["separate"][0](tagger, tmp_path)
    for old, new in [("table", "spare"), ("output", "table"), ("spare", "output")]:
        (tmp_path / old).rename(tmp_path / new)
    tagger.fill(7)
    with pytest.raises(RuntimeError, match=r"\[8, 4\] for 'table'.*\[50, 16\]"):
        load(tagger, tmp_path)
    assert all((value == 7).all() for value in tagger.state().values())


@pytest.mark.parametrize("name", ["state.pdparams", "state.pdopt"])
def test_a_truncated_pickle(name, tmp_path):
    tagger = Tagger()
    fluid.save(tagger.main, tmp_path / "state")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    tagger.fill(7)
    with pytest.raises(pickle.UnpicklingError, match=f"{name}.*truncated"):
        fluid.load(tagger.main, tmp_path / "state")
    assert all((value == 7).all() for value in tagger.state().values())


def test_an_archive_in_place_of_the_folder(tmp_path):
    Tagger().export(tmp_path / "model")
    archive = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "model")
    with pytest.raises(ValueError, match=r"packed\.tar\.gz is a gzip archive.*unpack it"):
        fluid.io.load_inference_model(archive, None)


def test_a_slot_file_that_is_damaged_inside_its_compression(tmp_path):
    packed = gzip.compress(b"1 7\n")
    (tmp_path / "part.gz").write_bytes(packed[:10] + b"\xff" + packed[11:])
    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([fluid.data("ids", [None, 1], "int64", 1)])
    dataset.set_filelist([tmp_path / "part.gz"])
    with pytest.raises(EnforceNotMet, match=r"cannot read the data file .*part\.gz"):
        dataset.load_into_memory()
