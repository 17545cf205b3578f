"""Adding gradients to a static program."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from refluid.autodiff.dataflow import primal_name
from refluid.autodiff.program import append_gradients
from refluid.fluid.clip import error_clip_callback
from refluid.fluid.framework import (
    Block,
    Operator,
    Variable,
    as_list,
    grad_var_name,
    in_dygraph_mode,
)
from refluid.ir import Role
from refluid.ops import shapes_fit


def append_backward(
    loss: Variable,
    parameter_list: Iterable[Variable | str] | None = None,
    no_grad_set: Iterable[Variable | str] | None = None,
    callbacks: Sequence[Callable[..., None]] | None = None,
    checkpoints: Sequence[Variable] | None = None,
) -> list[tuple[Variable, Variable]]:
    """Append the backward pass of a loss, and return each trained parameter with its gradient.

    Each callback is called as `callback(block=, context=)` after each new operator. A variable's
    `error_clip` applies only if `clip.error_clip_callback` is among them. With
    `checkpoints`, the values between them are computed again in the backward pass, not kept.
    """
    _check_variables("loss", [loss])
    assert not in_dygraph_mode(), "append_backward needs a static program; call loss.backward()"
    block = loss.block
    _bring_model_into(block)
    if parameter_list is None:
        names = [
            parameter.name for parameter in block.program.all_parameters() if parameter.trainable
        ]
    else:
        names = variable_names("parameter_list", parameter_list)
    if writers := [op for op in block.ops if loss.name in op.ir.output_names]:
        writers[-1]._set_attr("op_role", int(Role.Forward | Role.Loss))
    start = len(block.ops)
    clips_errors = error_clip_callback in (callbacks or ())
    callbacks = [callback for callback in callbacks or () if callback is not error_clip_callback]
    found = _differentiate(block, [(loss.name, None)], None, no_grad_set, clips_errors)
    if checkpoints:
        block.ops[start]._set_attr("checkpoints", variable_names("checkpoints", checkpoints))
    if callbacks:
        _call_back(block, start, callbacks)
    pairs = [
        (block._var_recursive(name), block.var(found[name])) for name in names if name in found
    ]
    _label_writers(block.ops[start:], pairs)
    return pairs


def _label_writers(ops: Sequence[Operator], pairs: list[tuple[Variable, Variable]]) -> None:
    """Tell each gradient its operator, and that its parameters. Program rewriters look there."""
    writers = {name: op for op in ops for name in op.ir.output_names}
    for param, grad in pairs:
        op = grad.op = writers[grad.name]
        op._set_attr("op_role_var", [param.name, grad.name, *op.ir.attrs.get("op_role_var", ())])


def gradients(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Iterable[Variable | str] | None = None,
) -> list[Variable | None]:
    """The gradient of the targets' sum by each input, or None where there is none.

    `target_gradients` weight the targets. The results can be differentiated again.
    """
    targets, inputs = as_list(targets), as_list(inputs)
    weights = as_list(target_gradients) or [None] * len(targets)
    _check_variables("targets", targets)
    _check_variables("inputs", inputs)
    _check_variables("target_gradients", [weight for weight in weights if weight is not None])
    if len(weights) != len(targets):
        raise ValueError(f"there are {len(targets)} targets but {len(weights)} target_gradients")
    if in_dygraph_mode():
        return _tape_gradients(targets, inputs, weights, no_grad_set)
    block = targets[0].block
    if any(variable.block.program is not block.program for variable in [*targets, *inputs]):
        raise ValueError("the targets and the inputs must all belong to one program")
    for target, weight in zip(targets, weights):
        if weight is not None and not shapes_fit(target.shape, weight.shape):
            raise ValueError(
                f"the target {target.name!r} has the shape {list(target.shape)}, "
                f"but its gradient {weight.name!r} has {list(weight.shape)}"
            )
    seeds = [(target.name, weight and weight.name) for target, weight in zip(targets, weights)]
    found = _differentiate(block, seeds, {variable.name for variable in inputs}, no_grad_set)
    return [block.var(found[x.name]) if x.name in found else None for x in inputs]


def calc_gradient(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Iterable[Variable | str] | None = None,
) -> Any:
    """As `gradients`, but a single gradient comes without a list."""
    found = gradients(targets, inputs, target_gradients, no_grad_set)
    return found[0] if len(found) == 1 else found


_append_grad_suffix_, _as_list = grad_var_name, as_list  # gradient checkers import these


def _tape_gradients(
    targets: list[Any], inputs: list[Any], weights: list[Any], no_grad_set: Iterable[Any] | None
) -> list[Any]:
    from refluid.fluid.dygraph import grad

    wanted = [x for x in inputs if not x.stop_gradient]
    options: dict[str, Any] = {
        "create_graph": True,
        "allow_unused": True,
        "no_grad_vars": no_grad_set,
    }
    found = iter(grad(targets, wanted, weights, **options) if wanted else ())
    return [None if x.stop_gradient else next(found) for x in inputs]


def _differentiate(
    block: Block,
    seeds: list[tuple[str, str | None]],
    wanted: set[str] | None,
    no_grad_set: Iterable[Variable | str] | None,
    clips_errors: bool = False,
) -> dict[str, str]:
    variables = list(block.program.list_vars())
    stopped = {variable.name for variable in variables if variable.stop_gradient}
    stopped.update(variable_names("no_grad_set", no_grad_set or ()))
    clipped = [variable for variable in variables if variable.error_clip and clips_errors]
    clips = {v.name: (v.error_clip.min, v.error_clip.max) for v in clipped}
    return append_gradients(block.program.ir, block.ir, seeds, wanted, stopped, clips)


def _bring_model_into(branch: Block) -> None:
    """For a loss inside a branch, repeat there the outer operators that lead to it."""
    needed = {name for op in branch.ir.ops for name in op.input_names if not branch.has_var(name)}
    outer_blocks = [*branch.program.ir.enclosing(branch.ir)][1:]
    repeated, changed = [], set[str]()
    for op in (op for block in outer_blocks for op in reversed(block.ops)):
        outputs = [*filter(None, map(branch._find_var_recursive, op.output_names))]
        for variable in outputs:
            constant = variable.persistable or variable.stop_gradient
            if variable.name not in needed or constant or variable.ir.dtype.kind != "f":
                continue
            stateful = "seed" in op.attrs or any(each.persistable for each in outputs)
            overwritten = changed.union(op.output_names).intersection(op.input_names)
            if op.sub_block is not None or stateful or overwritten:
                raise NotImplementedError(
                    f"this loss is computed in a branch, from {variable.name!r}, which {op.type} "
                    "computes outside it; compute the loss outside too, and only call minimize "
                    "in the branch"
                )
            needed = needed.difference(op.output_names).union(op.input_names)
            repeated.append((op, outputs))
            break
        if op.sub_block is None:
            changed.update(op.output_names)
    for op, outputs in repeated:
        branch.ir.ops.insert(0, copy.deepcopy(op))
        branch.ir.vars.update({each.name: copy.copy(each.ir) for each in outputs})
    if repeated:
        branch._sync_with_cpp()


def _call_back(block: Block, start: int, callbacks: Sequence[Callable[..., None]]) -> None:
    """Append the new operators again one by one, so that a callback can add its own after each."""
    added = block.ir.ops[start:]
    del block.ir.ops[start:]
    context = {name: primal_name(name) for desc in added for name in desc.output_names}
    for desc in added:
        block.ir.ops.append(desc)
        for callback in callbacks:
            with block.program._backward_role_guard():
                callback(block=block, context=context)
    block._sync_with_cpp()


def variable_names(argument: str, given: Iterable[Any]) -> list[str]:
    """The names that an argument gives, as Variables or strings."""
    if not isinstance(given, list | tuple | set):
        raise TypeError(f"{argument} must be a list, tuple or set, not a {type(given).__name__}")
    _check_variables(argument, [each for each in given if not isinstance(each, str)])
    return [each if isinstance(each, str) else each.name for each in given]


def _check_variables(argument: str, given: Iterable[Any]) -> None:
    for each in given:
        if not isinstance(each, Variable):
            raise TypeError(f"{argument} takes Variables, not a {type(each).__name__}")
