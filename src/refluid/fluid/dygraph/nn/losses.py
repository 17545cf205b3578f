"""Losses, as layers. `reduction` is "mean", "sum" or "none"."""

from typing import Any

from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.layers.windows import one_of
from refluid.ops import apply


class _Loss(Layer):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        one_of("reduction", reduction, ("mean", "sum", "none"))
        self.reduction = reduction

    def _reduced(self, losses: Any) -> Any:
        if self.reduction == "none":
            return losses
        return apply(f"reduce_{self.reduction}", X=losses, reduce_all=True)


class MSELoss(_Loss):
    """The squared difference."""

    def forward(self, input: Any, label: Any) -> Any:
        return self._reduced(apply("square", X=apply("elementwise_sub", X=input, Y=label)))


class L1Loss(_Loss):
    """The absolute difference."""

    def forward(self, input: Any, label: Any) -> Any:
        return self._reduced(apply("abs", X=apply("elementwise_sub", X=input, Y=label)))


class BCELoss(_Loss):
    """The cross entropy of probabilities with labels between 0 and 1, times `weight`."""

    def __init__(self, weight: Any = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = weight

    def forward(self, input: Any, label: Any) -> Any:
        losses = apply("bce_loss", X=input, Label=label)
        if self.weight is not None:
            losses = apply("elementwise_mul", X=losses, Y=self._helper.to_variable(self.weight))
        return self._reduced(losses)


class NLLLoss(_Loss):
    """Minus the log-probability of each label, along axis 1, times its class's `weight`."""

    def __init__(
        self, weight: Any = None, reduction: str = "mean", ignore_index: int = -100
    ) -> None:
        super().__init__(reduction)
        self.weight, self.ignore_index = weight, ignore_index

    def forward(self, input: Any, label: Any) -> Any:
        weight = None if self.weight is None else self._helper.to_variable(self.weight)
        attrs: dict[str, Any] = {"reduction": self.reduction, "ignore_index": self.ignore_index}
        return apply("nll_loss", X=input, Label=label, Weight=weight, **attrs)
