"""A running mean."""

from typing import Any

from refluid.fluid.metrics import check_arrays


class WeightedAverage:
    """The weighted mean of the numbers or arrays that are added to it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every value."""
        self.numerator: Any = None
        self.denominator: Any = None

    def add(self, value: Any, weight: Any) -> None:
        """Take in one value."""
        check_arrays(value=value, weight=weight)
        if self.numerator is None:
            self.numerator = self.denominator = 0
        self.numerator = self.numerator + value * weight
        self.denominator = self.denominator + weight

    def eval(self) -> Any:
        """The mean so far."""
        if self.numerator is None:
            raise ValueError("there is no average yet; call add first")
        return self.numerator / self.denominator
