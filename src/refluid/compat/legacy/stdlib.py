"""The standard library as it was in Python 3.7."""

from __future__ import annotations

import collections.abc
import math
import sys

from refluid.compat.legacy.patches import adapts, removed_from, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@removed_from("array")
def _array(array: Any) -> dict[str, Any]:
    return {"array.fromstring": array.array.frombytes, "array.tostring": array.array.tobytes}


@removed_from("base64")
def _base64(base64: Any) -> dict[str, Any]:
    return {"decodestring": base64.decodebytes, "encodestring": base64.encodebytes}


@removed_from("collections")
def _collections(_: Any) -> dict[str, Any]:
    return {name: getattr(collections.abc, name) for name in collections.abc.__all__}


@removed_from("configparser")
def _configparser(configparser: Any) -> dict[str, Any]:
    return {
        "RawConfigParser.readfp": configparser.RawConfigParser.read_file,
        "SafeConfigParser": configparser.ConfigParser,
    }


@removed_from("fractions")
def _fractions(_: Any) -> dict[str, Any]:
    return {"gcd": math.gcd}


@removed_from("inspect")
def _inspect(inspect: Any) -> dict[str, Any]:
    spec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")  # type: ignore[name-match]
    return {"ArgSpec": spec, "getargspec": lambda func: spec(*inspect.getfullargspec(func)[:4])}


@removed_from("threading")
def _threading(threading: Any) -> dict[str, Any]:
    return {"Thread.isAlive": threading.Thread.is_alive}


@removed_from("time")
def _time(time: Any) -> dict[str, Any]:
    return {"clock": time.process_time}


@removed_from("unittest")
def _unittest(unittest: Any) -> dict[str, Any]:
    renamed = {
        "assert_": "assertTrue",
        "assertAlmostEquals": "assertAlmostEqual",
        "assertEquals": "assertEqual",
        "assertNotEquals": "assertNotEqual",
        "assertRaisesRegexp": "assertRaisesRegex",
        "assertRegexpMatches": "assertRegex",
    }
    return {f"TestCase.{old}": getattr(unittest.TestCase, new) for old, new in renamed.items()}


@removed_from("xml.etree.ElementTree")
def _element_tree(etree: Any) -> dict[str, Any]:
    return {
        "Element.getchildren": lambda element: list(element),
        "Element.getiterator": lambda element, tag=None: list(element.iter(tag)),
        "ElementTree.getiterator": lambda tree, tag=None: list(tree.iter(tag)),
    }


@adapts("json")
def _json(json: Any) -> None:
    def loads(original: Any, *args: Any, encoding: object = None, **kwargs: Any) -> Any:
        return original(*args, **kwargs)  # Python 3 always ignored the encoding

    wrap(json, "loads", loads)


@adapts("multiprocessing")
def _multiprocessing(multiprocessing: Any) -> None:
    if sys.platform == "linux":
        # `set_start_method` would make the program's own call to it an error.
        default = multiprocessing.context._default_context
        default._default_context = multiprocessing.get_context("fork")


@adapts("random")
def _random(random: Any) -> None:
    def with_whole_floats(original: Any, *bounds: Any, **kwargs: Any) -> int:
        return original(*(int(x) if x is not None and x == int(x) else x for x in bounds), **kwargs)

    def sample(original: Any, population: Any, *args: Any, **kwargs: Any) -> list[Any]:
        is_set = isinstance(population, collections.abc.Set)
        return original(tuple(population) if is_set else population, *args, **kwargs)

    def seed(original: Any, a: Any = None, version: int = 2) -> None:
        is_accepted = a is None or isinstance(a, int | float | str | bytes | bytearray)
        original(a if is_accepted else hash(a) % (1 << sys.hash_info.width), version)

    wrap(random, "randint", with_whole_floats)
    wrap(random, "randrange", with_whole_floats)
    wrap(random, "sample", sample)
    wrap(random, "seed", seed)
