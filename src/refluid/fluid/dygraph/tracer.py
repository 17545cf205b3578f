"""The tracer of imperative mode, under Fluid's names."""

import itertools
from collections.abc import Mapping
from typing import Any

from refluid.fluid.framework import VarBase, default_main_program
from refluid.runtime.eager import EagerTracer
from refluid.values import Tensor


class Tracer(EagerTracer):
    """Runs operators, and records them for `backward` while it is in training mode."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count()

    def new_value(self, tensor: Tensor | None) -> VarBase:
        """An unnamed variable for an operator's output."""
        return VarBase.holding(tensor, f"tmp_{next(self._numbers)}")

    @property
    def _train_mode(self) -> bool:
        return self.recording

    @_train_mode.setter
    def _train_mode(self, training: bool) -> None:
        self.recording = training

    def train_mode(self) -> None:
        """Record operators."""
        self.recording = True

    def eval_mode(self) -> None:
        """Record nothing."""
        self.recording = False

    def trace_op(
        self,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any],
        stop_gradient: bool = False,
    ) -> None:
        """Run an operator that writes into existing variables."""
        block = default_main_program().global_block()
        block.append_op(type, inputs, outputs, attrs, stop_gradient)
