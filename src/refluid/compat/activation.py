"""Makes the `paddle` alias permanent for one virtual environment, by a `.pth` file."""

import sys
import sysconfig
from pathlib import Path

# Python runs a .pth line that starts with `import`. It must outlive `pip uninstall refluid`.
_STARTUP = """\
try:
    from refluid.compat.alias import install_here
except ImportError:
    pass
else:
    install_here(keep_paddle={keep_paddle}, legacy={legacy}, cpu={cpu})
"""


def activate(keep_paddle: bool, legacy: bool = False, cpu: bool = False) -> Path:
    """Write the start-up file, and return its path."""
    if sys.prefix == sys.base_prefix and not Path(sys.prefix, "conda-meta").is_dir():
        raise PermissionError(
            f"{sys.executable} is not in a virtual environment, and activating it would change "
            "every program that uses it. Make one with `python -m venv`, or use `refluid run`"
        )
    path = _startup_file()
    code = _STARTUP.format(keep_paddle=keep_paddle, legacy=legacy, cpu=cpu)
    path.write_text(f"import sys; exec({code!r})\n")
    return path


def deactivate() -> bool:
    """Remove the start-up file, and say whether there was one."""
    path = _startup_file()
    was_active = path.exists()
    path.unlink(missing_ok=True)
    return was_active


def _startup_file() -> Path:
    return Path(sysconfig.get_path("purelib"), "refluid_alias.pth")
