"""Where Fluid loaded operators that were written in C++."""

from typing import NoReturn


def load_op_library(lib_filename: str) -> NoReturn:
    """Raises NotImplementedError: a custom operator is a Python subclass of `refluid.Op`."""
    raise NotImplementedError(
        f"refluid cannot load {lib_filename!r}, which was compiled against Paddle's C++ library.\n"
        "Write the operator as a subclass of refluid.Op, with the same name, slots and attributes: "
        "see docs/custom-operators.md"
    )
