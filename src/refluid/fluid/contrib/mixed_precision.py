"""Fluid's mixed-precision training, of which refluid keeps the loss scaling.

Every operator computes in the dtype that the program declares. None is moved to float16.
"""

from collections.abc import Iterable
from typing import Any

from refluid.fluid import layers, unique_name
from refluid.fluid.framework import Program, Variable, program_guard
from refluid.fluid.updating import Pairs, state_variable, updating
from refluid.ops import apply, apply_all

__all__ = ["AutoMixedPrecisionLists", "decorate"]
__path__: list[str] = []  # a package in Fluid

_FLOAT16 = "conv2d matmul mul"
_FLOAT32 = """cos_sim cross_entropy cross_entropy2 exp log mean sigmoid_cross_entropy_with_logits
    softmax softmax_with_cross_entropy square sum"""
_EITHER = """batch_norm cast dropout elementwise_add elementwise_div elementwise_floordiv
    elementwise_max elementwise_min elementwise_mod elementwise_mul elementwise_pow elementwise_sub
    fill_constant flatten2 gather gaussian_random gaussian_random_batch_size_like
    get_tensor_from_selected_rows leaky_relu lookup_table pool2d pool3d rank relu relu6 reshape2
    scale sigmoid sign slice soft_relu stack tanh top_k transpose2 uniform_random_batch_size_like
    unstack"""


class AutoMixedPrecisionLists:
    """The operators that Fluid ran in float16 (white), in float32 (black) or in either (gray).

    They have no effect.
    """

    def __init__(
        self,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        custom_black_varnames: Iterable[str] | None = None,
    ) -> None:
        white, black = set(custom_white_list or ()), set(custom_black_list or ())
        if white & black:
            raise ValueError(f"{sorted(white & black)} cannot be in both the white and black list")
        self.white_list = set(_FLOAT16.split()) - black | white
        self.black_list = set(_FLOAT32.split()) - white | black
        self.gray_list = set(_EITHER.split()) - white - black
        self.black_varnames = None if custom_black_varnames is None else {*custom_black_varnames}


def rewrite_program(main_prog: Program, amp_lists: AutoMixedPrecisionLists) -> None:
    """Has no effect. It cast operators' inputs to float16."""


def update_loss_scaling(
    is_overall_finite: Variable,
    prev_loss_scaling: Variable,
    num_good_steps: Variable,
    num_bad_steps: Variable,
    incr_every_n_steps: Variable,
    decr_every_n_nan_or_inf: Variable,
    incr_ratio: float,
    decr_ratio: float,
) -> None:
    """Count a step as good or bad, and change the scale in place when a count passes its limit."""
    state = {"Scale": prev_loss_scaling, "Good": num_good_steps, "Bad": num_bad_steps}
    apply_all(
        "next_loss_scale",
        out={f"{slot}Out": variable for slot, variable in state.items()},
        Finite=is_overall_finite,
        GoodLimit=incr_every_n_steps,
        BadLimit=decr_every_n_nan_or_inf,
        incr_ratio=incr_ratio,
        decr_ratio=decr_ratio,
        **state,
    )


class OptimizerWithMixedPrecision:
    """What `decorate` returns."""

    def __init__(
        self,
        optimizer: Any,
        amp_lists: AutoMixedPrecisionLists | None,
        init_loss_scaling: float,
        use_dynamic_loss_scaling: bool,
        incr_every_n_steps: int,
        decr_every_n_nan_or_inf: int,
        incr_ratio: float,
        decr_ratio: float,
    ) -> None:
        self._optimizer, self._is_dynamic = optimizer, use_dynamic_loss_scaling
        self._limits = incr_every_n_steps, decr_every_n_nan_or_inf
        self._ratios = incr_ratio, decr_ratio
        self._scaled_loss: Any = None
        self._loss_scaling = state_variable(unique_name.generate("loss_scaling"), init_loss_scaling)
        self._counts = [
            state_variable(unique_name.generate(name), 0, "int32")
            for name in ("num_good_steps", "num_bad_steps")
            if use_dynamic_loss_scaling
        ]
        if isinstance(optimizer._learning_rate, float):  # scripts fetch it before `minimize`
            optimizer._create_global_learning_rate()

    def get_loss_scaling(self) -> Variable:
        """The variable that the loss is multiplied by."""
        return self._loss_scaling

    def get_scaled_loss(self) -> Variable | None:
        """The product, once `backward` or `minimize` has made it."""
        return self._scaled_loss

    def backward(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """Each parameter with its gradient: that of the scaled loss, divided by the scale."""
        with program_guard(loss.block.program, startup_program):
            self._scaled_loss = loss * self._loss_scaling
            chosen = startup_program, parameter_list, no_grad_set, callbacks
            pairs = []
            for param, grad in self._optimizer.backward(self._scaled_loss, *chosen):
                with updating("loss scaling", [param, grad]):
                    pairs.append(
                        (param, apply("unscale_gradient", X=grad, Scale=self._loss_scaling))
                    )
        return pairs

    def apply_gradients(self, scaled_params_grads: Pairs) -> list[Any]:
        """Update the parameters. A dynamic scale first zeroes all gradients if any overflowed."""
        self._check_overflow(scaled_params_grads)
        return self._optimizer.apply_gradients(scaled_params_grads)

    def minimize(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Iterable[Any] | None = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Any], Pairs]:
        """`backward`, then the update. Returns what each of them gave."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        with program_guard(loss.block.program, startup_program):
            self._check_overflow(pairs)
            return self._optimizer.apply_optimize(loss, startup_program, pairs), pairs

    def _check_overflow(self, pairs: Pairs) -> None:
        grads = [grad for _, grad in pairs if grad is not None]
        if self._is_dynamic and grads:
            with updating("loss scaling"):
                finite = apply_all("zero_on_overflow", out={"Out": grads}, X=grads)["Finite"]
                limits = [layers.fill_constant([1], "int32", limit) for limit in self._limits]
                arguments: list[Any] = [self._loss_scaling, *self._counts, *limits, *self._ratios]
                update_loss_scaling(finite, *arguments)


def decorate(
    optimizer: Any,
    amp_lists: AutoMixedPrecisionLists | None = None,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool = True,
) -> OptimizerWithMixedPrecision:
    """An optimizer that trains on a multiple of the loss, and divides the gradients again.

    A dynamic scale is multiplied by `incr_ratio` after more than `incr_every_n_steps` finite steps
    in a row, and by `decr_ratio` after more than `decr_every_n_nan_or_inf` that overflowed.
    """
    rule = incr_every_n_steps, decr_every_n_nan_or_inf, incr_ratio, decr_ratio
    return OptimizerWithMixedPrecision(
        optimizer, amp_lists, init_loss_scaling, use_dynamic_loss_scaling, *rule
    )
