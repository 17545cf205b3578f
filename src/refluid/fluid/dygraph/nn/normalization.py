"""Layers that standardise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.fluid.dygraph.nn.base import BuiltIn
from refluid.fluid.initializer import Constant, Normal
from refluid.fluid.layers.creation import frozen
from refluid.fluid.param_attr import ParamAttr


class BatchNorm(BuiltIn):
    """`layers.batch_norm`. After `eval` it uses the running statistics that training kept."""

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        assert bias_attr is not False, "BatchNorm needs a bias: bias_attr cannot be False"
        super().__init__("float32" if dtype == "float16" else dtype, act)
        self._momentum, self._epsilon, self._data_layout = momentum, epsilon, data_layout
        self._is_test, self._use_global_stats = is_test, use_global_stats
        self._trainable_statistics = trainable_statistics
        self.weight = self._weight(param_attr, [num_channels], Constant(1.0))
        self.bias = self._bias(bias_attr, [num_channels])
        if use_global_stats and self.weight.optimize_attr["learning_rate"] == 0:
            self.weight.stop_gradient = self.bias.stop_gradient = True

        def statistic(name: str | None, start: float) -> Any:
            averaged = do_model_average_for_mean_and_var
            attr = ParamAttr(name, Constant(start), trainable=False, do_model_average=averaged)
            return frozen(self._weight(attr, [num_channels]))

        self._mean = statistic(moving_mean_name, 0.0)
        self._variance = statistic(moving_variance_name, 1.0)

    def forward(self, input: Any) -> Any:
        outputs = self._helper.apply_all(
            "batch_norm",
            out={"MeanOut": self._mean, "VarianceOut": self._variance},
            X=input,
            Scale=self.weight,
            Bias=self.bias,
            Mean=self._mean,
            Variance=self._variance,
            momentum=self._momentum,
            epsilon=self._epsilon,
            is_test=self._testing,
            data_layout=self._data_layout,
            use_global_stats=self._use_global_stats,
            trainable_statistics=self._trainable_statistics,
        )
        return self._finish(outputs["Y"])


class InstanceNorm(BuiltIn):
    """`layers.instance_norm`."""

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        assert bias_attr is not False, "InstanceNorm needs a bias: bias_attr cannot be False"
        super().__init__(dtype)
        self._epsilon = epsilon
        self.scale = self._weight(param_attr, [num_channels], Constant(1.0))
        self.bias = self._bias(bias_attr, [num_channels])

    def forward(self, input: Any) -> Any:
        inputs = {"X": input, "Scale": self.scale, "Bias": self.bias}
        return self._apply("instance_norm", **inputs, epsilon=self._epsilon)


class LayerNorm(BuiltIn):
    """`layers.layer_norm` over the last axes, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self._normalized_shape, self._epsilon = np.atleast_1d(normalized_shape).tolist(), epsilon
        shape = [math.prod(self._normalized_shape)]
        self.weight = self._weight(param_attr, shape, Constant(1.0)) if scale else None
        self.bias = self._bias(bias_attr, shape) if shift else None

    def forward(self, input: Any) -> Any:
        shape, axis = list(input.shape), len(input.shape) - len(self._normalized_shape)
        if axis < 0 or shape[axis:] != self._normalized_shape:
            raise ValueError(
                f"{input.name!r} has the shape {shape}, which does not end in this LayerNorm's "
                f"normalized_shape, {self._normalized_shape}"
            )
        inputs = {"X": input, "Scale": self.weight, "Bias": self.bias}
        attrs = {"epsilon": self._epsilon, "begin_norm_axis": axis}
        return self._finish(self._apply("layer_norm", **inputs, **attrs))


class GroupNorm(BuiltIn):
    """`layers.group_norm`. It has a scale or a bias only if that attribute is given."""

    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self._attrs = {"groups": groups, "epsilon": epsilon, "data_layout": data_layout}
        self.weight = self._weight(param_attr or False, [channels], Constant(1.0))
        self.bias = self._bias(bias_attr or False, [channels])

    def forward(self, input: Any) -> Any:
        inputs = {"X": input, "Scale": self.weight, "Bias": self.bias}
        return self._finish(self._apply("group_norm", **inputs, **self._attrs))


class SpectralNorm(BuiltIn):
    """`layers.spectral_norm` for weights of one shape."""

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype)
        self._attrs, rows = {"dim": dim, "power_iters": power_iters, "eps": eps}, weight_shape[dim]
        self.weight_u = frozen(self._weight(None, [rows], Normal()))
        self.weight_v = frozen(self._weight(None, [math.prod(weight_shape) // rows], Normal()))

    def forward(self, weight: Any) -> Any:
        inputs = {"Weight": weight, "U": self.weight_u, "V": self.weight_v}
        return self._apply("spectral_norm", **inputs, **self._attrs)
