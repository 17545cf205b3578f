"""What `import paddle` gives once the alias is installed: Fluid 1.8.5's top-level package."""

from importlib import import_module

from refluid import batch, compat, fluid, reader
from refluid.compat import distributed, inference, utils, version
from refluid.compat.alias import not_provided
from refluid.values import Place

__all__ = ["batch", "compat", "distributed", "fluid", "inference", "reader", "utils", "version"]
__all__ += ["disable_static", "enable_static"]
__version__ = version.full_version
__git_commit__ = version.commit
__path__: list[str] = []  # makes this a package; the alias finds its modules
_LOADED_ON_USE = {  # to keep `import paddle` quick
    **{name: f"paddle.{name}" for name in ("complex", "dataset", "incubate", "sysconfig")},
    "hapi": "paddle.incubate.hapi",
}


def enable_static() -> None:
    """Build programs, which is the default. Advice written for Paddle 2 puts this call first."""
    fluid.disable_dygraph()


def disable_static(place: Place | None = None) -> None:
    """Enter imperative mode, until `enable_static` is called."""
    fluid.enable_dygraph(place)


def __getattr__(name: str) -> object:
    if name in _LOADED_ON_USE:
        return import_module(_LOADED_ON_USE[name])
    raise AttributeError(not_provided(f"paddle.{name}"))
