"""The protobuf text in which Fluid describes the slots of a data file."""

import os
from pathlib import Path
from typing import Any

from refluid.fluid import proto


class DataFeedDesc:
    """A description read from a file, to be edited and written as text again."""

    def __init__(self, proto_file: str | os.PathLike[str]) -> None:
        from google.protobuf import text_format

        self.proto_desc = proto.data_feed_pb2.DataFeedDesc()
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
