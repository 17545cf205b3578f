"""Fused products: dense layers, and the blocks of a Transformer."""

from collections.abc import Mapping, Sized
from typing import Any

from refluid.ops import (
    Value,
    add_values,
    apply,
    apply_all,
    floats,
    ints,
    many,
    need,
    optional,
    scratch,
)
from refluid.ops.composite import Composite

_ACTIVATIONS = ("relu", "relu6", "sigmoid", "tanh")


def activated(x: Value, activation: str) -> Value:
    """No name means the identity."""
    if activation in ("", "identity"):
        return x
    known = ", ".join(_ACTIVATIONS)
    need(activation in _ACTIVATIONS, f"the activation is {activation!r}, not identity, {known}")
    return apply(activation, X=x)


class fusion_repeated_fc_relu(Composite):
    """Dense layers with relu, one after another. ReluOut has the results of all but the last."""

    inputs = {"X": floats, "W": many(floats), "Bias": many(floats)}
    outputs = {"Out": floats, "ReluOut": many(scratch)}

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs.get("W", ())) - 1 if slot == "ReluOut" else 1

    def compose(self, x: Value, w: list[Value], bias: list[Value]) -> Any:
        need(len(w) == len(bias), f"there are {len(w)} weights, but {len(bias)} biases")
        results = [x]
        for weight, shift in zip(w, bias):
            results.append(apply("relu", X=apply("fc", Input=results[-1], W=weight, Bias=shift)))
        return results[-1], results[1:-1]


class fusion_squared_mat_sub(Composite):
    """scalar * ((X Y)^2 - X^2 Y^2), the pairwise term of a factorisation machine."""

    inputs = {"X": floats, "Y": floats}
    outputs = {"Out": floats, "SquaredX": scratch, "SquaredY": scratch, "SquaredXY": scratch}
    scalar: float = 1.0

    def compose(self, x: Value, y: Value) -> Any:
        xx, yy, xy = (apply("square", X=each) for each in (x, y, apply("matmul", X=x, Y=y)))
        return (xy - apply("matmul", X=xx, Y=yy)) * self.scalar, xx, yy, xy


class skip_layernorm(Composite):
    """layer_norm(X + Y)"""

    inputs = {"X": floats, "Y": floats, "Scale": floats, "Bias": floats}
    epsilon: float = 1e-5
    begin_norm_axis: int = 1

    def compose(self, x: Value, y: Value, scale: Value, bias: Value) -> Value:
        return apply("layer_norm", X=x + y, Scale=scale, Bias=bias, **self.attrs)


class fused_fc_elementwise_layernorm(Composite):
    """layer_norm(activation(X W + Bias0) + Y)"""

    inputs = {"X": floats, "W": floats, "Y": floats}
    inputs |= dict.fromkeys(["Bias0", "Scale", "Bias1"], optional(floats))
    outputs = {"Out": floats, "Mean": scratch, "Variance": scratch}
    x_num_col_dims: int = 1
    activation_type: str = ""
    epsilon: float = 1e-5
    begin_norm_axis: int = 1

    def compose(self, x: Value, w: Value, y: Value, bias0: Any, scale: Any, bias1: Any) -> Any:
        product = apply("fc", Input=x, W=w, Bias=bias0, in_num_col_dims=self.x_num_col_dims)
        made = apply_all(
            "layer_norm",
            X=activated(product, self.activation_type) + y,
            Scale=scale,
            Bias=bias1,
            epsilon=self.epsilon,
            begin_norm_axis=self.begin_norm_axis,
        )
        return made["Y"], made["Mean"], made["Variance"]


class fused_embedding_eltwise_layernorm(Composite):
    """layer_norm of the sum of several embeddings, each with ids [batch, length, 1] of its own."""

    inputs = {"Ids": many(ints), "Embs": many(floats), "Bias": floats, "Scale": floats}
    epsilon: float = 1e-5

    def compose(self, ids: list[Value], embs: list[Value], bias: Value, scale: Value) -> Value:
        need(len(ids) == len(embs), f"there are {len(ids)} Ids, but {len(embs)} tables")
        rows = [
            apply("lookup_table_v2", W=table, Ids=apply("reshape2", X=each, shape=[0, 0]))
            for each, table in zip(ids, embs)
        ]
        total = add_values(rows)
        return apply("layer_norm", X=total, Scale=scale, Bias=bias, begin_norm_axis=2, **self.attrs)


class multihead_matmul(Composite):
    """Self-attention over Input [batch, length, width], with BiasQK added to the scores.

    W [width, 3, all heads' width] and Bias make the queries, the keys and the values.
    """

    inputs = {"Input": floats, "W": floats, "Bias": floats, "BiasQK": floats}
    alpha: float = 1.0
    head_number: int = 1

    def compose(self, input: Value, w: Value, bias: Value, bias_qk: Value) -> Value:
        joined = apply("mul", X=input, Y=w, x_num_col_dims=2)
        joined = apply("reshape2", X=joined, shape=[0, 0, -1])
        joined += apply("reshape2", X=bias, shape=[-1])
        heads = apply("reshape2", X=joined, shape=[0, 0, 3 * self.head_number, -1])
        q, k, v = apply("split", X=apply("transpose2", X=heads, axis=[0, 2, 1, 3]), num=3, axis=1)
        scores = apply("matmul", X=q, Y=k, transpose_Y=True, alpha=self.alpha) + bias_qk
        mixed = apply("matmul", X=apply("softmax", X=scores), Y=v)
        mixed = apply("transpose2", X=mixed, axis=[0, 2, 1, 3])
        return apply("reshape2", X=mixed, shape=[0, 0, -1])
