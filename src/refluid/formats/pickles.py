"""`.pdparams` and `.pdopt`: pickles of a dict of arrays, read as data and never as code."""

import io
import math
import pickle
import re
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from refluid.formats.damage import CHECKPOINT, HEAD_BYTES, DamagedFile, Unsupported, explain
from refluid.formats.limits import MAX_PICKLE_DEPTH, MAX_RANK
from refluid.values import Array

_BY_HAND = "If you trust the file, read it with pickle, and save a dict of its arrays"


class DamagedPickle(DamagedFile, pickle.UnpicklingError):
    """A pickle is broken, or holds something other than arrays and plain containers."""


def read_state(file: IO[bytes], source: str, any_type: bool = False) -> Any:
    """The dict, or whatever it is if `any_type`, in a pickle of any protocol and Python."""
    data = file.read()
    try:
        state = _finished(_Unpickler(data).load(), {}, 0)
        if not (any_type or isinstance(state, dict)):
            raise Unsupported(f"it holds a {type(state).__name__}, not a dict. {_BY_HAND}")
    except _MALFORMED as error:
        cause: object = {
            EOFError: "the pickle is truncated",
            struct.error: "the pickle is truncated",
            KeyError: "it has an instruction that a pickle of arrays does not use",
        }.get(type(error), error if isinstance(error, Unsupported) else str(error)[:200])
        if isinstance(error, UnicodeDecodeError) and error.reason == "unexpected end of data":
            cause = "the pickle is truncated"  # within a character: arrays are stored as text
        raise DamagedPickle(explain(source, CHECKPOINT, data[:HEAD_BYTES], cause)) from None
    return state


def write_state(file: IO[bytes], state: dict[Any, Any]) -> None:
    """Pickle a dict so that every Python and NumPy that Fluid ran on can read it."""
    _Pickler(file, protocol=2).dump(_plain(state))


_MALFORMED = (
    pickle.UnpicklingError,
    struct.error,
    AttributeError,
    EOFError,
    LookupError,
    OverflowError,
    TypeError,
    ValueError,
)


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # NumPy 2 would name a function in `numpy._core`, a package that older ones lack.
        if isinstance(obj, np.ndarray):
            return np.ndarray, ((0,),), (1, obj.shape, obj.dtype, False, obj.tobytes())
        return NotImplemented


def _plain(value: Any) -> Any:
    """The value in types that `read_state` takes, so that what is saved can be loaded."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return value
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    raise TypeError(
        f"cannot save this {type(value).__name__} in a checkpoint, which holds only numbers, "
        "strings, arrays of numbers, and lists and dicts of them"
    )


class _Tuple(list[Any]):
    """A tuple while it is loaded. Hashing a deeply nested real one would overflow the C stack."""


class _Pending:
    """An array or dtype, which a pickle first makes and then fills with `build(state)`."""

    value: Any = None

    def __init__(self, build: Callable[[Any], Any]) -> None:
        self.build = build


class _Unpickler(pickle._Unpickler):
    """Gives a pickle checked stand-ins for the few globals that it may name.

    It extends the unpickler that is written in Python, because the one in C allocates whatever
    a length or an index in the file asks for.
    """

    stack: list[Any]

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")
        self._allowance = 2 * len(data)  # bytes are copied when decoded, and into their array

    def find_class(self, module: str, name: str) -> Any:
        stand_ins: dict[str, Callable[..., Any]] = {
            "numpy.core.multiarray._reconstruct": self._empty_array,
            "numpy.core.multiarray.scalar": lambda kind, raw: self._array(raw, kind, [])[()],
            "numpy.core.numeric._frombuffer": self._array,
            "numpy.ndarray": self._empty_array,
            "numpy.dtype": _dtype,
            "_codecs.encode": lambda text, encoding: self._bytes(text),
            "builtins.bytes": lambda: b"",
            "builtins.tuple": lambda items: _Tuple(self._charged(items)),
            "collections.OrderedDict": lambda items=(): dict(self._charged(items)),
        }
        spelling = f"{module}.{name}".replace("._core.", ".core.").replace(
            "__builtin__", "builtins"
        )
        if spelling not in stand_ins:
            raise Unsupported(
                f"it refers to {spelling[:80]!r}, which could run code; only arrays and plain "
                f"containers are loaded. {_BY_HAND}"
            )
        return stand_ins[spelling]

    def _charged(self, sized: Any) -> Any:
        self._allowance -= len(sized)
        if self._allowance < 0:
            raise ValueError("its contents would be larger than the file")
        return sized

    def _bytes(self, raw: Any) -> bytes:
        return raw if isinstance(self._charged(raw), bytes) else raw.encode("latin1")

    def _empty_array(self, *ignored: Any) -> _Pending:
        def build(state: Any) -> Array:
            shape, kind, fortran, raw = state[-4:]
            return self._array(raw, kind, shape, "F" if fortran else "C")

        return _Pending(build)

    def _array(self, raw: Any, kind: _Pending, shape: Any, order: Any = "C") -> Array:
        data, dtype = self._bytes(raw), kind.value
        if len(shape) > MAX_RANK or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
            raise ValueError(f"an array's shape is not a list of at most {MAX_RANK} sizes")
        if (size := math.prod(shape) * dtype.itemsize) != len(data):
            raise ValueError(f"{dtype}{list(shape)} takes {size:,} bytes, but has {len(data):,}")
        array = np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C")
        return array.astype(dtype.newbyteorder("="), order="C")

    def _load_build(self) -> None:
        state, pending = self.stack.pop(), self.stack[-1]
        if not isinstance(pending, _Pending):
            raise ValueError("it sets the state of something other than an array")
        pending.value = pending.build(state)

    def _load_bytearray(self: Any) -> None:
        self.append(self.read(*struct.unpack("<Q", self.read(8))))


def _load_tuple(load: Callable[[Any], None]) -> Callable[[_Unpickler], None]:
    def load_unhashable(unpickler: _Unpickler) -> None:
        load(unpickler)
        unpickler.stack[-1] = _Tuple(unpickler.stack[-1])

    return load_unhashable


def _instructions() -> dict[int, Callable[[Any], None]]:
    table: dict[int, Callable[[Any], None]] = dict(pickle._Unpickler.dispatch)
    for name in ("INST", "OBJ", "NEWOBJ", "NEWOBJ_EX", "EXT1", "EXT2", "EXT4", "FROZENSET"):
        del table[ord(getattr(pickle, name))]
    for code in map(ord, [pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3]):
        table[code] = _load_tuple(table[code])
    table[ord(pickle.BUILD)] = _Unpickler._load_build
    table[ord(pickle.BYTEARRAY8)] = _Unpickler._load_bytearray
    return table


_Unpickler.dispatch = _instructions()


def _dtype(code: Any, *ignored: Any) -> _Pending:
    if not re.fullmatch(r"[biufc]\d\d?", code):
        raise Unsupported(
            f"it holds an array of the type {code[:20]!r}; only numbers are loaded. {_BY_HAND}"
        )
    return _Pending(lambda state: np.dtype(code).newbyteorder(">" if state[1] == ">" else "<"))


def _finished(value: Any, done: dict[int, Any], depth: int) -> Any:
    """A loaded value, with the stand-ins in it replaced. What is shared is visited once."""
    if depth > MAX_PICKLE_DEPTH:
        raise ValueError(f"its containers nest deeper than the limit of {MAX_PICKLE_DEPTH}")
    if isinstance(value, _Pending):
        value = value.value
        if not isinstance(value, np.ndarray):
            raise ValueError("an array in it has no data")
    if callable(value):
        raise ValueError("it holds a function or a class")
    if not isinstance(value, dict | list):
        return value
    if id(value) not in done:
        items = value.values() if isinstance(value, dict) else value
        finished = [_finished(item, done, depth + 1) for item in items]
        if isinstance(value, dict):
            done[id(value)] = dict(zip((_finished(key, done, depth) for key in value), finished))
        else:
            done[id(value)] = tuple(finished) if isinstance(value, _Tuple) else finished
    return done[id(value)]
