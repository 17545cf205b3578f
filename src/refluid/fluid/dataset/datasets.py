"""Datasets: lists of slot files, and the batches that they give."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from refluid.distributed import ranks
from refluid.fluid import proto
from refluid.fluid.background import Prefetched
from refluid.fluid.dataset.slots import Column, Slot, dealt, joined, read_columns
from refluid.fluid.framework import Variable
from refluid.ir import need, to_dtype
from refluid.values import Level, LoDTensor

Samples = list[Column]
Feed = dict[str, LoDTensor]
_TYPE_NAMES = {"float32": "float", "int64": "uint64"}


def _needs_servers(name: str, what: str) -> None:
    raise NotImplementedError(f"{name}: refluid has no parameter servers, and so no {what}")


class DatasetBase:
    """The settings that both kinds of dataset have."""

    _feed_type = ""

    def __init__(self) -> None:
        self.filelist: list[str] = []
        self.thread_num, self.fea_eval = 1, False
        self._batch_size, self._pipe_command = 32, "cat"
        self._slots: list[Slot] = []
        self._leading: dict[str, bool] = {}  # slots that come first in the files and feed nothing

    def set_use_var(self, var_list: Iterable[Variable]) -> None:
        """The variables that the files' slots feed, in order. A further call adds new ones."""
        slots = [
            Slot(x.name, to_dtype(x.dtype), None if x.lod_level else tuple(x.shape))
            for x in var_list
        ]
        for name, dtype, _ in slots:
            if str(dtype) not in _TYPE_NAMES:
                raise ValueError(f"{name!r} is {dtype}, but a slot is float32 or int64")
        is_repeated = {slot.name for slot in slots} & {slot.name for slot in self._slots}
        self._slots = slots if is_repeated else self._slots + slots

    def set_filelist(self, filelist: Iterable[str | os.PathLike[str]]) -> None:
        """The files to read. Those that end in `.gz` are unpacked."""
        if isinstance(filelist, str | os.PathLike):
            raise TypeError(f"set_filelist takes a list of paths: pass [{filelist!r}]")
        self.filelist = [os.fspath(path) for path in filelist]

    def set_pipe_command(self, pipe_command: str) -> None:
        """A shell command that gets each file on its standard input, and writes slot lines."""
        self._pipe_command = pipe_command.strip() or "cat"

    def set_batch_size(self, batch_size: int) -> None:
        """How many samples make a batch."""
        if batch_size < 1:
            raise ValueError(f"batch_size must be positive, not {batch_size}")
        self._batch_size = batch_size

    def set_thread(self, thread_num: int) -> None:
        """Into how many streams of batches the data is split. They take turns."""
        self.thread_num = thread_num

    def set_fea_eval(self, record_candidate_size: int, fea_eval: bool = True) -> None:
        """Allow `slots_shuffle`."""
        self.fea_eval = fea_eval

    def slots_shuffle(self, slots: Iterable[str]) -> None:
        """Only an InMemoryDataset can be shuffled."""
        raise NotImplementedError("a QueueDataset cannot be shuffled; use an InMemoryDataset")

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        """Has no effect: only local files are read."""

    def set_download_cmd(self, download_cmd: str) -> None:
        """Has no effect: only local files are read."""

    def set_pv_batch_size(self, pv_batch_size: int) -> None:
        """Has no effect: samples are never merged into page views."""

    def set_rank_offset(self, rank_offset: str) -> None:
        """Not implemented."""
        _needs_servers("set_rank_offset", "page views")

    def desc(self) -> str:
        """The settings, as protobuf text."""
        slots = [
            {"name": name, "type": _TYPE_NAMES[str(dtype)], "is_used": True}
            | ({} if shape is None else {"is_dense": True, "shape": shape})
            for name, dtype, shape in self._slots
        ]
        settings = {"batch_size": self._batch_size, "pipe_command": self._pipe_command}
        message = proto.data_feed_pb2.DataFeedDesc
        return str(message(name=self._feed_type, multi_slot_desc={"slots": slots}, **settings))

    def _read(self, paths: Sequence[str]) -> Iterator[Samples]:
        need(self._slots, "the dataset has no slots; call set_use_var first")
        slots = [Slot(name) for name, given in self._leading.items() if given] + self._slots
        for path in paths:
            if path.startswith(("hdfs:", "afs:")):
                raise NotImplementedError(f"{path}: refluid reads only local files; download it")
            yield from read_columns(path, self._pipe_command, slots)

    def _shares(self, count: int) -> list[Iterable[Samples]]:
        """The samples of each stream."""
        return [self._read(self.filelist[first::count]) for first in range(count)]

    def _streams(
        self, count: int, drop_last: bool = False, dense_lod: bool = False
    ) -> list[Iterator[Feed]]:
        """The batches of each stream."""
        return [self._batches(share, drop_last, dense_lod) for share in self._shares(max(count, 1))]

    def _batches(
        self, share: Iterable[Samples], drop_last: bool, dense_lod: bool
    ) -> Iterator[Feed]:
        def feed(samples: Samples) -> Feed:
            columns = zip(self._slots, samples)
            return {slot.name: column.tensor(slot, dense_lod) for slot, column in columns}

        size, rest = self._batch_size, None
        for part in share:
            samples = [joined(pair) for pair in zip(rest, part)] if rest else part
            order = np.arange(_count(samples))
            whole = len(order) - len(order) % size
            for batch in order[:whole].reshape(-1, size):
                yield feed(_select(samples, batch))
            rest = _select(samples, order[whole:])
        if rest and _count(rest) and not drop_last:
            yield feed(rest)


class QueueDataset(DatasetBase):
    """Reads its files as the batches are used."""

    _feed_type = "MultiSlotDataFeed"

    def local_shuffle(self) -> None:
        """Only an InMemoryDataset can be shuffled."""
        self.slots_shuffle(())

    def global_shuffle(self, fleet: Any = None) -> None:
        """Only an InMemoryDataset can be shuffled."""
        self.slots_shuffle(())


class InMemoryDataset(DatasetBase):
    """Keeps its samples in memory, where they can be shuffled.

    As in Fluid, zeros are dropped from sequences; one that would be left empty keeps a single 0.
    """

    _feed_type = "MultiSlotInMemoryDataFeed"

    def __init__(self) -> None:
        super().__init__()
        self._leading = {"instance id": False, "content": False, "log key": False}
        self._samples: Samples | None = None
        self._shuffled_slots: dict[int, Column] = {}
        self._loading: Iterable[Samples] = ()

    def load_into_memory(self) -> None:
        """Read the files, and add their samples to any that are loaded."""
        self.preload_into_memory()
        self.wait_preload_done()

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        """Begin `load_into_memory` on a thread."""
        parts = self._read(self.filelist)
        self._loading = Prefetched(lambda: parts, 0)

    def wait_preload_done(self) -> None:
        """Finish what `preload_into_memory` began."""
        parts = [self._samples] if self._samples else []
        for part in self._loading:
            parts.append([c if s.shape else _without_zeros(c) for s, c in zip(self._slots, part)])
        self._samples, self._shuffled_slots = [joined(columns) for columns in zip(*parts)], {}

    def release_memory(self) -> None:
        """Forget the samples."""
        self._samples, self._shuffled_slots = None, {}

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """How many samples are loaded: here, or with `fleet` on all ranks."""
        own = _count(self._samples)
        return own if fleet is None else sum(ranks.meet("get_memory_data_size", own))

    get_shuffle_data_size = get_memory_data_size

    def local_shuffle(self) -> None:
        """Put the samples in a random order."""
        order = self._random_order()
        self._samples = self._samples and _select(self._samples, order)
        self._shuffled_slots = {i: c.select(order) for i, c in self._shuffled_slots.items()}

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """`local_shuffle`. With `fleet`, the ranks first deal their samples out among them."""
        if fleet is not None and ranks.count() > 1:
            order = self._random_order()
            starts = np.roll(range(ranks.count()), ranks.rank())  # so that no rank gets every spare
            shares = [order[start :: ranks.count()] for start in starts]
            columns: Sequence[Column | None] = self._samples or [None] * len(self._slots)
            self._samples = [dealt(c, slot, shares) for c, slot in zip(columns, self._slots)]
            self._shuffled_slots = {}
        self.local_shuffle()

    def slots_shuffle(self, slots: Iterable[str]) -> None:
        """Shuffle these slots alone, to measure their worth. Those shuffled before are restored."""
        if self.fea_eval and self._samples:
            names, order = set(slots), self._random_order()
            chosen = [index for index, slot in enumerate(self._slots) if slot.name in names]
            self._shuffled_slots = {index: self._samples[index].select(order) for index in chosen}

    def set_parse_ins_id(self, parse_ins_id: bool) -> None:
        """Whether each line begins with `1` and an id, which is passed over."""
        self._leading["instance id"] = parse_ins_id

    def set_parse_content(self, parse_content: bool) -> None:
        """Whether `1` and a word of content come before the slots. They are passed over."""
        self._leading["content"] = parse_content

    def set_parse_logkey(self, parse_logkey: bool) -> None:
        """Whether `1` and a log key come before the slots. They are passed over."""
        self._leading["log key"] = parse_logkey

    def set_queue_num(self, queue_num: int) -> None:
        """Has no effect."""

    def set_fleet_send_batch_size(self, fleet_send_batch_size: int = 1024) -> None:
        """Has no effect."""

    def set_fleet_send_sleep_seconds(self, fleet_send_sleep_seconds: int = 0) -> None:
        """Has no effect."""

    def set_merge_by_sid(self, merge_by_sid: bool) -> None:
        """Has no effect: samples are never merged into page views."""

    def set_current_phase(self, current_phase: int) -> None:
        """Has no effect: samples are never merged into page views."""

    def preprocess_instance(self) -> None:
        """Has no effect: samples are never merged into page views."""

    postprocess_instance = preprocess_instance

    def get_pv_data_size(self) -> int:
        """0: samples are never merged into page views."""
        return 0

    def set_enable_pv_merge(self, enable_pv_merge: bool) -> None:
        """Not implemented, unless it is switched off."""
        if enable_pv_merge:
            _needs_servers("set_enable_pv_merge", "page views")

    def set_feed_type(self, data_feed_type: str) -> None:
        """Not implemented for any other type than the default."""
        if data_feed_type != self._feed_type:
            _needs_servers("set_feed_type", data_feed_type)

    def set_merge_by_lineid(self, merge_size: int = 2) -> None:
        """Not implemented."""
        _needs_servers("set_merge_by_lineid", "merging of lines")

    def set_generate_unique_feasigns(self, generate_uni_feasigns: bool, shard_num: int) -> None:
        """Not implemented, unless it is switched off."""
        if generate_uni_feasigns:
            _needs_servers("set_generate_unique_feasigns", "sparse tables")

    def generate_local_tables_unlock(
        self,
        table_id: int,
        fea_dim: int,
        read_thread_num: int,
        consume_thread_num: int,
        shard_num: int,
    ) -> None:
        """Not implemented."""
        _needs_servers("generate_local_tables_unlock", "sparse tables")

    def _random_order(self) -> Any:
        # A generator of its own, so that shuffling leaves the user's random numbers as they were.
        return np.random.default_rng().permutation(_count(self._samples))

    def _shares(self, count: int) -> list[Iterable[Samples]]:
        need(self._samples is not None, "the dataset is not loaded; call load_into_memory first")
        samples = [self._shuffled_slots.get(i, c) for i, c in enumerate(self._samples or ())]
        shares = np.array_split(np.arange(_count(samples)), count)
        return [[samples if count == 1 else _select(samples, share)] for share in shares]


class DatasetFactory:
    """Makes datasets by the name of their class."""

    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Any:
        """A QueueDataset or an InMemoryDataset."""
        kinds = {kind.__name__: kind for kind in (QueueDataset, InMemoryDataset)}
        if datafeed_class not in kinds:
            raise ValueError(f"there is no dataset {datafeed_class!r}; choose from {list(kinds)}")
        return kinds[datafeed_class]()


def _count(samples: Samples | None) -> int:
    return samples[0].samples.count if samples else 0


def _select(samples: Samples, chosen: Any) -> Samples:
    return [column.select(chosen) for column in samples]


def _without_zeros(column: Column) -> Column:
    starts, kept = column.samples.starts, ~(np.abs(column.values.astype(float)) < 1e-6)
    values, lengths = np.where(kept, column.values, 0), np.add.reduceat(kept, starts, dtype=int)
    kept[starts[lengths == 0]] = True
    return Column(values[kept], Level.from_lengths(np.maximum(lengths, 1)))
