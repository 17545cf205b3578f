"""An import hook under which `paddle.fluid.x` is the very module `refluid.fluid.x`.

An activated environment imports this file at every start, so it loads next to nothing.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

from refluid.compat.import_hooks import find_after, with_callback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any

# Packages that are aliased with everything in them, and single modules.
_FLUID = {"paddle.fluid": "refluid.fluid"}  # the only one that is served beside a real Paddle
_PACKAGES = {**_FLUID, "paddle.dataset": "refluid.compat.dataset"}
_MODULES = {
    "paddle": "refluid.compat.paddle",
    "paddle.batch": "refluid.fluid.reader_decorators",
    "paddle.compat": "refluid.compat",
    "paddle.complex": "refluid.compat.complex",
    "paddle.distributed": "refluid.compat.distributed",
    "paddle.distributed.fs_wrapper": "refluid.fluid.incubate.fleet.base.fs_wrapper",
    "paddle.distributed.launch": "refluid.compat.distributed.launch",
    "paddle.distributed.launch_ps": "refluid.compat.distributed.launch_ps",
    "paddle.inference": "refluid.compat.inference",
    "paddle.reader": "refluid.reader",
    "paddle.reader.decorator": "refluid.fluid.reader_decorators",
    "paddle.utils": "refluid.compat.utils",
    "paddle.utils.plot": "refluid.compat.utils.plot",
    "paddle.version": "refluid.compat.version",
}
_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")


def install(keep_paddle: bool = False, legacy: bool = False, cpu: bool = False) -> None:
    """Make `import paddle.fluid` find refluid, in this process and in those that it starts.

    Call it before the first `import paddle`. The whole name `paddle` becomes refluid's, unless
    `keep_paddle` is true: then an installed Paddle stays, and gains only `paddle.fluid`.
    `legacy` puts back what Python and its libraries have removed since Fluid's time. `cpu` shows
    the program one GPU, which is really the CPU. A later call turns neither of them off.
    """
    install_here(keep_paddle, legacy, cpu)
    inherited = os.environ.get("PYTHONPATH", "")
    if not inherited.startswith(_STARTUP_FOLDER):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP_FOLDER, inherited]))
    os.environ["REFLUID_ALIAS"] = "paddle.fluid" if keep_paddle else "paddle"


def install_here(keep_paddle: bool, legacy: bool = False, cpu: bool = False) -> None:
    """Install the alias in this process alone, with the options given or inherited."""
    if (paddle := _imported_real_paddle()) is not None:
        if not keep_paddle:
            raise RuntimeError(
                f"another Paddle is already imported ({paddle!r}). Call refluid.install() before "
                "the first `import paddle`, or pass keep_paddle=True to add only paddle.fluid"
            )
        _add_fluid_attribute(paddle)
    _finder.keep_paddle = keep_paddle
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    if legacy or is_legacy():
        os.environ["REFLUID_LEGACY"] = "1"
        import_module("refluid.compat.legacy").enable()
    if cpu:
        os.environ["REFLUID_CPU"] = "1"
        # Scripts count their devices here, and call nvidia-smi if it is not set.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.partition(",")[0]


def is_legacy() -> bool:
    """Whether this process, or one that started it, asked for `legacy`."""
    return os.environ.get("REFLUID_LEGACY") == "1"


def not_provided(name: str) -> str:
    """The message for a name under `paddle` that refluid lacks."""
    if name.startswith(tuple(_PACKAGES)):
        return f"refluid does not have {name} yet"
    return (
        f"refluid does not have {name}: it stands in for Paddle 1.8's paddle.fluid. To use a "
        "later Paddle beside it, pass --keep-paddle or call refluid.install(keep_paddle=True)"
    )


class _Finder:
    """Answers for the names under `paddle` that are ours."""

    keep_paddle = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith(f"{_MODULES['paddle']}."):  # what `from paddle import x` asks for
            raise ModuleNotFoundError(not_provided(f"paddle.{name.rpartition('.')[2]}"))
        if name.partition(".")[0] != "paddle":
            return None
        if name == "paddle" and self.keep_paddle and (real := find_after(self, name)):
            return with_callback(real, _add_fluid_attribute)
        if _imported_real_paddle() is not None and _renamed(name, _FLUID) is None:
            return None
        from importlib.util import find_spec

        ours = _MODULES.get(name) or _renamed(name, _PACKAGES)
        if ours is None and (spec := import_module("refluid.compat.unsupported").find_spec(name)):
            return spec
        if ours is None or (found := find_spec(ours)) is None:
            raise ModuleNotFoundError(not_provided(name), name=name)
        spec = ModuleSpec(name, _AliasLoader(found), origin=found.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = found.submodule_search_locations
        return spec


class _AliasLoader:
    """Imports one of our modules under its own name, and files it under the alias as well."""

    def __init__(self, ours: Any) -> None:
        self._ours = ours

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves Python to make a placeholder: it would overwrite our module's `__spec__`."""

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = import_module(self._ours.name)
        # Python sets a module that it has to load as an attribute of its parent, which would
        # replace the function `fluid.data` with the module. It leaves alone those that it has.
        alone = _imported_real_paddle() is None
        aliases = {ours: alias for alias, ours in (_PACKAGES if alone else _FLUID).items()}
        loaded = sys.modules.copy()
        pairs = [(_renamed(name, aliases), name) for name in loaded]
        if alone:
            pairs += _MODULES.items()
        for alias, name in pairs:
            if alias and name in loaded:
                sys.modules.setdefault(alias, loaded[name])

    def get_code(self, name: str) -> CodeType:
        """For `python -m paddle.x`."""
        return self._ours.loader.get_code(self._ours.name)


def _add_fluid_attribute(paddle: ModuleType) -> None:
    inner = vars(paddle).get("__getattr__")

    def find_attribute(name: str) -> Any:
        if name == "fluid":
            return import_module("paddle.fluid")
        if inner is None:
            raise AttributeError(f"module 'paddle' has no attribute {name!r}")
        return inner(name)

    vars(paddle)["__getattr__"] = find_attribute


def _imported_real_paddle() -> ModuleType | None:
    paddle = sys.modules.get("paddle")
    return None if paddle is sys.modules.get(_MODULES["paddle"]) else paddle


def _renamed(name: str, packages: dict[str, str]) -> str | None:
    """`name` with its package replaced, or None if it is in none of them."""
    for old, new in packages.items():
        if f"{name}.".startswith(f"{old}."):
            return new + name.removeprefix(old)
    return None


_finder = _Finder()
