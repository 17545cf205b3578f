"""The one exchange that a step of training needs."""

from collections.abc import Mapping, Sized

from refluid.ops import Op, anything, many
from refluid.ops.collective import exchange
from refluid.values import Spec, Tensor


class c_allreduce_gradients(Op):
    """Each X, dense or sparse, added up over the ranks and multiplied by `scale`."""

    inputs, outputs = {"X": many(anything)}, {"Out": many(anything)}
    effects, differentiable = True, False
    nranks: int
    scale: float = 1.0

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs["X"])

    def infer(self, x: list[Spec]) -> list[Spec]:
        return x

    def run(self, x_tensor: list[Tensor]) -> list[Tensor]:
        exchange.need_ranks(self.nranks)
        return exchange.sum_gradients(x_tensor, self.scale)
