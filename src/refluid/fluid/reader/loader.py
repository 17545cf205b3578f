"""DataLoader: the way to every kind of loader."""

from collections.abc import Sequence

from refluid.fluid.framework import Variable
from refluid.fluid.reader.generators import GeneratorLoader


class DataLoader:
    """Makes loaders."""

    @staticmethod
    def from_generator(
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """A loader for a generator, which one of its `set_*_generator` methods then gives it."""
        loader = GeneratorLoader(
            feed_list, capacity, use_double_buffer, iterable, return_list, drop_last
        )
        loader._use_multiprocess = use_multiprocess and loader._imperative
        return loader
