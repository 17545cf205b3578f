"""Installs the `paddle` alias in a child process, which finds this file on its PYTHONPATH.

The child may be any Python, however old, and need not have refluid.
"""

import os
import sys

_alias = os.environ.get("REFLUID_ALIAS")
if _alias and sys.hexversion >= 0x030B0000:
    try:
        from refluid.compat.alias import install_here
    except ImportError:
        pass
    else:
        install_here(keep_paddle=_alias == "paddle.fluid")

# Hand over to the sitecustomize that this one hides. Python ignores the error if there is none.
_hiding = os.path.join("refluid", "compat", "startup")
sys.path[:] = [folder for folder in sys.path if not folder.endswith(_hiding)]
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
