"""The operator through which a program takes its own input from a loader."""

from typing import Protocol
from weakref import WeakValueDictionary

from refluid.ir import need
from refluid.ops.definition import Op
from refluid.ops.slots import anything, many, maybe_unset, optional, tensors
from refluid.values import Tensor


class Source(Protocol):
    def next_batch(self) -> list[Tensor]:
        """One tensor for each variable. Raises EOFException after the last batch."""


# Programs are plain data, so they hold a key. A source lasts while it is kept or running.
SOURCES: WeakValueDictionary[str, Source] = WeakValueDictionary()


class read(Op):
    """Take the next batch from the loader that `source` names."""

    inputs, outputs = {"Reader": optional(maybe_unset(anything))}, {"Out": many(tensors)}
    effects, differentiable = True, False
    source: str = ""

    def infer(self) -> None:
        """Only the batch knows, so the outputs stay as they were declared."""

    def run(self) -> list[Tensor]:
        need(
            self.source in SOURCES,
            "this program's loader is gone or belongs to another process; keep the loader, or "
            "save the program with save_inference_model and feed it",
        )
        return SOURCES[self.source].next_batch()
