"""The checks of arguments that these layers share."""

from typing import Any

from refluid.fluid.data_feeder import check_type, check_variable_and_dtype

FLOATS = ("float32", "float64")


def check_variables(layer: str, dtypes: tuple[str, ...], **arguments: Any) -> None:
    """Refuse any of the arguments that is not a variable with one of these dtypes."""
    for name, value in arguments.items():
        check_variable_and_dtype(value, name, dtypes, layer)


def check_types(layer: str, expected: Any, **arguments: Any) -> None:
    """Refuse any of the arguments that is of another class."""
    for name, value in arguments.items():
        check_type(value, name, expected, layer)
