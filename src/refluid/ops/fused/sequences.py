"""Fused operators on sequences, other than recurrences."""

from typing import Any

from refluid.ops import Value, apply, constant, floats, many, numbers, optional, scratch
from refluid.ops.composite import Composite
from refluid.ops.fused.dense import activated


class fusion_seqconv_eltadd_relu(Composite):
    """relu(sequence_conv + Bias)"""

    inputs = {"X": floats, "Filter": floats, "Bias": floats}
    outputs = {"Out": floats, "ColMat": scratch}
    contextLength: int
    contextStart: int = 0
    contextStride: int = 1

    def compose(self, x: Value, filter: Value, bias: Value) -> Value:
        return apply("relu", X=apply("sequence_conv", X=x, Filter=filter, **self.attrs) + bias)


class fusion_seqexpand_concat_fc(Composite):
    """A dense layer on the first X, with its sequence's row of each other X beside every row."""

    inputs = {"X": many(floats), "FCWeight": floats, "FCBias": optional(floats)}
    outputs = {"Out": floats, "FCOut": scratch}
    fc_activation: str = "identity"

    def compose(self, x: list[Value], fc_weight: Value, fc_bias: Value | None) -> Value:
        expanded = [apply("sequence_expand_as", X=each, Y=x[0]) for each in x[1:]]
        joined = apply("concat", X=[x[0], *expanded], axis=1)
        return activated(apply("fc", Input=joined, W=fc_weight, Bias=fc_bias), self.fc_activation)


class fusion_seqpool_concat(Composite):
    """Each X pooled, side by side. Every row of the result is a sequence."""

    inputs = {"X": many(floats)}
    pooltype: str = "SUM"
    axis: int = 1

    def compose(self, x: list[Value]) -> Value:
        return self.joined(self.pooled(x))

    def pooled(self, x: list[Value]) -> list[Value]:
        return [apply("sequence_pool", X=each, pooltype=self.pooltype) for each in x]

    def joined(self, parts: list[Value]) -> Value:
        rows = apply("concat", X=parts, axis=self.axis)
        ones = apply(
            "fill_constant_batch_size_like", Input=rows, shape=[-1], dtype="int64", value=1
        )
        return apply("sequence_unpad", X=apply("unsqueeze2", X=rows, axes=[1]), Length=ones)


class fusion_seqpool_cvm_concat(fusion_seqpool_concat):
    """The same, with `cvm` after each pooling."""

    inputs = {"X": many(floats), "CVM": constant(numbers)}
    use_cvm: bool = True

    def compose(self, x: list[Value], cvm: Value) -> Any:  # type: ignore[override]
        pooled = self.pooled(x)
        return self.joined([apply("cvm", X=p, CVM=cvm, use_cvm=self.use_cvm) for p in pooled])
