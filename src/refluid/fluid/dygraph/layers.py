"""Layer: a function with parameters, and the tree that layers form."""

import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.dygraph.layer_object_helper import LayerObjectHelper
from refluid.fluid.framework import Parameter
from refluid.ir import VarType
from refluid.ops.tracing import process_tracer
from refluid.runtime.eager import EagerTracer

Hook = Callable[..., Any]
_WORD_BOUNDARY = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")


class HookRemoveHelper:
    """What registering a hook returns."""

    def __init__(self, hooks: dict["HookRemoveHelper", Hook]) -> None:
        self._hooks = hooks

    def remove(self) -> None:
        """Take the hook off its layer."""
        self._hooks.pop(self, None)


class Layer:
    """Subclasses make parameters and layers in `__init__`, and compute in `forward`.

    A parameter or layer that is assigned to an attribute becomes part of this layer. Layers also
    work in static mode, where calling one adds its operators to the program.
    """

    def __init__(self, name_scope: str | None = None, dtype: Any = VarType.FP32) -> None:
        if name_scope is None:
            name_scope = _WORD_BOUNDARY.sub("_", type(self).__name__).lower()
        self.training = True
        self._full_name = unique_name.generate(name_scope)
        self._helper = LayerObjectHelper(self._full_name)
        self._built, self._dtype = False, dtype
        self._parameters: dict[str, Any] = OrderedDict()
        self._sub_layers: dict[str, Any] = OrderedDict()
        self._forward_pre_hooks: dict[HookRemoveHelper, Hook] = {}
        self._forward_post_hooks: dict[HookRemoveHelper, Hook] = {}

    def full_name(self) -> str:
        """The unique name that this layer's parameters are named after."""
        return self._full_name

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        return call_layer(self, self.forward, inputs, kwargs)

    def _build_once(self, *inputs: Any, **kwargs: Any) -> None:
        """Called before the first `forward`, to make parameters that depend on the inputs."""

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What calling the layer computes."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def backward(self, *inputs: Any) -> None:
        """An error: gradients follow from `forward`."""
        raise ValueError("a Layer has no backward; call backward() on the loss")

    def train(self) -> None:
        """Put this layer and those in it in training mode, and record operators again."""
        _switch_mode(self, "train")

    def eval(self) -> None:
        """Put this layer and those in it in test mode. As in Fluid, all recording stops."""
        _switch_mode(self, "eval")

    def register_forward_pre_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before `forward`. It may return other inputs."""
        self._forward_pre_hooks[handle := HookRemoveHelper(self._forward_pre_hooks)] = hook
        return handle

    def register_forward_post_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs, outputs)` after `forward`. It may return other outputs."""
        self._forward_post_hooks[handle := HookRemoveHelper(self._forward_post_hooks)] = hook
        return handle

    def create_parameter(
        self,
        shape: Any,
        attr: Any = None,
        dtype: Any = "float32",
        is_bias: bool = False,
        default_initializer: Any = None,
    ) -> Any:
        """A parameter named after this layer, or None if `attr` is False."""
        attr = None if isinstance(attr, str) and not attr else attr
        return self._helper.create_parameter(attr, shape, dtype, is_bias, default_initializer)

    def create_variable(
        self,
        name: str | None = None,
        persistable: bool | None = None,
        dtype: Any = None,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Any:
        """An empty variable named after this layer."""
        stem = f"{self._full_name}.{name or '_generated_var'}"
        return self._helper.create_variable(
            name=stem if name else unique_name.generate(stem),
            persistable=persistable,
            dtype=dtype,
            type=type,
        )

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Make a parameter part of this layer, and return it."""
        if not isinstance(parameter, Parameter) and parameter is not None:
            raise TypeError(f"{name!r} must be a parameter, not a {type(parameter).__name__}")
        self._parameters[name] = parameter
        return parameter

    def add_sublayer(self, name: str, sublayer: "Layer") -> "Layer":
        """Make a layer part of this one, and return it."""
        assert isinstance(sublayer, Layer), f"{name!r} is a {type(sublayer).__name__}, not a Layer"
        self._sub_layers[name] = sublayer
        return sublayer

    def __getattr__(self, name: str) -> Any:
        for table in ("_parameters", "_sub_layers"):
            if name in (members := vars(self).get(table, ())):
                return members[name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if isinstance(getattr(type(self), name, None), property):
            # As in Fluid, a parameter or layer is also registered under the property's name.
            object.__setattr__(self, name, value)
            if not isinstance(value, Parameter | Layer):
                for table in ("_parameters", "_sub_layers"):
                    own.get(table, {}).pop(name, None)
                return
        for table, kind in (("_parameters", Parameter), ("_sub_layers", Layer)):
            if isinstance(value, kind):
                if table not in own:
                    raise ValueError(f"call super().__init__() before assigning self.{name}")
                own.pop(name, None)
                if kind is Parameter:
                    self._sub_layers.pop(name, None)
            elif name not in own.get(table, ()):
                continue
            elif value is not None:
                raise TypeError(
                    f"self.{name} is a {kind.__name__}, so it takes another or None, "
                    f"not a {type(value).__name__}; set_value changes a parameter's value"
                )
            own[table][name] = value
            return
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for members in (self._parameters, self._sub_layers):
            if name in members:
                del members[name]
                return
        object.__delattr__(self, name)

    def named_sublayers(
        self,
        prefix: str = "",
        include_sublayers: bool = True,
        include_self: bool = False,
        layers_set: set["Layer"] | None = None,
    ) -> Iterator[tuple[str, "Layer"]]:
        """Each layer below this one, once, with its dotted path."""
        seen = set() if layers_set is None else layers_set
        if include_self:
            if self in seen:
                return
            seen.add(self)
            yield prefix, self
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                yield from layer.named_sublayers(_dotted(prefix, name), True, True, seen)

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Each parameter, once, with its dotted path."""
        seen = {id(None)}
        for path, layer in self.named_sublayers(prefix, include_sublayers, include_self=True):
            for name, parameter in layer._parameters.items():
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _dotted(path, name), parameter

    def sublayers(self, include_sublayers: bool = True) -> list["Layer"]:
        """Each layer below this one."""
        return [layer for _, layer in self.named_sublayers("", include_sublayers)]

    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        """Each parameter."""
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def clear_gradients(self) -> None:
        """Clear the gradient of every trainable parameter."""
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient()

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Any]:
        """The parameters by dotted path. One that is shared appears under each of its paths."""
        state = OrderedDict() if destination is None else destination
        prefix = structured_name_prefix
        state.update((prefix + name, p) for name, p in self._parameters.items() if p is not None)
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                state.update(layer.state_dict(None, True, f"{prefix}{name}."))
        return state

    def set_dict(
        self,
        stat_dict: Mapping[str, Any],
        include_sublayers: bool = True,
        use_structured_name: bool = True,
    ) -> None:
        """Set every parameter from a state dictionary, or none if any is missing or misshapen.

        The keys are dotted paths, or without `use_structured_name` the parameters' own names.
        A parameter that has several paths needs only one of them.
        """
        own = self.state_dict()
        own = own if use_structured_name else {p.name: p for p in own.values()}
        given = {key: parameter for key, parameter in own.items() if key in stat_dict}
        covered = set(map(id, given.values()))
        if missing := [key for key, parameter in own.items() if id(parameter) not in covered]:
            raise RuntimeError(
                f"the state lacks {len(missing)} of this layer's {len(own)} parameters, such as "
                f"{missing[0]!r}. Its keys begin {list(stat_dict)[:3]}; if those are parameters' "
                "own names, pass use_structured_name=False"
            )
        arrays = [parameter._checked(stat_dict[key]) for key, parameter in given.items()]
        for parameter, array in zip(given.values(), arrays):
            parameter.set_value(array)
        if unused := [key for key in stat_dict if key not in own]:
            warnings.warn(f"this layer has no parameters for the keys {unused}", stacklevel=2)

    load_dict = set_dict


# These are not methods, so that they cannot clash with the names in a user's subclass.


def call_layer(layer: Layer, forward: Hook, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `forward` between a layer's hooks."""
    for hook in list(layer._forward_pre_hooks.values()):
        if (changed := hook(layer, inputs)) is not None:
            inputs = changed if isinstance(changed, tuple) else (changed,)
    if not layer._built:
        layer._build_once(*inputs, **kwargs)
        layer._built = True
    outputs = forward(*inputs, **kwargs)
    for hook in list(layer._forward_post_hooks.values()):
        if (changed := hook(layer, inputs, outputs)) is not None:
            outputs = changed
    return outputs


def _switch_mode(root: Layer, method: str) -> None:
    """As in Fluid, every layer below is switched, even under one that overrides the method."""
    training, tracer = method == "train", process_tracer()
    for layer in [root, *root.sublayers()]:
        if layer is not root and getattr(type(layer), method) is not getattr(Layer, method):
            getattr(layer, method)()
            continue
        layer.training = training
        if isinstance(tracer, EagerTracer):
            tracer.recording = training


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
