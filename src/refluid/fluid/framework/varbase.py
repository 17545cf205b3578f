"""Variables of imperative mode, which hold their values."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.framework.arithmetic import Arithmetic
from refluid.fluid.framework.item_assignment import assign_items
from refluid.fluid.framework.state import default_main_program
from refluid.fluid.framework.variable import Parameter, Variable, set_training_options
from refluid.ir import VarType, dtype_code, need, to_dtype
from refluid.ops import GRAD
from refluid.runtime.eager import AutogradMeta, Eager
from refluid.runtime.feeding import feed_value
from refluid.runtime.tape import tape_gradients
from refluid.values import Array, LoD, LoDTensor, Place, SparseRows, Spec, Tensor, dense, hold
from refluid.values.device import on_host
from refluid.values.results import as_result


@Variable.register
class VarBase(Arithmetic, Eager):
    """A tensor that remembers how it was computed."""

    tensor: Tensor
    _grad: "VarBase | None" = None
    _zeros: Tensor | None = None  # what a cleared gradient holds, made once as it never changes

    def __init__(
        self,
        value: Any = None,
        place: Place | None = None,
        persistable: bool | None = False,
        zero_copy: bool = False,
        name: str | None = "",
        **declared: Any,
    ) -> None:
        """Made from an array, or empty with a declared `shape`, `dtype` and `stop_gradient`."""
        self.name = name or unique_name.generate("generated_var")
        self.autograd = AutogradMeta(None, bool(declared.get("stop_gradient", True)), self)
        if value is None:
            shape, dtype = declared.get("shape"), declared.get("dtype")
            shape, dtype = () if shape is None else shape, "float32" if dtype is None else dtype
            data, spec = None, Spec(tuple(shape), to_dtype(dtype))
        else:
            data, spec, _ = feed_value(self.name, value, None)
            if zero_copy and not persistable and isinstance(value, np.ndarray):
                self.borrowed = data if np.may_share_memory(data, value) else None
            else:
                data = copy.deepcopy(data)
        self.tensor = Tensor(data, spec, {} if persistable else None)

    @classmethod
    def holding(cls, tensor: Any, name: str) -> Self:
        """A passing variable that shares a tensor's data."""
        variable = cls.__new__(cls)
        variable.name, variable.autograd = name, AutogradMeta(None, True, variable)
        variable.tensor = Tensor(*tensor[:2]) if tensor and tensor.cache is not None else tensor
        return variable

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients end here."""
        return self.autograd.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.autograd.stop_gradient = self.frozen = bool(stop)

    @property
    def persistable(self) -> bool:
        """Whether it is state that operators may update in place, and so owns its array."""
        return self.tensor.cache is not None

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        if persistable != self.persistable:
            data, spec, _ = self.tensor
            self.tensor = Tensor(copy.deepcopy(data), spec, {} if persistable else None)
            self.borrowed = None

    @property
    def shape(self) -> list[int]:
        return list(self.tensor.spec.shape)

    @property
    def dtype(self) -> VarType:
        return dtype_code(self.tensor.spec.dtype)

    @property
    def lod_level(self) -> int:
        return len(self.tensor.spec.lod)

    @property
    def type(self) -> VarType:
        return self.tensor.spec.kind

    @property
    def block(self) -> Any:
        return default_main_program().global_block()

    def numpy(self) -> Array:
        """A copy of the value."""
        data = self.tensor and self.tensor.data
        need(data is not None, f"the variable {self.name!r} has no value yet")
        if isinstance(data, SparseRows):
            return on_host(data.to_dense())
        return as_result(np.array(on_host(data)))

    def value(self) -> "_Contents":
        """What `get_tensor` or `get_selected_rows` is called on, as on a scope's variable."""
        return _Contents(self)

    def set_value(self, value: Any) -> None:
        """Copy in an array or a variable of the same shape and dtype."""
        self.write(dense(self._checked(value).copy(), self.tensor.spec.lod))

    def _checked(self, value: Any) -> Array:
        assert isinstance(value, np.ndarray | VarBase | LoDTensor), (
            f"{self.name!r} is set from an array or a variable, not a {type(value).__name__}"
        )
        array, spec = np.atleast_1d(np.asarray(value)), self.tensor.spec
        assert (array.shape, array.dtype) == (spec.shape, spec.dtype), (
            f"{self.name!r} is {spec}, but the value given for it is "
            f"{array.dtype}{list(array.shape)}; both shape and dtype must match"
        )
        return array

    def __setitem__(self, item: Any, value: Any) -> None:
        """Replace the elements that NumPy's rules select. Earlier results keep their values."""
        assign_items(self, item, value, _constant)

    def detach(self) -> "VarBase":
        """A copy through which no gradient passes."""
        return VarBase(self.value().get_tensor(), name=unique_name.generate("detached"))

    def backward(self, backward_strategy: Any = None, retain_graph: bool = False) -> None:
        """Compute the gradient of this variable's sum by everything that it depends on.

        It replaces their earlier gradients, and frees the graph unless that is to be retained.
        """
        if isinstance(given := backward_strategy, VarBase | np.ndarray):
            weights = given.numpy() if isinstance(given, VarBase) else given
            if (weights != 1).any():  # ones ask for the gradient of the sum
                raise TypeError("backward takes no gradient but ones; multiply by it first")
        data, spec, _ = self.tensor
        need(data is not None, f"the variable {self.name!r} has no value yet")
        ones = Eager(dense(np.ones(spec.shape, spec.dtype), spec.lod))
        for meta, gradient in tape_gradients([(self, ones)], retain_graph=retain_graph).items():
            owner = meta.owner()
            if isinstance(owner, VarBase) and (meta is owner.autograd or meta.node is None):
                owner._set_gradient(gradient.tensor)
        if not retain_graph:
            self.autograd.node = None

    def _set_gradient(self, tensor: Tensor | None) -> None:
        """The gradient stays one variable, so whoever holds it sees each new value."""
        if self._grad is None or self._grad.persistable:
            self._grad = VarBase.holding(tensor, self.name + GRAD)
        else:
            self._grad.write(tensor)

    def gradient(self) -> Any:
        """What the last `backward` found, or None. If it is sparse, the values and their rows."""
        if self._grad is None:
            return None
        data = self._grad.tensor.data
        if isinstance(data, SparseRows):
            return np.array(on_host(data.values)), np.array(data.rows)
        return as_result(np.array(on_host(data)))

    def clear_gradient(self) -> None:
        """Make the gradient zeros, if there is one. A sparse one is dropped."""
        if self._grad is not None and self._grad.type == VarType.LOD_TENSOR:
            spec = self._grad.tensor.spec
            if not (self._zeros and self._zeros.spec == spec):
                self._zeros = Tensor(np.zeros(spec.shape, spec.dtype), spec)
                self._zeros.data.flags.writeable = False
            is_own = self._grad.persistable  # so operators may overwrite its array
            self._grad.write(Tensor(self._zeros.data.copy(), spec) if is_own else self._zeros)
        else:
            self._grad = None

    def _grad_ivar(self) -> "VarBase | None":
        return self._grad

    def _grad_value(self) -> Array:
        need(self._grad is not None, f"{self.name!r} has no gradient yet; call backward() first")
        return self.gradient()

    def _copy_to(self, place: Place, blocking: bool = True) -> "VarBase":
        """A copy, which like any variable moves to a device when an operator there reads it."""
        return VarBase.holding(copy.deepcopy(self.tensor._replace(cache=None)), self.name)

    def _grad_name(self) -> str:
        return self.name + GRAD

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        """The name, the type and the value."""
        empty = self.tensor.data is None
        return f"name {self.name}, dtype: {self.dtype!s} shape: {self.shape}" + (
            ", no value" if empty else f"\n{self.numpy()}"
        )

    def __repr__(self) -> str:
        return self.to_string(True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def _number(self) -> Any:
        array = self.numpy()
        assert array.size == 1, (
            f"{self.name!r} has the shape {self.shape}, so it is not one number or truth value; "
            "reduce it first"
        )
        return array.item()

    def __bool__(self) -> bool:
        return self._number() > 0  # as in Fluid, a negative number is false

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    __index__ = __int__

    def __len__(self) -> int:
        return self.tensor.spec.shape[0]

    def __getstate__(self) -> dict[str, Any]:
        """The value and the settings, without the graph."""
        tensor = self.tensor._replace(cache={} if self.persistable else None)
        transient = "autograd", "borrowed", "_last_snapshot", "_zeros"
        state = {k: v for k, v in vars(self).items() if k not in transient}
        # "mark" is what the first release's pickles call `stop_gradient`.
        return state | {"tensor": tensor, "mark": self.stop_gradient, "frozen": self.frozen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.frozen = state["mark"]  # unless the state says otherwise
        vars(self).update(state, autograd=AutogradMeta(None, state["mark"], self))
        del vars(self)["mark"]

    def __copy__(self) -> Self:
        """Two variables never share an array that may change, so even this copies the value."""
        twin = self.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__()))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Optimizers tell parameters apart by name, so the copy gets another."""
        twin = memo[id(self)] = self.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.name = unique_name.generate(f"{self.name}_deepcopy")
        return twin


def _constant(array: Array) -> VarBase:
    return VarBase.holding(dense(np.atleast_1d(array)), "constant")


@Parameter.register
class ParamBase(VarBase):
    """A parameter of imperative mode."""

    def __init__(self, shape: Sequence[int], dtype: Any, **kwargs: Any) -> None:
        name = kwargs.get("name") or unique_name.generate("_param_base")
        if shape is None or dtype is None or not len(shape) or min(shape) < 0:
            raise ValueError(f"the parameter {name!r} needs a dtype and a known shape, not {shape}")
        if name in unique_name.generator.parameter_names:
            raise ValueError(
                f"a parameter named {name!r} already exists. In imperative mode names do not "
                "share parameters: give this one another name, or use the same layer twice"
            )
        unique_name.generator.parameter_names.add(name)
        super().__init__(persistable=True, name=name, shape=map(int, shape), dtype=dtype)
        set_training_options(self, kwargs)
        self.autograd.stop_gradient = not self.trainable

    @property
    def trainable(self) -> bool:
        """Whether optimizers update it. One made untrainable has no gradient until this is set."""
        return vars(self)["trainable"]

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        vars(self)["trainable"] = trainable
        if trainable and not self.frozen:
            self.autograd.stop_gradient = False


class ComplexVariable:
    """A pair of real variables that stands for a complex one."""

    def __init__(self, real: VarBase, imag: VarBase) -> None:
        assert (real.shape, real.dtype) == (imag.shape, imag.dtype), (
            f"the real part is {real.tensor.spec}, but the imaginary part is {imag.tensor.spec}"
        )
        self.real, self.imag = real, imag

    @property
    def dtype(self) -> str:
        return np.result_type(self.real.tensor.spec.dtype, np.complex64).name

    @property
    def shape(self) -> list[int]:
        return self.real.shape

    @property
    def name(self) -> dict[str, str]:
        return {"real": self.real.name, "imag": self.imag.name}

    @name.setter
    def name(self, name: str) -> None:
        self.real.name, self.imag.name = f"{name}.real", f"{name}.imag"

    def numpy(self) -> Array:
        """A copy of the value."""
        return self.real.numpy() + 1j * self.imag.numpy()


class _Contents(LoDTensor):
    """A variable's value as a LoDTensor. It holds nothing: reads and writes go to the variable."""

    def __init__(self, owner: VarBase) -> None:
        self._owner = owner

    def get_tensor(self) -> LoDTensor:
        need(self._owner.type == VarType.LOD_TENSOR, "this value is sparse: use get_selected_rows")
        return self

    def get_selected_rows(self) -> Any:
        need(self._owner.type == VarType.SELECTED_ROWS, "this value is dense: use get_tensor")
        return hold(self._owner.tensor)

    def read(self) -> Tensor | None:
        return None if (array := self._array) is None else dense(array, self._lod)

    @property
    def _array(self) -> Array | None:
        data = on_host(self._owner.tensor.data)
        return data if isinstance(data, np.ndarray) else None

    @_array.setter
    def _array(self, array: Array | None) -> None:
        if array is None:
            self._owner.write(Tensor(None, self._owner.tensor.spec))
        else:
            lod = self._lod
            self._owner.write(dense(array, lod if lod and lod[-1].total == len(array) else ()))

    @property
    def _lod(self) -> LoD:
        return self._owner.tensor.spec.lod

    @_lod.setter
    def _lod(self, lod: LoD) -> None:
        data, spec, _ = self._owner.tensor
        self._owner.write(Tensor(data, spec.replace(lod=lod)))
