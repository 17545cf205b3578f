import codecs
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.core import EnforceNotMet
from refluid.fluid.executor import FetchHandler
from refluid.fluid.incubate import data_generator

TEXT = "2 7 8 2 0.5 1\n1 9 2 2 3\n3 1 2 3 2 4 5e0\n"
BATCHES = [([2, 1], [7, 8, 9], [[0.5, 1], [2, 3]]), ([3], [1, 2, 3], [[4, 5]])]


def make(paths, kind="QueueDataset", command="cat", batch_size=2):
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var([layers.data("ids", [1], True, "int64", 1), layers.data("x", [2])])
    dataset.set_filelist(paths)
    dataset.set_batch_size(batch_size)
    dataset.set_pipe_command(command)
    if kind == "InMemoryDataset":
        dataset.load_into_memory()
    return dataset


def batches(dataset, drop_last=False):
    return [
        (
            feed["ids"].recursive_sequence_lengths()[0],
            np.array(feed["ids"]).ravel().tolist(),
            np.array(feed["x"]).tolist(),
        )
        for [feed] in fluid.io.DataLoader.from_dataset(dataset, fluid.cpu_places(1), drop_last)
    ]


def write(path, text=TEXT):
    path.write_bytes(text.encode())
    return [path]


@pytest.mark.parametrize("command", ["cat", "cat | cat"])
@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        "\n" + TEXT.replace("\n", " \n \n"),
        TEXT.replace(" ", "\t"),
        TEXT.rstrip(),
        TEXT.replace("\n", " 2 unused slot\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, command):
    paths = write(tmp_path / """数据 'a' "b" $(touch made); &.txt""", text)
    assert batches(make(paths, command=command)) == BATCHES


@pytest.mark.parametrize("command", ["cat", "cat | cat"])
def test_packed_files(tmp_path, command):
    (tmp_path / "a.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert batches(make([tmp_path / "a.gz"], command=command)) == BATCHES


@pytest.mark.parametrize(
    "line, cause",
    [
        ("1 5", "ends before the slot 'x'"),
        ("1 5 2 1", "count 2, but 1 values follow"),
        ("0 2 1 1", "count 0"),
        ("1 5.5 2 1 1", "'ids' takes integers"),
        ("1 5 2 1,5 1", "'x' takes numbers"),
        ("1 5 3 1 1 1", "3 values, but its shape needs 2"),
        (f"1 {2**64} 2 1 1", "64 bits"),
        (f"{2**62} 1", "values follow"),
        ("1 1 2 1e39 1", "numbers that fit float32"),
    ],
)
def test_a_malformed_line_is_located(tmp_path, line, cause):
    with pytest.raises(EnforceNotMet, match=rf"part, line 5: .*{cause}"):
        batches(make(write(tmp_path / "part", f"{TEXT}\n{line}\n{TEXT}")))


@given(st.text("0123 \n-.e", max_size=30))
def test_any_text_is_read_or_refused(tmp_path, text):
    try:
        found = batches(make(write(tmp_path / "part", text), batch_size=1))
    except EnforceNotMet as error:
        assert "part, line" in str(error)
    else:
        assert len(found) == sum(bool(line.strip()) for line in text.splitlines())


def test_missing_files_and_failing_commands(tmp_path):
    with pytest.raises(EnforceNotMet, match=r"cannot read the data file .*absent"):
        batches(make([tmp_path / "absent"]))
    with pytest.raises(EnforceNotMet, match="status 4"):
        batches(make(write(tmp_path / "part"), command="cat; exit 4"))


def test_batches_run_across_files_and_a_loop_may_be_left(tmp_path):
    paths = write(tmp_path / "long", TEXT * 1001) + write(tmp_path / "short")
    assert len(batches(make(paths, batch_size=5), drop_last=True)) == 3006 // 5
    endless = make(paths, command="yes 1 1 2 1 1")
    assert next(iter(fluid.io.DataLoader.from_dataset(endless, fluid.cpu_places(1))))


def test_in_memory(tmp_path):
    text = f"2 0 {2**64 - 1} 2 0 1\n2 0 0 2 2 3\n" + "".join(f"1 {i} 2 {i} 0\n" for i in range(40))
    dataset = make(write(tmp_path / "part", text), "InMemoryDataset", batch_size=1)
    before = batches(dataset)
    assert before[:2] == [([1], [-1], [[0, 1]]), ([1], [0], [[2, 3]])]
    dataset.set_fea_eval(10)
    dataset.slots_shuffle(["x"])
    assert batches(dataset) != before and [b[1] for b in batches(dataset)] == [b[1] for b in before]
    dataset.slots_shuffle([])
    dataset.global_shuffle()
    assert batches(dataset) != before and sorted(batches(dataset)) == sorted(before)
    assert dataset.get_memory_data_size() == 42
    dataset.release_memory()
    with pytest.raises(EnforceNotMet, match="load_into_memory"):
        batches(dataset)
    dataset.set_parse_ins_id(True)
    dataset.set_filelist(write(tmp_path / "named", "1 first 1 4 2 5 6"))
    dataset.load_into_memory()
    assert batches(dataset) == [([1], [4], [[5, 6]])]


def test_train_from_dataset(tmp_path, capsys):
    dataset = make(write(tmp_path / "a") + write(tmp_path / "b"))
    total = layers.create_global_var([1], 0, "float32", persistable=True)
    layers.assign(total + layers.reduce_sum(fluid.framework._get_var("x")), total)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    reports = {"fetch_list": [total], "fetch_info": ["sum"], "print_period": 3}
    executor.train_from_dataset(dataset=dataset, **reports)
    assert capsys.readouterr().out == "sum\t[31.]\n"
    executor.infer_from_dataset(
        dataset=dataset, thread=2, fetch_handler=FetchHandler({"t": total}, 0)
    )
    assert capsys.readouterr().out == "t[0]: 37.5\nt[0]: 53.0\n"


def test_descriptions(tmp_path):
    [path] = write(tmp_path / "feed.proto", make([]).desc())
    desc = fluid.DataFeedDesc(path)
    desc.set_batch_size(9)
    desc.set_dense_slots(["ids"])
    desc.set_use_slots(["ids"])
    assert "batch_size: 9" in desc.desc() and desc.desc().count("is_dense: true") == 2


@pytest.mark.parametrize(
    "base, kind",
    [
        (data_generator.MultiSlotDataGenerator, int),
        (data_generator.MultiSlotStringDataGenerator, str),
    ],
)
def test_generators_write_slot_lines(monkeypatch, capsys, base, kind):
    class Words(base):
        def generate_sample(self, line):
            words = (line or "9").rstrip("\n").split(",")
            return lambda: [None, [("ids", list(map(kind, words))), ("label", [kind(1)])]]

    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeff1,2\r\n3"))
    Words().run_from_stdin()
    Words().run_from_memory()
    assert capsys.readouterr().out == "2 1 2 1 1\n1 3 1 1\n1 9 1 1\n"
    with pytest.raises(ValueError, match="'ids' must be a list of at least one"):
        Words()._gen_str([("ids", [])])


def labels(tmp_path, *texts, batch_size=1, label=None):
    dataset = fluid.DatasetFactory().create_dataset()
    dataset.set_use_var([layers.data("label", [1], dtype="int64") if label is None else label])
    dataset.set_filelist([write(tmp_path / str(i), text)[0] for i, text in enumerate(texts)])
    dataset.set_batch_size(batch_size)
    return dataset


def rounds(dataset, places=1, name="label"):
    loader = fluid.io.DataLoader.from_dataset(dataset, fluid.cpu_places(places))
    return [[np.array(feed[name]).item() for feed in feeds] for feeds in loader]


def test_what_follows_the_last_slot_is_ignored(tmp_path):
    dataset = labels(tmp_path, "1 1 # first\n1 2 7\n1 3#note\n1 4.0\n1 5,\n1 6 0 0\n")
    assert rounds(dataset) == [[1], [2], [3], [4], [5], [6]]


def test_signed_and_unsigned_ids_may_share_a_file(tmp_path):
    assert rounds(labels(tmp_path, f"1 -2\n1 {2**64 - 1}\n")) == [[-2], [-1]]


@pytest.mark.parametrize("order", ["LE", "BE"])
def test_a_file_in_utf16(tmp_path, order):
    path, text = tmp_path / "part", TEXT.encode(f"utf-16-{order}")
    path.write_bytes(getattr(codecs, f"BOM_UTF16_{order}") + text)
    assert batches(make([path])) == BATCHES
    with pytest.raises(EnforceNotMet, match="that file is in UTF-16"):
        batches(make([path], command="false"))
    path.write_bytes(text)
    with pytest.raises(EnforceNotMet, match=r"UTF-16 .* save the file as UTF-8"):
        batches(make([path]))


def test_a_second_set_use_var_adds_slots(tmp_path):
    dataset = labels(tmp_path, "1 1 1 2\n")
    dataset.set_use_var([layers.data("other", [1], dtype="int64")])
    assert (rounds(dataset), rounds(dataset, name="other")) == ([[1]], [[2]])


def test_a_long_file_fills_the_places_of_a_short_one(tmp_path):
    dataset = labels(tmp_path, "1 1\n1 2\n1 3\n1 4\n1 5\n1 6\n", "1 9\n")
    assert rounds(dataset, 2) == [[1, 9], [2, 3], [4, 5]]


def total_over(dataset, value):
    total = layers.create_global_var([1], 0, "float32", True)
    layers.assign(total + layers.reduce_sum(value), total)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    executor.train_from_dataset(dataset=dataset)
    return np.array(fluid.global_scope().find_var(total.name).get_tensor()).item()


@pytest.mark.parametrize("shape, lod_level", [([None], 1), ([None, 3], 1), ([2, 1], 0)])
def test_batches_need_not_have_the_declared_shape(tmp_path, shape, lod_level):
    label = fluid.data("label", shape, "int64", lod_level)
    dataset = labels(tmp_path, "1 1\n1 2\n1 4\n", batch_size=2, label=label)
    assert total_over(dataset, layers.cast(label, "float32")) == 7
    assert label.desc.need_check_feed()


def test_a_dense_slot_of_several_rows_is_a_sequence_too(tmp_path):
    label = layers.data("label", [1])
    dataset = labels(tmp_path, "2 1 2\n1 4\n", batch_size=2, label=label)
    assert total_over(dataset, layers.sequence_softmax(label)) == pytest.approx(2)


def test_a_string_is_a_value_for_each_character():
    generator = data_generator.MultiSlotStringDataGenerator()
    assert generator._gen_str([("words", ["3", "45"]), ("label", "12")]) == "2 3 45 2 1 2\n"
