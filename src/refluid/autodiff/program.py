"""Appending a block's backward pass: one `<type>_grad` operator for each operator on the way.

Those operators only say what is to be differentiated. The planner expands each by its rule.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from refluid.autodiff.dataflow import Dataflow, Symbol, Use, flatten, gradient_type
from refluid.autodiff.rules import need_derivative
from refluid.autodiff.walk import walk_backward
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, Role, Strings, VarDesc, VarType, dtype_code
from refluid.ops import GRAD


@dataclass(eq=False)
class _Gradient:
    """A variable to be. Only at the end is it known which one gets the plain `@GRAD` name."""

    of: Symbol
    sparse: bool = False
    name: str = ""


@dataclass
class _Pending:
    desc: OpDesc
    inputs: dict[str, list[_Gradient]] = field(default_factory=dict)
    outputs: dict[str, list[_Gradient]] = field(default_factory=dict)


def append_gradients(
    program: ProgramDesc,
    block: BlockDesc,
    targets: Sequence[tuple[str, str | None]],
    wanted: Collection[str] | None,
    stopped: Collection[str],
    clips: Mapping[str, tuple[float, float]],
) -> dict[str, str]:
    """Differentiate the sum of the targets, each weighted by a variable or else by ones.

    Returns the gradient's name for each wanted variable that has one. None wants them all.
    `clips` bounds the gradients of some variables before they are passed on.
    """
    backward = _Backward(Dataflow(program, block), stopped, clips)
    flow = backward.flow
    seeds = [(flow.read(name), backward.seed(flow.read(name), weight)) for name, weight in targets]
    symbols = [*flow.entering.values(), *(s for use in flow.uses for s in flatten(use.outputs))]
    symbols = [symbol for symbol in symbols if wanted is None or symbol.name in wanted]
    found = walk_backward(
        flow.uses, seeds, set(symbols), backward.vjp, backward.add, backward.blocked
    )
    # Of a variable that is written many times, the gradient is that of its first value.
    final = {symbol.name: found[symbol] for symbol in reversed(symbols) if symbol in found}
    backward.commit(set(final.values()) | backward.totals - set(found.values()))
    return {name: gradient.name for name, gradient in final.items()}


class _Backward:
    def __init__(
        self, flow: Dataflow, stopped: Collection[str], clips: Mapping[str, tuple[float, float]]
    ) -> None:
        self.flow, self.stopped, self.clips = flow, stopped, clips
        self.ops: list[_Pending] = []
        self.totals: set[_Gradient] = set()

    def blocked(self, symbol: Symbol) -> bool:
        return symbol.name in self.stopped or not symbol.differentiable

    def seed(self, target: Symbol, weight: str | None) -> _Gradient:
        role = {"op_role": int(Role.Backward | Role.Loss)}
        if weight is None and target.var and tuple(target.var.shape) == (1,):
            one = {"shape": [1], "value": 1.0, "dtype": int(dtype_code(target.var.dtype))}
            desc = OpDesc("fill_constant", {}, {}, role | one)
        elif weight is None:
            desc = OpDesc("fill_any_like", {"X": [target.name]}, {}, role | {"value": 1.0})
        else:
            desc = OpDesc("assign", {"X": [weight]}, {}, role)
        gradient = _Gradient(target)
        self.ops.append(_Pending(desc, outputs={"Out": [gradient]}))
        return gradient

    def add(self, parts: list[_Gradient]) -> _Gradient:
        total = parts[0]
        if len(parts) > 1:
            total = _Gradient(total.of, all(part.sparse for part in parts))
            self.ops.append(_Pending(OpDesc("sum"), {"X": parts}, {"Out": [total]}))
        if bounds := self.clips.get(total.of.name):
            clip = OpDesc("clip", attrs={"min": float(bounds[0]), "max": float(bounds[1])})
            parts, total = [total], _Gradient(total.of, total.sparse)
            self.ops.append(_Pending(clip, {"X": parts}, {"Out": [total]}))
        self.totals.add(total)
        return total

    def vjp(
        self, use: Use, grad_outputs: dict[Symbol, _Gradient], needs_grad: set[Symbol]
    ) -> Iterator[tuple[Symbol, _Gradient]]:
        root, order = use, 1
        while root.forward:
            root, order = root.forward, order + 1
        if root.op:
            need_derivative(type(root.op), order)

        inputs, outputs = use.inputs, use.outputs
        # A gradient operator's own slots would clash with their gradients'.
        if use.forward or use.desc.type.endswith("_grad"):
            inputs, outputs = {"X": use.sources}, {"Out": use.results}
        names = {slot: [s.name for s in symbols] for slot, symbols in (outputs | inputs).items()}
        attrs = {k: v for k, v in use.desc.attrs.items() if k not in ("op_role", "sub_block")}
        pending = _Pending(OpDesc(gradient_type(use.desc.type), names, {}, attrs, use.desc.site))
        self.ops.append(pending)

        for slot, symbols in outputs.items():
            if given := [grad_outputs[symbol] for symbol in symbols if symbol in grad_outputs]:
                pending.inputs[slot + GRAD] = given
        first = next(iter(pending.inputs.values()))[0].of
        attrs["later_writers"] = self.flow.writers(first.name, use.desc.type).index(use)
        if use.desc.sub_block is not None:
            attrs["stopped"] = Strings(sorted(self._stopped_within(use.desc.sub_block)))

        sparse = bool(attrs.get("is_sparse")) and order == 1
        for slot, symbols in inputs.items():
            for symbol in symbols:
                if symbol in needs_grad:
                    needs_grad.remove(symbol)  # one gradient for a variable that is read twice
                    is_table = slot == "W" and sparse
                    gradient = _Gradient(symbol, is_table)
                    pending.outputs.setdefault(slot + GRAD, []).append(gradient)
                    yield symbol, gradient

    def _stopped_within(self, index: int) -> set[str]:
        found: set[str] = set()
        for desc in self.flow.program.blocks[index].ops:
            found.update(n for n in desc.input_names + desc.output_names if n in self.stopped)
            if desc.sub_block is not None:
                found |= self._stopped_within(desc.sub_block)
        return found

    def commit(self, plainly_named: set[_Gradient]) -> None:
        """Name the gradients and append everything to the block."""
        counts: dict[str, int] = {}
        for pending in self.ops:
            for gradient in (each for listed in pending.outputs.values() for each in listed):
                self._declare(gradient, gradient in plainly_named, counts)
            desc = pending.desc
            for slots, gradients in (desc.inputs, pending.inputs), (desc.outputs, pending.outputs):
                slots.update({slot: [g.name for g in given] for slot, given in gradients.items()})
            desc.attrs.setdefault("op_role", int(Role.Backward))
            desc.attrs["op_role_var"] = Strings()
            self.flow.block.ops.append(desc)
        self.flow.program.revision += 1

    def _declare(self, gradient: _Gradient, plain: bool, counts: dict[str, int]) -> None:
        program, block = self.flow.program, self.flow.block
        stem = gradient.of.name + GRAD + ("_" if plain else "@RENAME@")
        name = stem[:-1] if plain else ""
        while not name or program.find_var(block, name):
            counts[stem] = counts.get(stem, -1) + 1
            name = f"{stem}{counts[stem]}"
        like = gradient.of.var or VarDesc(name)
        kind = VarType.SELECTED_ROWS if gradient.sparse else like.kind
        block.vars[name] = VarDesc(name, kind, like.dtype, like.shape, like.lod_level)
        gradient.name = name
