"""Names for variables that the user has not named."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class UniqueNameGenerator:
    """Gives `key_0`, `key_1` and so on for each key, after an optional prefix."""

    def __init__(self, prefix: str | None = None) -> None:
        self.ids: Counter[str] = Counter()
        self.prefix = prefix or ""
        self.parameter_names: set[str] = set()  # those taken in imperative mode

    def __call__(self, key: str) -> str:
        self.ids[key] += 1
        return f"{self.prefix}{key}_{self.ids[key] - 1}"


generator = UniqueNameGenerator()


def generate(key: str) -> str:
    """The next unused name that starts with `key`."""
    return generator(key)


generate_with_ignorable_key = generate


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: Any = None
) -> tuple[UniqueNameGenerator, None]:
    """Start counting afresh, or with another generator. The result's items switch back."""
    global generator
    old, generator = generator, new_generator or UniqueNameGenerator()
    return old, None


@contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Count afresh inside a `with` block. A string becomes a prefix of every name."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    if isinstance(new_generator, str):
        new_generator = UniqueNameGenerator(new_generator)
    old, _ = switch(new_generator)
    try:
        yield
    finally:
        switch(old)
