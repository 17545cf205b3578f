"""Initializers: each appends the operator that gives a variable its first value."""

import math
from typing import Any

import numpy as np

from refluid.ir import to_dtype
from refluid.ir.attributes import unwrapped
from refluid.ops.tensor.fill import assign_value


class Initializer:
    """The base class. A subclass defines `__call__(var, block)`."""

    def __init__(self) -> None:
        pass

    def __call__(self, var: Any, block: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(var, block)")

    def _compute_fans(self, var: Any) -> tuple[int, int]:
        """The inputs and outputs per unit, of a matrix [in, out] or a filter [out, in, ...]."""
        shape = list(var.shape) or [1]
        if len(shape) <= 2:
            return shape[0], shape[-1]
        field = math.prod(shape[2:])
        return shape[1] * field, shape[0] * field


def _fill(var: Any, block: Any, op_type: str, **attrs: Any) -> Any:
    attrs = {name: unwrapped(value) for name, value in attrs.items()}
    if attrs.get("seed") == 0:
        attrs["seed"] = block.program.random_seed
    attrs |= {"shape": list(var.shape), "dtype": var.dtype}
    return block._prepend_op(type=op_type, outputs={"Out": var}, attrs=attrs, stop_gradient=True)


class ConstantInitializer(Initializer):
    """One value everywhere."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        self._value = value

    def __call__(self, var: Any, block: Any) -> Any:
        return _fill(var, block, "fill_constant", value=float(unwrapped(self._value)))


class UniformInitializer(Initializer):
    """Uniform in [low, high), then `diag_val` at `diag_num` places `diag_step + 1` apart."""

    def __init__(
        self,
        low: float = -1.0,
        high: float = 1.0,
        seed: int = 0,
        diag_num: int = 0,
        diag_step: int = 0,
        diag_val: float = 1.0,
    ) -> None:
        assert low <= high, f"low ({low}) must not be above high ({high})"
        self._low, self._high, self._seed = low, high, seed
        self._diagonal = {"diag_num": diag_num, "diag_step": diag_step, "diag_val": diag_val}

    def __call__(self, var: Any, block: Any) -> Any:
        bounds = {"min": self._low, "max": self._high}
        return _fill(var, block, "uniform_random", seed=self._seed, **bounds, **self._diagonal)


class NormalInitializer(Initializer):
    """Normal, with mean `loc` and standard deviation `scale`."""

    _op_type = "gaussian_random"

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._mean, self._std_dev, self._seed = loc, scale, seed

    def __call__(self, var: Any, block: Any) -> Any:
        return _fill(var, block, self._op_type, mean=self._mean, std=self._std_dev, seed=self._seed)


class TruncatedNormalInitializer(NormalInitializer):
    """Normal, but within two standard deviations of the mean."""

    _op_type = "truncated_gaussian_random"


def _with_variance(variance: float, uniform: bool, seed: int) -> Initializer:
    variance = unwrapped(variance)
    if uniform:
        return UniformInitializer(-math.sqrt(3 * variance), math.sqrt(3 * variance), seed)
    return NormalInitializer(0.0, math.sqrt(variance), seed)


class XavierInitializer(Initializer):
    """Glorot and Bengio's: the variance is 2 / (fan_in + fan_out)."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: int | None = None,
        fan_out: int | None = None,
        seed: int = 0,
    ) -> None:
        self._uniform, self._fan_in, self._fan_out, self._seed = uniform, fan_in, fan_out, seed

    def __call__(self, var: Any, block: Any) -> Any:
        given = self._fan_in, self._fan_out
        fans = [own if fan is None else fan for fan, own in zip(given, self._compute_fans(var))]
        return _with_variance(2 / sum(fans), self._uniform, self._seed)(var, block)


class MSRAInitializer(Initializer):
    """He and others', for layers before a ReLU: the variance is 2 / fan_in."""

    def __init__(self, uniform: bool = True, fan_in: int | None = None, seed: int = 0) -> None:
        self._uniform, self._fan_in, self._seed = uniform, fan_in, seed

    def __call__(self, var: Any, block: Any) -> Any:
        fan_in = self._compute_fans(var)[0] if self._fan_in is None else self._fan_in
        return _with_variance(2 / fan_in, self._uniform, self._seed)(var, block)


class NumpyArrayInitializer(Initializer):
    """The values of an array."""

    def __init__(self, value: np.ndarray) -> None:
        assert isinstance(value, np.ndarray), f"the value must be an array, not {type(value)}"
        self._value = value

    def __call__(self, var: Any, block: Any) -> Any:
        attrs = assign_value.attrs_for(self._value.astype(to_dtype(var.dtype)))
        return block._prepend_op("assign_value", None, {"Out": var}, attrs, stop_gradient=True)


class BilinearInitializer(Initializer):
    """Filters with which a transposed convolution upsamples bilinearly."""

    def __init__(self) -> None:
        pass

    def __call__(self, var: Any, block: Any) -> Any:
        shape = list(var.shape)
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear needs square filters of rank 4, not the shape {shape}")
        half = math.ceil(shape[3] / 2)
        ramp = 1 - abs(np.arange(shape[3]) / half - (2 * half - 1 - half % 2) / (2 * half))
        return NumpyArrayInitializer(np.broadcast_to(np.outer(ramp, ramp), shape))(var, block)


Constant, Uniform, Normal = ConstantInitializer, UniformInitializer, NormalInitializer
TruncatedNormal, Xavier, MSRA = TruncatedNormalInitializer, XavierInitializer, MSRAInitializer
Bilinear = BilinearInitializer
