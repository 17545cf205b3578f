"""How a layer is to make one of its parameters."""

from collections.abc import Sequence
from typing import Any, ClassVar

from refluid.fluid.framework import in_dygraph_mode, program_guard
from refluid.fluid.initializer import Initializer
from refluid.ops import apply


class ParamAttr:
    """A parameter's name, initializer and training options. Layers that give one name share it."""

    def __init__(
        self,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = True,
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"a parameter's name is a string, not a {type(name).__name__}")
        if name == "":
            raise ValueError("a parameter's name cannot be empty; pass None to have one made up")
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable = regularizer, trainable
        self.do_model_average = do_model_average

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """A ParamAttr from a name, an initializer, a regularizer or None. False stays False."""
        if isinstance(arg, list | tuple):
            return [ParamAttr._to_attr(each) for each in arg]
        if isinstance(arg, ParamAttr) or arg is False:
            return arg
        if arg is None or arg is True:
            return ParamAttr()
        if isinstance(arg, str):
            return ParamAttr(name=arg)
        if isinstance(arg, Initializer):
            return ParamAttr(initializer=arg)
        if any(base.__name__ == "WeightDecayRegularizer" for base in type(arg).__mro__):
            return ParamAttr(regularizer=arg)
        raise TypeError(f"a {type(arg).__name__} does not describe a parameter; pass a ParamAttr")

    def _to_kwargs(self, with_initializer: bool = False) -> dict[str, Any]:
        options = {
            "name": self.name,
            "optimize_attr": {"learning_rate": self.learning_rate},
            "regularizer": self.regularizer,
            "trainable": self.trainable,
            "do_model_average": self.do_model_average,
        }
        return options | ({"initializer": self.initializer} if with_initializer else {})


class WeightNormParamAttr(ParamAttr):
    """Trains a weight as a length `<name>_g` and a direction `<name>_v`.

    There is one length for each index of the axis `dim`, or with None one for the whole weight.
    """

    params_with_weight_norm: ClassVar[list[Any]] = []

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = False,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average)
        self.dim = dim

    def _reparameterize(self, helper: Any, shape: Sequence[int], dtype: Any) -> Any:
        if in_dygraph_mode():
            raise NotImplementedError("WeightNormParamAttr works only in static programs")
        kept = None if self.dim is None else range(len(shape))[self.dim]
        summed = [axis for axis in range(len(shape)) if axis != kept]
        lengths = [size if axis == kept else 1 for axis, size in enumerate(shape)]

        def declare(program: Any, initializer: Initializer | None) -> tuple[Any, Any]:
            create, options = program.global_block().create_parameter, self._to_kwargs()
            g = create(lengths, dtype, **options | {"name": f"{self.name}_g"})
            options |= {"name": f"{self.name}_v", "initializer": initializer}
            return g, create(shape, dtype, **options)

        def norm(v: Any, out: Any = None) -> Any:
            squares = apply("square", stem, X=v)
            if summed:
                squares = apply("reduce_sum", stem, X=squares, dim=summed, keep_dim=True)
            return apply("sqrt", stem, out, X=squares)

        stem = f"{helper.name}.weight_norm"
        with program_guard(helper.startup_program):
            g, v = declare(helper.startup_program, self.initializer)
            norm(v, out=g)  # so that the weight starts out as the initializer made it
        g, v = declare(helper.main_program, None)
        gain = apply("elementwise_div", X=g, Y=norm(v))
        self.params_with_weight_norm.append(apply("elementwise_mul", X=v, Y=gain))
        return self.params_with_weight_norm[-1]
