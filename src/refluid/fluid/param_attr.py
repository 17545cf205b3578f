"""How a layer is to make one of its parameters."""

from typing import Any

from refluid.fluid.initializer import Initializer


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
