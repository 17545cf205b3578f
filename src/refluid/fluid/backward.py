"""Adding gradients to a static program."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from refluid.autodiff.program import append_gradients
from refluid.fluid.framework import Block, Variable, as_list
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

    Each callback is called as `callback(block=, context=)` after each new operator. With
    `checkpoints`, the values between them are computed again in the backward pass, not kept.
    """
    _check_variables("loss", [loss])
    block = loss.block
    _bring_model_into(block)
    if parameter_list is None:
        names = [
            parameter.name for parameter in block.program.all_parameters() if parameter.trainable
        ]
    else:
        names = _names("parameter_list", parameter_list)
    if loss.op is not None:
        loss.op._set_attr("op_role", int(Role.Forward | Role.Loss))
    start = len(block.ops)
    found = _differentiate(block, [(loss.name, None)], None, no_grad_set)
    if checkpoints:
        block.ops[start]._set_attr("checkpoints", _names("checkpoints", checkpoints))
    if callbacks:
        _call_back(block, start, callbacks)
    return [(block._var_recursive(name), block.var(found[name])) for name in names if name in found]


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
    if len(weights) != len(targets):
        raise ValueError(f"there are {len(targets)} targets but {len(weights)} target_gradients")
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


calc_gradient = gradients


def _differentiate(
    block: Block,
    seeds: list[tuple[str, str | None]],
    wanted: set[str] | None,
    no_grad_set: Iterable[Variable | str] | None,
) -> dict[str, str]:
    variables = list(block.program.list_vars())
    stopped = {variable.name for variable in variables if variable.stop_gradient}
    stopped.update(_names("no_grad_set", no_grad_set or ()))
    clips = {v.name: (v.error_clip.min, v.error_clip.max) for v in variables if v.error_clip}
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
    for desc in added:
        block.ir.ops.append(desc)
        context = {name: name.rpartition("@GRAD")[0] for name in desc.output_names}
        for callback in callbacks:
            with block.program._backward_role_guard():
                callback(block=block, context=context)
    block._sync_with_cpp()


def _names(argument: str, given: Iterable[Any]) -> list[str]:
    if not isinstance(given, list | tuple | set):
        raise TypeError(f"{argument} must be a list, tuple or set, not a {type(given).__name__}")
    _check_variables(argument, [each for each in given if not isinstance(each, str)])
    return [each if isinstance(each, str) else each.name for each in given]


def _check_variables(argument: str, given: Iterable[Any]) -> None:
    for each in given:
        if not isinstance(each, Variable):
            raise TypeError(f"{argument} takes Variables, not a {type(each).__name__}")
