"""From a block to a graph: gradient operators are expanded, and sub-blocks become loops."""

from collections.abc import Collection

from refluid.autodiff.dataflow import Dataflow, Symbol, Use, flatten, primal_name
from refluid.compiler.graph.loops import Body, loop
from refluid.compiler.graph.nodes import Graph, Node
from refluid.compiler.lowering.differentiate import Differentiator
from refluid.compiler.lowering.hoisting import hoist
from refluid.compiler.lowering.shapes import ShapeTrackingGraph
from refluid.compiler.lowering.while_to_scan import while_to_scan
from refluid.ir import EnforceNotMet, Role, VarType
from refluid.ops import apply
from refluid.ops.custom import distinct_from_built_in
from refluid.ops.tracing import Slots, tracing


def lower(flow: Dataflow, optimize: bool, fetched: Collection[str] = ()) -> Graph:
    """The graph of a block, as yet without results."""
    return _Lowering(flow, optimize, fetched).graph


class _Lowering:
    def __init__(self, flow: Dataflow, optimize: bool, fetched: Collection[str]) -> None:
        self.flow, self.optimize, self.graph = (
            flow,
            optimize,
            ShapeTrackingGraph() if optimize else Graph(),
        )
        # The nodes that a use's outputs depend on, given its sources.
        self.nodes_of: dict[Use, list[Node]] = {}
        self.differentiated = {use.forward for use in flow.uses}
        # A gradient that someone looks at must have its variable's LoD. Rules never need it.
        seen = [*fetched]
        for use in flow.uses:
            if not use.desc.attrs.get("op_role", 0) & Role.Backward:
                seen += use.desc.input_names
        self.shown = set(map(primal_name, seen))

        with tracing(self.graph):
            for use in flow.uses:
                self.graph.origin, start = use.desc, len(self.graph.nodes)
                if use.forward:
                    self._gradient(use, use.forward)
                elif use.op:
                    self.graph.trace(distinct_from_built_in(use.op), use.inputs, use.outputs, None)
                else:
                    self._sub_block(use)
                earlier = self.nodes_of[use.forward] if use.forward else []
                self.nodes_of[use] = earlier + self.graph.nodes[start:]

    def _gradient(self, use: Use, forward: Use) -> None:
        results = {symbol.name: symbol for symbol in forward.results}
        sources = {symbol.name: symbol for symbol in flatten(forward.inputs) + forward.sources}
        seeds = [
            (results[name], given)
            for given in flatten(use.inputs)
            if (name := primal_name(given.name)) in results
        ]
        outputs = [
            (sources.get(primal_name(s.name)) or _stand_in(forward, slot, s), s)
            for slot, given in use.outputs.items()
            for s in given
        ]
        final = self.optimize and use not in self.differentiated
        found = Differentiator(set(use.desc.attrs.get("stopped", ())), final).gradients(
            self.nodes_of[forward], seeds, [source for source, _ in outputs if source]
        )
        for source, output in outputs:
            if source is None:
                raise EnforceNotMet(f"{use.desc.type} writes {output.name!r}, which is no gradient")
            gradient = found.pop(source, None)
            stored = source.var and source.var.persistable
            if gradient is None or (source.name in self.shown and not stored):
                apply("or_zeros", X=gradient, Like=source, out=output)
            else:
                apply("assign", X=gradient, out=output)

    def _sub_block(self, use: Use) -> None:
        desc, program = use.desc, self.flow.program
        assert desc.sub_block is not None
        inner = Dataflow(program, program.blocks[desc.sub_block])
        outer = {symbol.name: symbol for symbol in use.inputs["X"]}
        written = {symbol.name: symbol for symbol in use.outputs["Out"]}
        for name, symbol in inner.entering.items():
            if name in outer and name not in written and name not in desc.inputs.get("inputs", ()):
                symbol.stored_shape = outer[name].stored_shape
        body = Body(lower(inner, self.optimize))
        outputs = [written.pop(name) for name in desc.outputs.get("outputs", [])]
        inputs: Slots = {"Carried": [], "Scanned": [], "Captured": [], "Steps": []}
        next_carried, finals, whole = [], [], []

        def carry(name: str, initial: Symbol, result: str) -> Symbol:
            var = program.find_var(inner.block, name)
            next_carried.append(inner.read(result))
            body.carried.append(inner.entering.get(name) or Symbol(name, var))
            inputs["Carried"].append(initial)
            finals.append(written.get(name) or Symbol())
            return body.carried[-1]

        carried = {name: carry(name, outer[name], name) for name in written}
        if desc.type == "while":
            (name,) = desc.inputs["Condition"]
            body.condition = carried.get(name) or carry(name, outer[name], name)
        elif desc.type == "conditional_block":
            scalar = desc.attrs.get("is_scalar_condition", False)
            tested = [outer[name] for name in desc.inputs["Cond"]]
            inputs["Steps"] = [apply("branch_steps", X=tested, is_scalar_condition=scalar)]
        elif desc.type == "recurrent":
            states = desc.attrs["ex_states"], desc.inputs["initial_states"], desc.attrs["states"]
            for before, initial, after in zip(*states):
                carry(before, outer[initial], after)
            body.scanned = [inner.entering.get(n) or Symbol(n) for n in desc.inputs["inputs"]]
            whole = [outer[name] for name in desc.inputs["inputs"]]
            inputs["Scanned"] = [apply("split_steps", X=each) for each in whole]
            inputs["Steps"] = [apply("count_steps", X=whole)]
        else:
            raise NotImplementedError(f"refluid does not have the operator {desc.type!r} yet")

        body.set_results(next_carried, [inner.read(symbol.name) for symbol in outputs], [])
        known = set(body.parameters)
        for symbol in body.graph.parameters:
            if symbol not in known:
                body.captured.append(symbol)
                inputs["Captured"].append(outer.get(symbol.name) or _fresh(symbol))

        is_branch = desc.type == "conditional_block"
        collected = []
        if self.optimize and desc.type == "while":
            collected = while_to_scan(body, inputs, finals, self.graph)
        if self.optimize and not is_branch:
            hoist(body, inputs, dict(zip(inputs["Scanned"], whole)))
        op = loop({"reverse": desc.attrs.get("reverse"), "is_branch": is_branch}).replace(body=body)
        stacked = self.graph.trace(op, inputs, {"Final": finals}, None)["Stacked"]
        for steps, output in zip(stacked, outputs):
            apply("join_steps", X=steps, out=output, **_empty_steps(output))
        for steps, (before, after, first) in zip(stacked, collected):
            apply(
                "with_entries", X=steps, Array=before, Steps=inputs["Steps"], first=first, out=after
            )


def _stand_in(forward: Use, slot: str, gradient: Symbol) -> Symbol | None:
    """What a rewrite gave an operator in place of a gradient's variable: `x.quantized` for `x`."""
    given = forward.inputs.get(primal_name(slot), forward.sources)
    if len(given) > 1:
        given = [each for each in given if each.name.startswith(primal_name(gradient.name) + ".")]
    return min(given, key=lambda each: len(each.name), default=None)


def _fresh(local: Symbol) -> Symbol:
    """The value of a body's own variable before anything writes it."""
    if (var := local.var) and var.kind == VarType.LOD_TENSOR_ARRAY:
        return apply("new_array", shape=var.shape, dtype=var.dtype, lod_level=var.lod_level)
    return Symbol(local.name, local.var)


def _empty_steps(output: Symbol) -> dict[str, object]:
    """What `join_steps` needs to know if there are no steps to learn it from."""
    return {"shape": output.var.shape, "dtype": output.var.dtype} if output.var else {}
