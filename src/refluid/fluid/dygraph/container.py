"""Layers that hold other layers, or parameters, in order."""

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, Self

from refluid.fluid.dygraph.layers import Layer


class Sequential(Layer):
    """Layers, or pairs of a name and a layer, each applied to the result of the one before."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        named = layers and isinstance(layers[0], tuple)
        for name, layer in layers if named else enumerate(layers):
            self.add_sublayer(str(name), layer)

    def __getitem__(self, name: str | int) -> Layer:
        return self._sub_layers[str(name)]

    def __setitem__(self, name: str | int, layer: Layer) -> None:
        self.add_sublayer(str(name), layer)

    def __delitem__(self, name: str | int) -> None:
        del self._sub_layers[str(name)]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def forward(self, input: Any) -> Any:
        """Apply each layer in turn."""
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class ParameterList(Layer):
    """A list of parameters that its owner finds."""

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, idx: int | str | slice) -> Any:
        if isinstance(idx, slice):
            return list(self)[idx]
        return self._parameters[_key(self._parameters, idx)]

    def __setitem__(self, idx: int | str, param: Any) -> None:
        self.add_parameter(_key(self._parameters, idx, adding=True), param)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def append(self, parameter: Any) -> Self:
        """Add a parameter at the end."""
        self.add_parameter(str(len(self)), parameter)
        return self


class LayerList(Layer):
    """A list of layers that its owner finds."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def __getitem__(self, idx: int | str | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(list(self)[idx])
        return self._sub_layers[_key(self._sub_layers, idx)]

    def __setitem__(self, idx: int | str, sublayer: Layer | None) -> None:
        setattr(self, _key(self._sub_layers, idx, adding=True), sublayer)

    def __delitem__(self, idx: int | slice) -> None:
        layers = list(self)
        del layers[idx]
        self._renumber(layers)

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def append(self, sublayer: Layer) -> Self:
        """Add a layer at the end."""
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Add layers at the end."""
        for sublayer in list(sublayers):
            self.append(sublayer)
        return self

    def insert(self, index: int, sublayer: Layer) -> None:
        """Add a layer before the one at `index`."""
        layers = list(self)
        assert isinstance(sublayer, Layer), f"a {type(sublayer).__name__} is not a Layer"
        layers.insert(index, sublayer)
        self._renumber(layers)

    def _renumber(self, layers: list[Layer]) -> None:
        self._sub_layers = OrderedDict((str(i), layer) for i, layer in enumerate(layers))


def _key(members: dict[str, Any], index: Any, adding: bool = False) -> str:
    """As in Fluid, an index is a member's name. One that names none is a position, as in a list."""
    if isinstance(index, str) or str(index) in members:
        return str(index)
    index = operator.index(index)
    return str(index) if adding and index >= len(members) else list(members)[index]
