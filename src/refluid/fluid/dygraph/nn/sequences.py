"""Convolutions along sequences. Unlike the other layers, they size their weights when called."""

from typing import Any

from refluid.fluid.dygraph.nn.base import BuiltIn


class SequenceConv(BuiltIn):
    """`layers.sequence_conv`, with a window that is centred on each step."""

    def __init__(
        self,
        name_scope: str,
        num_filters: int,
        filter_size: int = 3,
        filter_stride: int = 1,
        padding: bool | None = None,
        bias_attr: Any = None,
        param_attr: Any = None,
        act: str | None = None,
    ) -> None:
        super().__init__(act=act, name=name_scope)
        self._num_filters, self._filter_size, self._stride = num_filters, filter_size, filter_stride
        self._param_attr, self._bias_attr = param_attr, bias_attr

    def _build_once(self, input: Any) -> None:
        self._dtype, rows = input.dtype, self._filter_size * input.shape[1]
        self.weight = self._weight(self._param_attr, [rows, self._num_filters])
        self.bias = self._bias(self._bias_attr, [self._num_filters])

    def forward(self, input: Any) -> Any:
        result = self._apply(
            "sequence_conv",
            X=input,
            Filter=self.weight,
            contextLength=self._filter_size,
            contextStart=-(self._filter_size // 2),
            contextStride=self._stride,
        )
        return self._finish(result, self.bias)


class RowConv(BuiltIn):
    """`layers.row_conv`."""

    def __init__(
        self,
        name_scope: str,
        future_context_size: int,
        param_attr: Any = None,
        act: str | None = None,
    ) -> None:
        super().__init__(act=act, name=name_scope)
        self._steps, self._param_attr = future_context_size + 1, param_attr

    def _build_once(self, input: Any) -> None:
        self._dtype = input.dtype
        self.weight = self._weight(self._param_attr, [self._steps, input.shape[-1]])

    def forward(self, input: Any) -> Any:
        return self._finish(self._apply("row_conv", X=input, Filter=self.weight))
