"""Variables of imperative mode, which hold their values."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.framework.arithmetic import Arithmetic
from refluid.fluid.framework.state import default_main_program
from refluid.fluid.framework.variable import Parameter, Variable, set_training_options
from refluid.ir import VarType, dtype_code, to_dtype
from refluid.runtime.eager import Eager, tape_gradients
from refluid.values import Array, SparseRows, Spec, Tensor, dense


@Variable.register
class VarBase(Arithmetic, Eager):
    """A tensor that remembers how it was computed."""

    def __init__(
        self,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        persistable: bool | None = False,
        stop_gradient: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.name = name or unique_name.generate("generated_var")
        self.persistable, self.stop_gradient = bool(persistable), stop_gradient
        self.mark.owner = weakref.ref(self)
        self._gradient: Tensor | None = None
        declared = Spec(tuple(shape or ()), to_dtype("float32" if dtype is None else dtype))
        self.tensor = Tensor(None, declared, {} if persistable else None)

    @property
    def stop_gradient(self) -> bool:
        return self.mark.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.mark.stop_gradient = stop

    @property
    def _spec(self) -> Spec:
        assert self.tensor is not None
        return self.tensor.spec

    @property
    def shape(self) -> list[int]:
        return list(self._spec.shape)

    @property
    def dtype(self) -> VarType:
        return dtype_code(self._spec.dtype)

    @property
    def lod_level(self) -> int:
        return len(self._spec.lod)

    @property
    def type(self) -> VarType:
        return self._spec.kind

    @property
    def block(self) -> Any:
        return default_main_program().global_block()

    def numpy(self) -> Array:
        """A copy of the value."""
        if self.tensor is None or self.tensor.data is None:
            raise ValueError(f"the variable {self.name!r} has no value yet")
        return np.array(self.tensor.data)

    def backward(self, backward_strategy: Any = None, retain_graph: bool = False) -> None:
        """Compute the gradient of this variable's sum by everything that it depends on."""
        ones = Eager(dense(np.ones(self._spec.shape, self._spec.dtype)))
        for mark, gradient in tape_gradients([(self, ones)], retain_graph=retain_graph).items():
            if isinstance(owner := mark.owner(), VarBase):
                owner._gradient = gradient.tensor

    def gradient(self) -> Any:
        """What the last `backward` found, or None. If it is sparse, the values and their rows."""
        data = self._gradient and self._gradient.data
        if isinstance(data, SparseRows):
            return np.array(data.values), np.array(data.rows)
        return None if data is None else np.array(data)


@Parameter.register
class ParamBase(VarBase):
    """A parameter of imperative mode."""

    def __init__(self, shape: Sequence[int], dtype: Any, **kwargs: Any) -> None:
        name = kwargs.get("name") or unique_name.generate("_param_base")
        super().__init__(name, shape, dtype, True, not kwargs.get("trainable", True))
        set_training_options(self, kwargs)
