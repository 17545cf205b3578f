"""Layers on rows of features."""

import warnings
from collections.abc import Sequence
from typing import Any

from refluid.fluid.dygraph.nn.base import BuiltIn
from refluid.fluid.framework import default_main_program
from refluid.fluid.initializer import Constant
from refluid.fluid.layers.candidates import SAMPLERS, noise_tables
from refluid.fluid.layers.windows import one_of

_GRU_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")


class Linear(BuiltIn):
    """`act(input @ weight + bias)`, over the last axis."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self.weight = self._weight(param_attr, [input_dim, output_dim])
        self.bias = self._bias(bias_attr, [output_dim])

    def forward(self, input: Any) -> Any:
        product = self._apply("matmul", X=input, Y=self.weight)
        return self._finish(product, self.bias, len(input.shape) - 1)


class BilinearTensorProduct(BuiltIn):
    """Output k of each row is `act(x @ weight[k] @ y + bias[k])`."""

    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self.weight = self._weight(param_attr, [output_dim, input1_dim, input2_dim])
        self.bias = self._bias(bias_attr, [1, output_dim])

    def forward(self, x: Any, y: Any) -> Any:
        inputs = {"X": x, "Y": y, "Weight": self.weight, "Bias": self.bias}
        return self._finish(self._apply("bilinear_tensor_product", **inputs))


class Embedding(BuiltIn):
    """A row of a table of `size` for each id, on an added axis. `padding_idx` gives zeros."""

    def __init__(
        self,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype)
        if padding_idx is not None and padding_idx < 0:
            padding_idx += size[0]
        self._size, self._is_sparse = size, is_sparse
        self._padding_idx = -1 if padding_idx is None else padding_idx
        self.weight = self._weight(param_attr, size)

    def forward(self, input: Any) -> Any:
        attrs = {"is_sparse": self._is_sparse, "padding_idx": self._padding_idx}
        return self._apply("lookup_table_v2", W=self.weight, Ids=input, **attrs)


class Dropout(BuiltIn):
    """`layers.dropout` with probability `p`, which `eval` switches off."""

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__()
        assert 0 <= p <= 1, f"p is a probability, so it cannot be {p}"
        kinds = "downgrade_in_infer", "upscale_in_train"
        assert dropout_implementation in kinds, (
            f"dropout_implementation is {dropout_implementation!r}, not one of {kinds}"
        )
        self._dropout_prob, self._seed, self._is_test = p, seed, is_test
        self._dropout_implementation = dropout_implementation

    def forward(self, input: Any) -> Any:
        seed = self._seed or default_main_program().random_seed or self._seed
        return self._apply(
            "dropout",
            X=input,
            dropout_prob=self._dropout_prob,
            is_test=self._testing,
            fix_seed=seed is not None,
            seed=seed,
            dropout_implementation=self._dropout_implementation,
        )


class PRelu(BuiltIn):
    """A relu with a learned slope below zero: one for "all", each "channel" or each "element"."""

    def __init__(
        self,
        mode: str,
        channel: int | None = None,
        input_shape: Sequence[int] | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype, name="prelu")
        shapes: dict[str, Any] = {
            "all": [1],
            "channel": channel and [1, channel, 1, 1],
            "element": input_shape and [1, *input_shape[1:]],
        }
        one_of("mode", mode, tuple(shapes))
        assert shapes[mode], 'the mode "channel" needs channel, and "element" needs input_shape'
        self._mode, self.weight = mode, self._weight(param_attr, shapes[mode], Constant(1.0))

    def forward(self, input: Any) -> Any:
        return self._apply("prelu", X=input, Alpha=self.weight, mode=self._mode)


class GRUUnit(BuiltIn):
    """One step of a GRU of width size / 3.

    As in Fluid, whose checkpoints depend on it, `origin_mode` is ignored.
    """

    def __init__(
        self,
        size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        origin_mode: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype)
        if origin_mode:
            warnings.warn("GRUUnit ignores origin_mode, as it does in Fluid", stacklevel=2)
        one_of("activation", activation, _GRU_ACTIVATIONS)
        one_of("gate_activation", gate_activation, _GRU_ACTIVATIONS)
        self.activation = _GRU_ACTIVATIONS.index(activation)
        self.gate_activation = _GRU_ACTIVATIONS.index(gate_activation)
        self.weight = self._weight(param_attr, [size // 3, size // 3 * 3])
        self.bias = self._bias(bias_attr, [1, size // 3 * 3])

    def forward(self, input: Any, hidden: Any) -> tuple[Any, Any, Any]:
        """The next state, the state after reset, and the gates."""
        outputs = self._helper.apply_all(
            "gru_unit",
            Input=input,
            HiddenPrev=hidden,
            Weight=self.weight,
            Bias=self.bias,
            activation=self.activation,
            gate_activation=self.gate_activation,
        )
        return outputs["Hidden"], outputs["ResetHiddenPrev"], outputs["Gate"]


class NCE(BuiltIn):
    """`layers.nce` for rows of `dim` features. It has a bias only if `bias_attr` is given."""

    def __init__(
        self,
        num_total_classes: int,
        dim: int,
        sample_weight: Any = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        num_neg_samples: int | None = None,
        sampler: str = "uniform",
        custom_dist: Sequence[float] | None = None,
        seed: int = 0,
        is_sparse: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype)
        one_of("sampler", sampler, SAMPLERS)
        is_custom = sampler == "custom_dist"
        self._tables = noise_tables(self, custom_dist, num_total_classes) if is_custom else {}
        self._attrs = {
            "num_total_classes": num_total_classes,
            "num_neg_samples": 10 if num_neg_samples is None else int(num_neg_samples),
            "sampler": SAMPLERS.index(sampler),
            "seed": seed,
            "is_sparse": is_sparse,
        }
        self.weight = self._weight(param_attr, [num_total_classes, dim])
        self.bias = self._bias(bias_attr or False, [num_total_classes, 1])

    def forward(self, input: Any, label: Any, sample_weight: Any = None) -> Any:
        inputs = {"Input": input, "Label": label, "SampleWeight": sample_weight, **self._tables}
        cost = self._apply("nce", Weight=self.weight, Bias=self.bias, **inputs, **self._attrs)
        return cost / (self._attrs["num_neg_samples"] + 1)
