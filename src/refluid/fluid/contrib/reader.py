"""Sharing a reader's batches among trainers."""

import os

from refluid.fluid.background import Reader
from refluid.fluid.reader_decorators import batch, map_readers


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Batch PADDLE_TRAINER_ID of every PADDLE_TRAINERS_NUM, so that all trainers get as many."""
    trainers = int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
    trainer = int(os.environ.get("PADDLE_TRAINER_ID", 0))
    assert 0 <= trainer < trainers, (
        f"PADDLE_TRAINER_ID is {trainer}, but must be below PADDLE_TRAINERS_NUM, {trainers}"
    )
    return map_readers(lambda batches: batches[trainer], batch(batch_reader, trainers, True))
