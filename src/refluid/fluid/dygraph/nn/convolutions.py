"""Layers that slide a window."""

import math
from typing import Any

from refluid.fluid.dygraph.nn.base import BuiltIn
from refluid.fluid.initializer import Normal
from refluid.fluid.layers.pooling import pool2d
from refluid.fluid.layers.utils import convert_to_list
from refluid.fluid.layers.windows import Sizes, one_of


class _Sliding(BuiltIn):
    """A convolution or its adjoint, with channels first."""

    _rank: int
    _op_type: str

    def _slide(self, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int | None) -> None:
        self._stride = convert_to_list(stride, self._rank, "stride")
        self._padding = convert_to_list(padding, self._rank, "padding")
        self._dilation = convert_to_list(dilation, self._rank, "dilation")
        self._groups = groups or 1

    def _filter_shape(self, num_channels: int, num_filters: int, filter_size: Sizes) -> list[int]:
        # Fluid's names, which tools that count or prune filters read.
        self._num_channels, self._num_filters = num_channels, num_filters
        self._filter_size = filter_size
        is_transposed = self._op_type.endswith("transpose")
        whole, grouped = (
            (num_channels, num_filters) if is_transposed else (num_filters, num_channels)
        )
        if grouped % self._groups:
            raise ValueError(f"{grouped} channels do not divide into {self._groups} groups")
        window = convert_to_list(filter_size, self._rank, "filter_size")
        return [whole, grouped // self._groups, *window]

    def _convolve(self, input: Any, **attrs: Any) -> Any:
        attrs |= {"strides": self._stride, "paddings": self._padding, "dilations": self._dilation}
        return self._apply(
            self._op_type, Input=input, Filter=self.weight, groups=self._groups or 1, **attrs
        )


class _Convolution(_Sliding):
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        assert param_attr is not False, "a convolution needs a filter: param_attr cannot be False"
        super().__init__(dtype, act)
        self._slide(stride, padding, dilation, groups)
        self._param_attr, self._bias_attr, self._use_cudnn = param_attr, bias_attr, use_cudnn
        if self._rank == 2 and num_channels == groups and not use_cudnn:
            self._op_type = "depthwise_conv2d"
        shape = self._filter_shape(num_channels, num_filters, filter_size)
        deviation = (2.0 / (math.prod(shape[2:]) * num_channels)) ** 0.5
        self.weight = self._weight(param_attr, shape, Normal(0.0, deviation))
        self.bias = self._bias(bias_attr, [num_filters])

    def forward(self, input: Any) -> Any:
        return self._finish(self._convolve(input), self.bias)


class Conv2D(_Convolution):
    """`layers.conv2d` for images of `num_channels` channels."""

    _rank, _op_type = 2, "conv2d"


class Conv3D(_Convolution):
    """`layers.conv3d` for volumes of `num_channels` channels."""

    _rank, _op_type = 3, "conv3d"


class Conv2DTranspose(_Sliding):
    """`layers.conv2d_transpose` for images of `num_channels` channels."""

    _rank, _op_type = 2, "conv2d_transpose"

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        output_size: Sizes | None = None,
        padding: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        assert param_attr is not False, "a convolution needs a filter: param_attr cannot be False"
        super().__init__(dtype, act)
        self._slide(stride, padding, dilation, groups)
        self._output_size = output_size and convert_to_list(output_size, 2, "output_size")
        if num_channels == groups == num_filters and not use_cudnn:
            self._op_type = "depthwise_conv2d_transpose"
        shape = self._filter_shape(num_channels, num_filters, filter_size)
        self.weight = self._weight(param_attr, shape)
        self.bias = self._bias(bias_attr, [num_filters])

    def forward(self, input: Any) -> Any:
        return self._finish(self._convolve(input, output_size=self._output_size), self.bias)


class Conv3DTranspose(_Sliding):
    """`layers.conv3d_transpose`. As in Fluid, it uses its bias only if `bias_attr` is given."""

    _rank, _op_type = 3, "conv3d_transpose"

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        padding: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        assert param_attr is not False, "a convolution needs a filter: param_attr cannot be False"
        super().__init__(dtype, act)
        self._slide(stride, padding, dilation, groups)
        shape = self._filter_shape(num_channels, num_filters, filter_size)
        self.weight = self._weight(param_attr, shape)
        self.bias, self._adds_bias = self._bias(bias_attr, [num_filters]), bool(bias_attr)

    def forward(self, input: Any) -> Any:
        return self._finish(self._convolve(input), self.bias if self._adds_bias else None)


class Pool2D(BuiltIn):
    """`layers.pool2d`."""

    def __init__(
        self,
        pool_size: Sizes = -1,
        pool_type: str = "max",
        pool_stride: Sizes = 1,
        pool_padding: Sizes = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
    ) -> None:
        super().__init__()
        one_of("pool_type", pool_type, ("max", "avg"))
        if not global_pooling and pool_size == -1:
            raise ValueError("Pool2D needs a pool_size, unless global_pooling is True")
        self._set_window(pool_size, pool_type, pool_stride, pool_padding, global_pooling)
        self._ceil_mode, self._exclusive = ceil_mode, exclusive

    def _set_window(self, size: Sizes, kind: str, stride: Sizes, pad: Sizes, whole: bool) -> None:
        self._pool_size, self._pool_stride, self._pool_padding = size, stride, pad
        self._pool_type, self._global_pooling = kind, whole

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_window" in state:  # as earlier releases pickled it
            self._set_window(*vars(self).pop("_window"))

    def forward(self, input: Any) -> Any:
        return pool2d(
            input,
            self._pool_size,
            self._pool_type,
            self._pool_stride,
            self._pool_padding,
            self._global_pooling,
            ceil_mode=self._ceil_mode,
            name=self.full_name(),
            exclusive=self._exclusive,
        )


class TreeConv(BuiltIn):
    """A convolution over each node's subtree. It has a bias only if `bias_attr` is given."""

    def __init__(
        self,
        feature_size: int,
        output_size: int,
        num_filters: int = 1,
        max_depth: int = 2,
        act: str | None = "tanh",
        param_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self._max_depth = max_depth
        self.bias = self._bias(bias_attr or False, [num_filters])
        self.weight = self._weight(param_attr, [feature_size, 3, output_size, num_filters])

    def forward(self, nodes_vector: Any, edge_set: Any) -> Any:
        inputs = {"NodesVector": nodes_vector, "EdgeSet": edge_set, "Filter": self.weight}
        return self._finish(
            self._apply("tree_conv", **inputs, max_depth=self._max_depth), self.bias
        )
