"""The messages that describe the slots of a data file."""

from refluid.formats.schema import Messages, define

_MESSAGES: Messages = {
    "Slot": [
        (1, "name!", "string"),
        (2, "type!", "string"),
        (3, "is_dense", "bool"),
        (4, "is_used", "bool"),
        (5, "shape*", "int32"),
    ],
    "MultiSlotDesc": [(1, "slots*", "Slot")],
    "DataFeedDesc": [
        (1, "name", "string"),
        (2, "batch_size=32", "int32"),
        (3, "multi_slot_desc", "MultiSlotDesc"),
        (4, "pipe_command", "string"),
        (5, "thread_num", "int32"),
        (6, "rank_offset", "string"),
        (7, "pv_batch_size=32", "int32"),
    ],
}
globals().update(define("data_feed.proto", "paddle.framework", _MESSAGES, {}, __name__))
