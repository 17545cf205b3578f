"""Recurrences and the CRF, each over all its time steps in one call."""

from typing import TYPE_CHECKING

from refluid.backends.cpu.lazy import lazy_submodules

if TYPE_CHECKING:
    from refluid.backends.cpu.rnn import cells, crf, gru, lstm, projection, schedule

__getattr__ = lazy_submodules(__name__)
