"""Calling an operator's gradient rule, under whichever tracer is current."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from refluid.ir import EnforceNotMet
from refluid.ops import GRAD, Op, Value, add_values, apply
from refluid.ops.backward import backward_of
from refluid.ops.complex_step import Analytic, complex_step_backward
from refluid.ops.composite import Composite
from refluid.ops.definition import Argument, argument_name, arguments, per_operator
from refluid.ops.tracing import Slots, current_tracer


class NoDerivative(EnforceNotMet, NotImplementedError):
    """A gradient was asked for that refluid cannot compute."""


def apply_vjp(
    op: Op, values: Slots, gradients: Slots, wanted: Collection[str], final: bool
) -> Iterator[tuple[str, list[Value | None]]]:
    """The gradients of the wanted inputs, by slot, from those of the outputs.

    `values` has the inputs and outputs by slot. `final` promises that the result will not be
    differentiated, so that a `backward` kernel may stand in for the rule.
    """
    need_derivative(type(op))
    operands = values | {slot + GRAD: given for slot, given in gradients.items()}
    rules = _rules(type(op))
    if op.backward_for and isinstance(op, Analytic):
        found = _through_analytic_backward(op, operands)
    elif op.backward_for:
        found = _through_linear_backward(op, operands, wanted)
    elif hasattr(op, "backward") and (final or not rules):
        found = _by_backward_kernel(op, operands)
    else:
        found = _by_rules(op, rules, operands, wanted)
    return ((slot, found[slot]) for slot in wanted if found.get(slot))


def need_derivative(op: type[Op], order: int = 1) -> None:
    """Refuse an operator that cannot be differentiated this often."""
    if op.backward_for:
        op, order = op.backward_for, 2
    elif _rules(op) or issubclass(op, Composite):  # its parts answer for themselves
        return
    orders = hasattr(op, "backward") + issubclass(op, Analytic)
    if order > orders and not (orders and op.linear):
        raise NoDerivative(
            f"{op.type} has no {('', 'second ', 'third ')[orders]}derivative in refluid; "
            "set stop_gradient on its output, or build it from other operators"
        )


@per_operator
def slots_kept(op: type[Op]) -> frozenset[str]:
    """The inputs and outputs whose data the gradient may read."""
    if op.backward_for:
        return frozenset(op.inputs)
    methods = [*_rules(op).values(), *filter(None, [getattr(op, "backward", None)])]
    named = {a.slot for method in methods for a in arguments(op, method) if a.part != "spec"}
    if issubclass(op, Analytic):  # a second derivative runs it again
        named.update(op.inputs)
    products = op.linear == "separately"
    return frozenset(named).union(
        name
        for name, slot in op.inputs.items()
        if slot.attribute or (op.linear and (products or not slot.differentiable))
    )


@per_operator
def _rules(op: type[Op]) -> dict[str, Callable[..., Any]]:
    """`grad_x` under "X", or `grad` under ""."""
    names = {"": "grad"} | {slot: f"grad_{argument_name(slot)}" for slot in op.inputs}
    return {slot: rule for slot, name in names.items() if (rule := getattr(op, name, None))}


def _by_rules(
    op: Op, rules: Mapping[str, Callable[..., Any]], operands: Slots, wanted: Collection[str]
) -> Slots:
    # To a rule, an attribute that a tensor stands for is that tensor, ready to be passed on.
    for name, slot in reversed(op.inputs.items()):
        if slot.attribute and operands.get(name):
            op = Op.replace(
                op, **{slot.attribute: operands[name] if slot.many else operands[name][0]}
            )

    def call(rule: Callable[..., Any]) -> Any:
        given = []
        for argument in arguments(type(op), rule):
            values = _operand(operands, argument)
            slot = (op.outputs | op.inputs).get(argument.slot) or op.outputs[argument.slot[:-5]]
            given.append(values if slot.many else next(iter(values), None))
        return rule(op, *given)

    if "" in rules:
        returned = call(rules[""])
        found = dict(zip(op.sources, returned if type(returned) is tuple else [returned]))
    else:
        found = {slot: call(rules[slot]) for slot in wanted}
    return {slot: value if isinstance(value, list) else [value] for slot, value in found.items()}


def _operand(operands: Slots, argument: Argument) -> list[Any]:
    """A gradient that did not arrive is zeros, unless the parameter has a default."""
    values = operands.get(argument.slot, [])
    outputs = operands.get(argument.slot.removesuffix(GRAD), [])
    if not argument.slot.endswith(GRAD) or argument.has_default:
        return values
    return [
        apply("or_zeros", Like=output) if value is None else value
        for value, output in zip(values or [None] * len(outputs), outputs)
    ] or values


def _by_backward_kernel(op: Op, operands: Slots) -> Slots:
    derived = backward_of(type(op))
    inputs = {slot: operands.get(slot, []) for slot in derived.inputs}
    for argument in arguments(type(op), derived.run):
        if argument.slot.endswith(GRAD):
            inputs[argument.slot] = [v for v in _operand(operands, argument) if v is not None]
    outputs = _trace(derived, op, inputs)
    return {slot.removesuffix(GRAD): values for slot, values in outputs.items()}


def _through_linear_backward(op: Op, operands: Slots, wanted: Collection[str]) -> Slots:
    """The adjoint of a linear map's adjoint is the map itself."""
    forward = op.backward_for
    assert forward is not None
    inputs = {slot: operands.get(slot, []) for slot in forward.inputs}
    sources = [s for s, slot in forward.inputs.items() if slot.differentiable and inputs[s]]
    (result,) = (slot for slot in forward.outputs if slot + GRAD in op.inputs)
    grad_outputs = {
        slot: [apply("or_zeros", X=each, Like=like) for each, like in zip(given, inputs[slot])]
        for slot in sources
        for given in [operands[slot + GRAD + GRAD]]
        if forward.linear == "jointly" or any(each is not None for each in given)
    }
    if forward.linear == "jointly":
        return {result + GRAD: _trace(forward, op, inputs | grad_outputs)[result]}

    terms: Slots = {}
    everything = {slot: operands.get(slot, []) for slot in op.inputs}
    for slot, values in grad_outputs.items():
        if result + GRAD in wanted:
            terms.setdefault(result + GRAD, []).extend(
                _trace(forward, op, inputs | {slot: values})[result]
            )
        if others := [other for other in sources if other != slot and other in wanted]:
            outputs = _trace(type(op), op, everything | {slot: values})
            for other in others:
                terms.setdefault(other, []).extend(outputs[other + GRAD])
    return {slot: [add_values(parts)] for slot, parts in terms.items()}


def _through_analytic_backward(op: Op, operands: Slots) -> Slots:
    assert op.backward_for is not None
    given = [slot for slot in op.backward_for.inputs if operands.get(slot)]
    seeded = [slot for slot in op.backward_for.outputs if operands.get(slot + GRAD)]
    inputs = {
        "X": [operands[slot][0] for slot in given],
        "Seeds": [operands[slot + GRAD][0] for slot in seeded],
        "Directions": [
            apply("or_zeros", X=operands[slot + GRAD + GRAD][0], Like=operands[slot][0])
            for slot in given
        ],
    }
    step = complex_step_backward().replace(
        forward=op.backward_for,
        forward_attrs=tuple(op.attrs.items()),
        given=tuple(given),
        seeded=tuple(seeded),
    )
    made = current_tracer().trace(step, inputs, {}, None)
    slots = given + [slot + GRAD for slot in seeded]
    return {slot: [value] for slot, value in zip(slots, made["X" + GRAD] + made["Seeds" + GRAD])}


def _trace(kind: type[Op], like: Op, inputs: Slots) -> Slots:
    """Apply one operator with the attributes of another."""
    op = object.__new__(kind)
    vars(op).update(vars(like))
    return current_tracer().trace(op, {s: v for s, v in inputs.items() if v}, {}, None)
