"""What `import paddle` gives once the alias is installed: Fluid 1.8.5's top-level package."""

from importlib import import_module

from refluid import batch, compat, fluid, reader
from refluid.compat import distributed, inference, utils, version
from refluid.compat.alias import not_provided

__all__ = ["batch", "compat", "distributed", "fluid", "inference", "reader", "utils", "version"]
__version__ = version.full_version
__git_commit__ = version.commit
__path__: list[str] = []  # makes this a package; the alias finds its modules


def __getattr__(name: str) -> object:
    if name == "dataset":  # loaded on first use, to keep `import paddle` quick
        return import_module("paddle.dataset")
    raise AttributeError(not_provided(f"paddle.{name}"))
