"""Variables and parameters of a static program."""

from abc import ABCMeta
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from refluid.fluid import unique_name
from refluid.fluid.framework.arithmetic import Arithmetic
from refluid.fluid.framework.descs import VarDescView
from refluid.fluid.framework.printing import variable_text
from refluid.ir import VarDesc, VarType, dtype_code, to_dtype
from refluid.ops import GRAD

if TYPE_CHECKING:
    from refluid.fluid.framework.block import Block
    from refluid.fluid.framework.operator import Operator


def checked_shape(shape: Sequence[int | None]) -> tuple[int, ...]:
    """A declared shape, with -1 for None."""
    return tuple(-1 if size is None else int(size) for size in shape)


class Variable(Arithmetic, metaclass=ABCMeta):
    """A name in a block, with a declared shape and dtype. It has a value only during a run."""

    stop_gradient = False

    def __init__(
        self,
        block: "Block",
        type: VarType = VarType.LOD_TENSOR,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: Any = None,
        lod_level: int | None = None,
        capacity: int | None = None,
        persistable: bool | None = None,
        error_clip: Any = None,
        stop_gradient: bool = False,
        is_data: bool = False,
        need_check_feed: bool = False,
        belong_to_optimizer: bool = False,
        **kwargs: Any,
    ) -> None:
        name = unique_name.generate("_generated_var") if name is None else name
        declared = {
            "kind": VarType(type),
            "shape": None if shape is None else checked_shape(shape),
            "dtype": None if dtype is None else to_dtype(dtype),
            "lod_level": lod_level,
            "persistable": persistable,
        }
        declared = {field: value for field, value in declared.items() if value is not None}
        self.block = block
        self.ir: VarDesc = block.ir.vars.setdefault(name, VarDesc(name, **declared))  # type: ignore[arg-type]
        for field, value in declared.items():
            if (before := getattr(self.ir, field)) != value:
                raise ValueError(
                    f"the variable {name!r} already exists with the {field} {before}, "
                    f"not {value}; give this one another name"
                )
        self.ir.need_check_feed |= need_check_feed
        self.error_clip, self.stop_gradient = error_clip, stop_gradient
        self.is_data, self.belong_to_optimizer = is_data, belong_to_optimizer
        self.op: Operator | None = None  # the last one to write it
        block._vars[name] = self
        block.program.ir.revision += 1

    @property
    def name(self) -> str:
        return self.ir.name

    @name.setter
    def name(self, name: str) -> None:
        self.block._rename_var(self.name, name)

    @property
    def grad_name(self) -> str:
        return self.name + GRAD

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ir.shape

    @property
    def dtype(self) -> VarType:
        return dtype_code(self.ir.dtype)

    @property
    def lod_level(self) -> int:
        return self.ir.lod_level

    @property
    def type(self) -> VarType:
        return self.ir.kind

    @property
    def persistable(self) -> bool:
        """Whether its value stays in the scope from run to run."""
        return self.ir.persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self.desc.set_persistable(persistable)

    @property
    def desc(self) -> VarDescView:
        return VarDescView(self.ir, self.block.program.ir, self.block.ir)

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        """The declaration, as protobuf text."""
        details = [name for name in self._DETAILS if with_details]
        return variable_text(self.ir) + "".join(f"{n}: {getattr(self, n)}\n" for n in details)

    _DETAILS: tuple[str, ...] = ("error_clip", "stop_gradient")

    def __repr__(self) -> str:
        return self.to_string(True)

    def _set_error_clip(self, error_clip: Any) -> None:
        self.error_clip = error_clip

    def detach(self) -> Any:
        """Only in imperative mode."""
        raise self._has_no_value("detach")

    def numpy(self) -> Any:
        """Only in imperative mode."""
        raise self._has_no_value("numpy")

    def set_value(self, value: Any) -> None:
        """Only in imperative mode."""
        raise self._has_no_value("set_value")

    def backward(self, backward_strategy: Any = None) -> None:
        """Only in imperative mode."""
        raise self._has_no_value("backward")

    def gradient(self) -> Any:
        """Only in imperative mode."""
        raise self._has_no_value("gradient")

    def clear_gradient(self) -> None:
        """Only in imperative mode."""
        raise self._has_no_value("clear_gradient")

    def _has_no_value(self, method: str) -> AssertionError:
        return AssertionError(
            f"{method}() works only in imperative mode. {self.name!r} belongs to a static "
            "program: fetch it with Executor.run, or build it inside fluid.dygraph.guard()"
        )


class Parameter(Variable):
    """A persistable variable that optimizers train."""

    def __init__(
        self,
        block: "Block",
        shape: Sequence[int],
        dtype: Any,
        type: VarType = VarType.LOD_TENSOR,
        **kwargs: Any,
    ) -> None:
        if shape is None or dtype is None or not len(shape) or min(checked_shape(shape)) < 0:
            raise ValueError(
                f"the parameter {kwargs.get('name')!r} needs a dtype and a fully known shape, "
                f"not {shape}; only an input's batch size may be -1"
            )
        kwargs["persistable"] = True
        super().__init__(block, type, shape=shape, dtype=dtype, **kwargs)
        set_training_options(self, kwargs)

    trainable: bool
    optimize_attr: dict[str, Any]
    regularizer: Any
    do_model_average: bool | None
    is_distributed: bool
    _DETAILS = (*Variable._DETAILS, "trainable", "optimize_attr", "regularizer", "do_model_average")


def set_training_options(parameter: Any, options: dict[str, Any]) -> None:
    """Give a parameter of either mode what optimizers read from it."""
    parameter.trainable = options.get("trainable", True)
    parameter.optimize_attr = options.get("optimize_attr", {"learning_rate": 1.0})
    parameter.regularizer = options.get("regularizer")
    parameter.gradient_clip_attr = options.get("gradient_clip_attr")
    parameter.do_model_average = options.get("do_model_average")
    parameter.is_distributed = False
