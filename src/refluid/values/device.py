"""Finding a GPU, and bringing arrays back from it."""

import importlib
import os
from typing import Any

from refluid.ir import EnforceNotMet


def cupy() -> Any:
    """CuPy, which is imported only when a GPU is asked for."""
    return importlib.import_module("cupy")


def cpu_only() -> bool:
    """True under `refluid run --cpu`, where every place is the CPU."""
    return os.environ.get("REFLUID_CPU") == "1"


def count_gpus() -> int:
    """How many GPUs there are. Raises EnforceNotMet, with the cause, if none can be used."""
    try:
        return cupy().cuda.runtime.getDeviceCount()
    except ImportError:
        cause = 'CuPy cannot be imported. Install it with `pip install "refluid[cuda]"`'
    except RuntimeError as error:
        cause = f"CUDA reports {error}. Check the driver with `nvidia-smi`"
    raise EnforceNotMet(
        f"no GPU can be used: {cause}, or stay on the CPU: write fluid.CPUPlace(), "
        "or start the script with `refluid run --cpu`"
    )


def on_host(data: Any) -> Any:
    """A copy in the host's memory of an array that is on a GPU. Anything else, as it is."""
    return data.to_host() if hasattr(data, "to_host") else data
