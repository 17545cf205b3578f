"""Running one program on several places, each with its share of a batch.

The places take turns, since the kernels already use every core. All but the first run a copy of
the program without the optimizer. The first runs last, and adds their gradients to its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refluid.autodiff.dataflow import outer_names, primal_name
from refluid.fluid.framework import Program
from refluid.fluid.framework.pruning import is_optimizing
from refluid.ir import EnforceNotMet, EOFException, OpDesc, ProgramDesc, Role, VarDesc, need
from refluid.ops import Context
from refluid.ops.gradients import add_gradients
from refluid.ops.readers import SOURCES, read
from refluid.runtime.feeding import feed_value, feed_values
from refluid.runtime.plan import plan_for
from refluid.values import Place, Scope, Tensor, TensorArray, dense, hold
from refluid.values.lod import concatenate_lods, select_items

Feed = dict[str, Tensor]
OTHERS = "@OTHER_PLACES"


def shares(program: Program, feed: Any, count: int) -> list[Feed]:
    """What each place is fed and what its loaders give it. A short batch leaves places out."""
    block = program.ir.blocks[0]
    if isinstance(feed, list | tuple):
        need(0 < len(feed) <= count, f"there are {len(feed)} feeds for {count} places")
        feeds = [_checked(each, block.vars) for each in feed]
    else:
        feeds = _split({} if feed is None else feed, block.vars, count)
    for op in block.ops:
        if op.type == "read":
            batches = _next_batches(read(op.attrs), len(feeds))
            feeds = [f | dict(zip(op.outputs["Out"], batch)) for f, batch in zip(feeds, batches)]
    return feeds


def _checked(feed: Any, declared: Mapping[str, VarDesc]) -> Feed:
    if not isinstance(feed, Mapping):
        raise TypeError(f"feed is a dict, or a list with a dict for each place, not {feed!r:.60}")
    return feed_values(feed, declared)


def _split(feed: Any, declared: Mapping[str, VarDesc], count: int) -> list[Feed]:
    """Consecutive sequences, or rows, in equal shares but for the last."""
    parts, everywhere = {}, {}
    # A declared shape is that of one place's share, so it is checked after the split.
    unchecked = {n: replace(declared[n], need_check_feed=False) for n in feed if n in declared}
    for name, tensor in _checked(feed, unchecked).items():
        var, pieces = declared.get(name), _pieces(tensor, count)
        for piece in pieces:
            feed_value(name, hold(piece), var)
        if var and var.persistable and len(pieces) == 1:
            everywhere[name] = pieces[0]
        else:
            parts[name] = pieces
    used = {name: len(pieces) for name, pieces in parts.items()}
    if len(set(used.values())) > 1:
        raise EnforceNotMet(
            f"the feeds are enough for different numbers of places: {used}; "
            "give them one batch size, or feed a list with a dict for each place"
        )
    places = range(max(used.values(), default=count))
    return [everywhere | {name: pieces[i] for name, pieces in parts.items()} for i in places]


def _pieces(tensor: Tensor, count: int) -> list[Tensor]:
    lod = tensor.spec.lod
    items = lod[0].count if lod else len(tensor.data)
    width = -(-items // count) or 1
    chosen = [np.arange(start, min(start + width, items)) for start in range(0, items or 1, width)]
    return [dense(tensor.data[rows], part) for rows, part in (select_items(lod, c) for c in chosen)]


def _next_batches(op: read, count: int) -> list[list[Tensor]]:
    batches: list[list[Tensor]] = []
    try:
        while len(batches) < count:
            batches.append(op.run())
    except EOFException:
        if not batches or getattr(SOURCES[op.source], "_drop_last", True):
            raise
    return batches


def merged(name: str, tensors: Sequence[Any]) -> Any:
    """What the places fetched under one name, end to end."""
    first = tensors[0]
    if first and isinstance(first.data, TensorArray):
        entries = zip(*(tensor.data.tolist() for tensor in tensors))
        return TensorArray(merged(name, entry) for entry in entries).tensor()
    if not first or not isinstance(first.data, np.ndarray):
        return first
    shapes = [list(tensor.spec.shape) for tensor in tensors]
    need(
        all(shape[1:] == shapes[0][1:] for shape in shapes),
        f"cannot join the places' values of {name!r}, {shapes}; pass return_merged=False",
    )
    lod = concatenate_lods(tensor.spec.lod for tensor in tensors)
    return dense(np.concatenate([tensor.data for tensor in tensors]), lod)


class Roles:
    """The program as the first place runs it, and as the others do."""

    def __init__(self, program: Program, loss_name: str | None, seed: float | None) -> None:
        """`seed` is the loss's gradient at each place, or None if that is fed."""
        self.first, self.others = program.clone().ir, program.clone().ir
        ops = [op for op in self.first.blocks[0].ops if op.type != "read"]
        losses = {n for op in ops if _role(op) == Role.Loss for n in op.output_names}
        if loss_name and any(map(is_optimizing, ops)):  # else its gradients are each place's own
            losses.add(loss_name)
        self.gradients: list[str] = []
        self.first.blocks[0].ops = self._adding_gradients(ops, losses, seed)
        self._leave_out_updates()

    def _adding_gradients(self, ops: list[OpDesc], losses: Any, seed: float | None) -> list[OpDesc]:
        """After each loss's backward pass, add the other places' gradients of the parameters."""
        block = self.first.blocks[0]
        stored = {name for name, var in block.vars.items() if var.persistable}
        edited: list[OpDesc] = []
        found: dict[str, None] | None = None  # within a backward pass, the gradients so far
        for op, following in zip(ops, [*ops[1:], OpDesc("")]):
            if _role(op) == Role.Backward | Role.Loss and primal_name(op.output_names[0]) in losses:
                found = found or {}
                if seed is None:
                    continue
                op.attrs |= {"value": seed, "str_value": ""}
            edited.append(op)
            if found is not None:
                found |= {n: None for n in op.output_names if primal_name(n) in stored}
                if not _role(following) & Role.Backward:
                    edited += [self._sum(name) for name in found if "@RENAME" not in name]
                    found = None
        return edited

    def _sum(self, gradient: str) -> OpDesc:
        self.gradients.append(gradient)
        declared = self.first.blocks[0].vars
        declared[gradient + OTHERS] = replace(declared[gradient], name=gradient + OTHERS)
        inputs = {"X": [gradient, gradient + OTHERS]}
        return OpDesc("sum", inputs, {"Out": [gradient]}, {"op_role": int(Role.Optimize)})

    def _leave_out_updates(self) -> None:
        """Find what the other places run, which variables they write, and which they cannot."""
        block, kept = self.others.blocks[0], []
        stored = {n for b in self.others.blocks for n, var in b.vars.items() if var.persistable}
        self.only_first: set[str] = set()
        self.private: set[str] = set()
        missing: set[str] = set()
        for op in self.first.blocks[0].ops:
            reads, writes = _names(self.first, op)
            if is_optimizing(op) or not missing.isdisjoint(reads):
                self.only_first.update(writes)
                missing.update(name for name in writes if name not in stored)
            else:
                kept.append(op)
                self.private.update(stored.intersection(writes))
        block.ops = kept


def _role(op: OpDesc) -> int:
    return op.attrs.get("op_role", 0)


def _names(program: ProgramDesc, op: OpDesc) -> tuple[list[str], list[str]]:
    return (op.input_names, op.output_names) if op.sub_block is None else outer_names(program, op)


class Replicas:
    """The places of one scope. They share it, but for what each changes as it runs forward.

    Those variables, such as batch norm's statistics, are copied for every place but the first,
    and copied again when anything else has written them.
    """

    def __init__(self, scope: Scope, place: Place) -> None:
        self.scope, self.place = scope, place
        self._children: list[Scope] = []
        self._versions: dict[str, Any] = {}

    def run(self, roles: Roles, feeds: list[Feed], fetches: tuple[str, ...]) -> list[list[Any]]:
        """For each fetch, its value at each place."""
        self._children += [self.scope.new_scope() for _ in feeds[1 + len(self._children) :]]
        self._copy(roles.private)
        own = tuple(name for name in fetches if name not in roles.only_first)
        results: list[Feed] = []
        totals: Feed = {}
        for feed, scope in zip(feeds[1:], self._children):
            values = self._run(roles.others, feed, (*own, *roles.gradients), scope)
            results.append(dict(zip(own, values)))
            for name, value in zip(roles.gradients, values[len(own) :]):
                earlier = [totals[name + OTHERS]] if name + OTHERS in totals else []
                totals[name + OTHERS] = add_gradients([*earlier, value])
        for name in roles.gradients if not totals else ():
            totals[name + OTHERS] = dense(np.empty(0, np.float32))  # which `sum` passes over
        first = self._run(roles.first, feeds[0] | totals, fetches, self.scope)
        self._versions |= {name: self._version(name) for name in roles.private - roles.only_first}
        return [[x, *(r.get(name, x) for r in results)] for name, x in zip(fetches, first)]

    def _run(self, program: ProgramDesc, feed: Feed, fetches: tuple[str, ...], scope: Scope) -> Any:
        plan = plan_for(program, tuple(feed), fetches, self.place)
        return plan.run(feed, Context(scope, self.place))

    def _stored(self, name: str) -> Tensor | None:
        variable = self.scope.find_var(name)
        return variable.read() if variable else None

    def _version(self, name: str) -> Any:
        """An object that every write to the variable replaces."""
        tensor = self._stored(name)
        return tensor and tensor.cache

    def _copy(self, names: set[str]) -> None:
        for child in self._children:
            held = child.local_var_names()
            child.erase(n for n in held if self._versions.get(n) is not self._version(n))
            for name in names.difference(child.local_var_names()):
                variable, tensor = child.var(name), self._stored(name)
                if tensor and isinstance(tensor.data, np.ndarray):
                    variable.write(dense(tensor.data.copy(), tensor.spec.lod))
