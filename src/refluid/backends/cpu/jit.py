"""How kernels are compiled: on first use, once each, for the types in their annotations."""

import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, get_args

import numba
import numpy as np
from numba import types
from numba.extending import typeof_impl
from numpy.typing import NDArray

from refluid.backends.cpu.disk_cache import DiskCache
from refluid.backends.cpu.target import REGISTER_LANES, REGISTERS
from refluid.ir.forking import cached_property, no_fork

# Any layout and any write flag converts to these, so no array makes a kernel compile again.
Row = Annotated[NDArray[np.float32], types.Array(types.float32, 1, "A", readonly=True)]
Matrix = Annotated[NDArray[np.float32], types.Array(types.float32, 2, "A", readonly=True)]
Cube = Annotated[NDArray[np.float32], types.Array(types.float32, 3, "A", readonly=True)]
Indices = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "A", readonly=True)]
OutMatrix = Annotated[NDArray[np.float32], types.Array(types.float32, 2, "A")]
OutCube = Annotated[NDArray[np.float32], types.Array(types.float32, 3, "A")]
OutIndices = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "A")]
Part = Annotated[tuple[int, int], types.UniTuple(types.int64, 2)]
"""Which of how many parts of its work a kernel is to do, as `pool.share` tells it."""
_SCALARS = {int: types.int64, float: types.float32, bool: types.boolean}

_OPTIONS = {
    "nogil": True,
    "fastmath": {"contract"},  # fused multiply-adds only: NaN, infinity and order all count
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


class Compiled:
    """A function that Numba compiles when Python or another such function first calls it."""

    def __init__(
        self,
        function: Callable[..., Any],
        cache: bool = False,
        signature: tuple[Any, ...] | None = None,
        **options: bool,
    ) -> None:
        self.function, self.is_cached, self.options = function, cache, options
        if signature:
            self.signature = signature
        self.__doc__ = function.__doc__
        # Numba names a cache entry after the function, and watches only that function's file.
        function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)))

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        hints = [p.annotation for p in inspect.signature(self.function).parameters.values()]
        return tuple(_SCALARS.get(hint) or get_args(hint)[1] for hint in hints)

    @property
    def takes_part(self) -> bool:
        return [*self.function.__annotations__.values()][-2:] == [Part, None]

    @property
    def address(self) -> int:
        """Of the machine code, which compiled code may call in Numba's convention."""
        (compiled,) = self.dispatcher.overloads.values()
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    @cached_property
    def dispatcher(self) -> Any:
        """The machine code, from Numba's cache if it is there."""
        with no_fork:
            if ready := vars(self).get("dispatcher"):  # another thread was first
                return ready
            dispatcher = numba.njit(**_OPTIONS, **self.options)(self.function)
            if self.is_cached:
                dispatcher._cache = DiskCache(self.function)
            dispatcher.compile(self.signature)
            dispatcher.disable_compile()
            return dispatcher

    # Calling this object calls the machine code, with no Python frame in between.
    __call__: Any = property(attrgetter("dispatcher"))


@typeof_impl.register(Compiled)
def _type_of_compiled(compiled: Compiled, context: Any) -> Any:
    return numba.typeof(compiled.dispatcher)


KERNELS: list[Compiled] = []


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. No index is checked, so check the shapes first."""
    KERNELS.append(Compiled(function, cache=True, _nrt=True))
    return KERNELS[-1]


def helper(function: Callable[..., Any]) -> Compiled:
    """Compile a function for compiled code to call. It makes no arrays, so it counts no uses."""
    return Compiled(function, no_cpython_wrapper=True, _nrt=False)


def allocating(function: Callable[..., Any]) -> Compiled:
    """A helper that may make arrays and return them."""
    return Compiled(function, no_cpython_wrapper=True, _nrt=True)


def inlined(function: Callable[..., Any]) -> Compiled:
    """A helper whose body is copied into its callers, so that vectors stay in registers."""
    return Compiled(function, no_cpython_wrapper=True, _nrt=False, forceinline=True)


@cache
def _digest(path: Path) -> str:
    """Changes whenever this file does, or a kernel module that it imports, however indirectly."""
    sources, waiting = {}, [path]
    while waiting:
        file = waiting.pop()
        if file not in sources and file.exists():
            sources[file] = file.read_bytes()
            for package, names in re.findall(_IMPORT, sources[file].decode()):
                module = Path(__file__).parent.joinpath(*package.split("."))
                named = [module / name for name in re.findall(r"\w+", names)]
                waiting += [each.with_suffix(".py") for each in (module, *named)]
    target = f"{REGISTER_LANES} {REGISTERS}".encode()
    return hashlib.sha256(target + b"".join(sources.values())).hexdigest()[:12]


_IMPORT = r"from refluid\.backends\.cpu([.\w]*) import (\([^)]*|.*)"


@inlined
def portion(size: int, part: Part, step: int) -> range:
    """The stretch of `range(0, size, step)` that falls to a part."""
    (index, count), steps = part, (size + step - 1) // step
    first, end = steps * index // count, steps * (index + 1) // count
    return range(first * step, min(end * step, size), step)
