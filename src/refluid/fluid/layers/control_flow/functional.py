"""Control flow whose bodies are Python functions. In imperative mode they are simply called."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from refluid.fluid.data_feeder import check_type, check_variable_and_dtype
from refluid.fluid.framework import Block, Variable, in_dygraph_mode
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.control_flow.blocks import ConditionalBlock, While, check_condition
from refluid.fluid.layers.creation import assign
from refluid.fluid.layers.utils import assert_same_structure, flatten, map_structure
from refluid.ir import VarType
from refluid.ops import apply

Branch = Callable[[], Any]


def while_loop(
    cond: Callable[..., Variable],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`. Static variables change in place."""
    _check_callable("while_loop", cond, body)
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"loop_vars must be a list or tuple, not {type(loop_vars).__name__}")
    if not loop_vars:
        raise ValueError("while_loop needs at least one loop variable")

    def step(state: Sequence[Any]) -> Sequence[Any]:
        returned = body(*map_structure(lambda same: same, state))  # the body may edit containers
        returned = returned if isinstance(returned, list | tuple) else [returned]
        if not in_dygraph_mode():  # where an array is a list, which may grow
            _check_structures(returned, state, "the body's results and loop_vars")
        elif len(returned) != len(state):
            raise ValueError(f"the body gives {len(returned)} results for {len(state)} loop_vars")
        return returned

    going = cond(*loop_vars)
    check_condition(going, "while_loop")
    if in_dygraph_mode():
        while going.numpy().item():
            loop_vars = step(loop_vars)
            going = cond(*loop_vars)
        return loop_vars

    with While(going, is_test, name).block():
        results, state = step(loop_vars), flatten(loop_vars)
        again = cond(*results)
        # A result that is another loop variable is set aside before that one is overwritten.
        staged = [
            apply("assign", X=new) if new is not old and any(new is x for x in state) else new
            for new, old in zip(flatten(results), state)
        ]
        for new, old in zip(staged, state):
            assign(new, old)
        apply("assign", X=again, out=going)
    return loop_vars


def cond(
    pred: Variable,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
) -> Any:
    """`true_fn() if pred else false_fn()`. Both must return the same structure of variables."""
    _check_callable("cond", *(fn for fn in (true_fn, false_fn) if fn is not None))
    if in_dygraph_mode():
        check_condition(pred.astype("bool") if isinstance(pred, Variable) else pred, "cond")
        chosen = true_fn if pred.numpy().item() else false_fn
        return chosen() if chosen else None
    check_condition(pred, "cond")

    LayerHelper("cond", name=name)
    true = _branch(pred, true_fn) if true_fn else None
    false = _branch(apply("logical_not", X=pred), false_fn) if false_fn else None
    if true is None and false is None:
        return None
    if true is None or false is None:
        raise ValueError("Incompatible return values of true_fn and false_fn: only one is None")
    _check_structures(true, false, "Incompatible return values of true_fn and false_fn")
    mask = apply("cast", X=pred, in_dtype=pred.dtype, out_dtype="int32")

    def select(*pair: Any) -> Any:
        return pair[0] and select_input(pair, mask)

    return map_structure(select, false, true)


def select_input(inputs: Sequence[Variable], mask: Variable) -> Variable:
    """The input whose index `mask` holds. The others need no value."""
    check_variable_and_dtype(mask, "mask", ["int32", "int64"], "select_input")
    return apply(
        "select_input", X=inputs, Mask=mask, out=mask.block.program.current_block().create_var()
    )


def select_output(input: Variable, outputs: Sequence[Variable], mask: Variable) -> Any:
    """Write `input` to the output whose index `mask` holds."""
    check_type(outputs, "outputs", (list, tuple), "select_output")
    check_variable_and_dtype(mask, "mask", ["int32", "int64"], "select_output")
    return apply("select_output", out=outputs, X=input, Mask=mask, count=len(outputs))


def _branch(pred: Variable, function: Branch) -> Any:
    with ConditionalBlock([pred], is_scalar_condition=True).block() as body:
        returned = function()
        return None if returned is None else map_structure(partial(carried_out, body), returned)


def carried_out(body: Block, variable: Variable | None) -> Variable | None:
    """A copy of a body's variable in the block around it."""
    if variable is None:
        return None
    return apply("assign", X=variable, out=body.program.block(body.parent_idx).create_var())


def case(
    pred_fn_pairs: Sequence[tuple[Variable, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The result of the first function whose condition holds; else of `default`, or the last."""
    _check_pairs("pred_fn_pairs", pred_fn_pairs, Variable)
    pairs = list(pred_fn_pairs)
    otherwise = pairs.pop()[1] if default is None else default
    _check_callable("case", otherwise)
    for pred, function in reversed(pairs):
        otherwise = partial(cond, pred, function, otherwise)
    return otherwise()


def switch_case(
    branch_index: Variable,
    branch_fns: Any,
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The result of the function under an index; else of `default`, or of the highest index.

    `branch_fns` is a dict, a list of (index, function), or a list of functions.
    """
    if not isinstance(branch_index, Variable) or "INT" not in branch_index.dtype.name:
        raise TypeError("branch_index must be a Variable that holds an integer")
    pairs = list(branch_fns.items()) if isinstance(branch_fns, Mapping) else branch_fns
    if isinstance(pairs, list | tuple) and all(map(callable, pairs)):
        pairs = list(enumerate(pairs))
    _check_pairs("branch_fns", pairs, int)
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"the indices in branch_fns must differ, but are {[i for i, _ in pairs]}")
    if default is None:
        *pairs, (_, default) = sorted(pairs)
    if (dtype := branch_index.dtype) != VarType.INT64:
        branch_index = apply("cast", X=branch_index, in_dtype=dtype, out_dtype="int64")

    def is_chosen(index: int) -> Variable:
        number = apply("fill_constant", shape=[1], dtype="int64", value=index)
        return apply("equal", X=branch_index, Y=number)

    return case([(is_chosen(index), function) for index, function in pairs][::-1], default)


def _check_pairs(argument: str, pairs: Any, key_type: type) -> None:
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], key_type)
        for pair in pairs
    ):
        raise TypeError(f"{argument} must be a list of ({key_type.__name__}, function) tuples")
    _check_callable(argument, *(function for _, function in pairs))


def _check_callable(owner: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise TypeError(f"{owner} takes functions, not a {type(function).__name__}")


def _check_structures(first: Any, second: Any, what: str) -> None:
    try:
        assert_same_structure(first, second, check_types=False)
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None
