"""The table of exporters: one function for each operator that can be written in ONNX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from refluid.ir import EnforceNotMet
from refluid.onnx.graph import Term
from refluid.onnx.lod import Sequences

Function = TypeVar("Function", bound=Callable[..., Any])


class NotExportable(EnforceNotMet, NotImplementedError):
    """A model has operators that cannot be written in ONNX."""


class Exporter(NamedTuple):
    """`function` takes the operator, then asks for inputs by name as a kernel does.

    It returns a term for each output other than scratch, or a dict of them by slot. Their shapes
    and LoD come from the operator's shape rule. An attribute in `computed` may be a term.
    """

    function: Callable[..., Any]
    computed: Sequence[str] = ()


@dataclass
class Regrouped:
    """An output whose LoD is not simply an input's."""

    rows: Term
    levels: Sequence[Sequences]


EXPORTERS: dict[str, Exporter] = {}


def exports(*op_types: str, computed: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Register a function as the exporter of some operators."""

    def register(function: Function) -> Function:
        EXPORTERS.update(dict.fromkeys(op_types, Exporter(function, computed)))
        return function

    return register


def export_each(functions: dict[str, Callable[..., Any]]) -> None:
    """Register a family. A key names one operator, or several with spaces between."""
    for op_types, function in functions.items():
        exports(*op_types.split())(function)
