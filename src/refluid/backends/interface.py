"""What the runtime asks of a device: kernels, passes, memory, and a way to specialise."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from refluid.compiler.pipeline import Pass
from refluid.ops import Op
from refluid.ops.custom import is_built_in, is_pointwise
from refluid.values import Place, Scope, Tensor

Prepare = TypeVar("Prepare", bound=Callable[..., Any])
POINTWISE = "*pointwise"  # in a table, stands for every operator that says that it is

_compiled = lru_cache(64)(compile)  # other shapes give the same text, with other constants


class Kernel(NamedTuple):
    """A faster way to run an operator than its reference kernel, `op.run`.

    `prepare(op, ...)` names slots, as `infer` does, and gets their specs. It does all that those
    decide, and returns a function whose parameters are named like those of `run`. That function
    may read the data of no input that `run` does not. Or it declines, through `require` or
    `worthwhile`, which must follow from the specs alone.

    A parameter `w_tensor` makes that input a constant: `prepare` gets its value, to pack it, and
    is called again whenever the value has changed.
    """

    name: str
    prepare: Callable[..., Callable[..., Any]]


class KernelTable:
    """One back end's kernels. They take float inputs that are all of one of `dtypes`."""

    def __init__(self, *dtypes: str) -> None:
        self.dtypes = [np.dtype(dtype) for dtype in dtypes]
        self.by_type: dict[str, list[Kernel]] = {}

    def register(self, *op_types: str) -> Callable[[Prepare], Prepare]:
        """Add a `prepare` function. Those of one operator are tried in this order."""

        def add(prepare: Prepare) -> Prepare:
            for op_type in op_types:
                self.by_type.setdefault(op_type, []).append(Kernel(prepare.__name__, prepare))
            return prepare

        return add

    def candidates(self, op: Op) -> list[Kernel]:
        # `mul_grad` and its like are their operator's backward kernel under Fluid's name.
        op_type = f"{op.backward_for.type}_backward" if op.backward_for else op.type
        general = self.by_type.get(POINTWISE, []) if is_pointwise(op) else []
        return (self.by_type.get(op_type, []) if is_built_in(op) else []) + general


class Backend:
    """The defaults suit arrays in the host's memory."""

    name: str
    kernels: KernelTable
    passes: Sequence[Pass] = ()  # run after the common ones
    array_type: type = np.ndarray
    compiles_tapes = False  # whether an imperative backward pass that repeats becomes a graph

    def reference(self, op: Op) -> Callable[..., Any]:
        """The operator's own kernel, as a bound method that takes this back end's arrays.

        If it has a `remark`, `refluid explain` prints that.
        """
        return op.run

    def running(self, place: Place) -> AbstractContextManager[Any]:
        """Every run happens inside this."""
        return np.errstate(all="ignore")

    def after_first_run(self) -> None:
        """Called once for each plan, when what it derives from its parameters has been made."""

    def view_of(self, scope: Scope) -> Any:
        """A scope whose tensors are read and written in this back end's memory."""
        return scope

    def adopt(self, tensor: Tensor) -> Tensor:
        """A value of any back end, in this one's memory."""
        raise NotImplementedError

    def upload(self, tensors: list[Tensor]) -> list[Tensor]:
        """Feeds, in this back end's memory."""
        return tensors

    def download(self, tensors: list[Tensor | None]) -> list[Tensor | None]:
        """Fetched values, in the host's memory."""
        return tensors

    def may_share_memory(self, a: Any, b: Any) -> bool:
        return np.may_share_memory(a, b)

    def specialize(self, source: str, constants: dict[str, Any]) -> Callable[..., Any]:
        """The function `specialized`, from the text of its straight line of kernel calls."""
        exec(_compiled(source, "<specialized>", "exec"), constants)
        return constants.pop("specialized")

    def for_whole_runs(self, function: Callable[..., Any], stored_count: int) -> Callable[..., Any]:
        """What runs for a specialised function that is a whole plan, and not a loop's body.

        Its results are needed only until the same thread calls it again. It may have a `remark`.
        """
        return function
