"""The words in which an operator declares its inputs and outputs."""

from dataclasses import dataclass, replace

from refluid.ir import VarType


@dataclass(frozen=True)
class Slot:
    """What one named input or output holds."""

    dtypes: str = "biuf"  # NumPy's kind letters
    kinds: frozenset[VarType] = frozenset({VarType.LOD_TENSOR})
    optional: bool = False
    many: bool = False
    constant: bool = False
    scratch: bool = False
    may_be_unset: bool = False
    attribute: str = ""

    @property
    def differentiable(self) -> bool:
        return "f" in self.dtypes and not self.constant


floats = Slot("f")
ints = Slot("iu")
numbers = Slot("iuf")
bools = Slot("b")
tensors = Slot()
"""A dense tensor of any dtype."""
arrays = Slot(kinds=frozenset({VarType.LOD_TENSOR_ARRAY}))
"""A TensorArray."""
anything = Slot(kinds=frozenset(VarType))
"""A value of any kind: dense, sparse, an array, or an opaque object such as a reader."""
scratch = Slot(constant=True, scratch=True)
"""An output that serves only the gradient, or that Fluid declares and nothing needs."""


def optional(slot: Slot) -> Slot:
    """May be left out. The operator's methods then get None, or an empty list."""
    return replace(slot, optional=True)


def many(slot: Slot) -> Slot:
    """A list of values."""
    return replace(slot, many=True)


def constant(slot: Slot) -> Slot:
    """No gradient passes through."""
    return replace(slot, constant=True)


def sparse(slot: Slot) -> Slot:
    """May be SparseRows. Into any other slot, those arrive as a dense array."""
    return replace(slot, kinds=slot.kinds | {VarType.SELECTED_ROWS})


def maybe_unset(slot: Slot) -> Slot:
    """May name a variable that holds nothing. Its data and spec are then None."""
    return replace(slot, may_be_unset=True)


def stands_for(attribute: str) -> Slot:
    """A small tensor that replaces an attribute at run time. The first one given wins.

    With `many`, there is one tensor for each element of a list attribute.
    """
    return Slot("iuf", optional=True, constant=True, attribute=attribute)
