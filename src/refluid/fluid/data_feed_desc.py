"""The protobuf text in which Fluid describes the slots of a data file."""

import os
from functools import cache
from pathlib import Path
from typing import Any

# Each message's fields, numbered from 1. `*` marks a repeated one.
_MESSAGES = {
    "Slot": "name:string type:string is_dense:bool is_used:bool shape*:int32",
    "Slots": "slots*:Slot",
    "Feed": "name:string batch_size:int32 multi_slot_desc:Slots pipe_command:string "
    "thread_num:int32 rank_offset:string pv_batch_size:int32",
}


class DataFeedDesc:
    """A description read from a file, to be edited and written as text again."""

    def __init__(self, proto_file: str | os.PathLike[str]) -> None:
        from google.protobuf import text_format

        self.proto_desc = feed_class()()
        try:
            text_format.Parse(Path(proto_file).read_text("utf-8-sig"), self.proto_desc)
        except text_format.ParseError as error:
            raise type(error)(f"{proto_file}:{error}") from None
        self.proto_desc.pipe_command = self.proto_desc.pipe_command or "cat"

    def set_batch_size(self, batch_size: int) -> None:
        """How many samples make a batch."""
        self.proto_desc.batch_size = batch_size

    def set_dense_slots(self, dense_slots_name: list[str]) -> None:
        """Mark these slots as having one size in every sample."""
        for name in dense_slots_name:
            self._slot(name).is_dense = True

    def set_use_slots(self, use_slots_name: list[str]) -> None:
        """Mark these slots as fed to the program."""
        for name in use_slots_name:
            self._slot(name).is_used = True

    def desc(self) -> str:
        """The description, as protobuf text."""
        return str(self.proto_desc)

    def _slot(self, name: str) -> Any:
        if self.proto_desc.name != "MultiSlotDataFeed":
            raise ValueError(f"only a MultiSlotDataFeed has slots, not {self.proto_desc.name!r}")
        return {slot.name: slot for slot in self.proto_desc.multi_slot_desc.slots}[name]


@cache
def feed_class() -> Any:
    """The protobuf class of a description."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="data_feed.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message: Any = file.message_type.add(name=name)
        for number, field in enumerate(fields.split(), 1):
            spelling, kind = field.split(":")
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            label = "LABEL_REPEATED" if spelling.endswith("*") else "LABEL_OPTIONAL"
            message.field.add(name=spelling.rstrip("*"), number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Feed"))
