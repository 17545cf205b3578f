"""A block in single-assignment form: every write of a name makes a new symbol."""

from dataclasses import dataclass, field

from refluid.ir import BlockDesc, EnforceNotMet, OpDesc, ProgramDesc, VarDesc, VarType
from refluid.ops import GRAD, REGISTRY, Op, Value, lookup

EMPTY = "@EMPTY@"  # Fluid's name for no variable
_NO_COMPUTATION = ("feed", "fetch")
_HOLD_GRADIENTS = (VarType.LOD_TENSOR, VarType.SELECTED_ROWS, VarType.LOD_TENSOR_ARRAY)


class Symbol(Value):
    """A value that is written once. One that a gradient rule or a pass made has no variable."""

    __slots__ = ("name", "shape_id", "stored_shape", "var")

    def __init__(self, name: str = "", var: VarDesc | None = None) -> None:
        self.name, self.var = name, var
        self.shape_id = object()  # shared by symbols that are known to have one shape
        self.stored_shape: tuple[int, ...] = ()  # of a parameter, which each run checks

    @property
    def differentiable(self) -> bool:
        return not self.var or (self.var.dtype.kind == "f" and self.var.kind in _HOLD_GRADIENTS)

    def __repr__(self) -> str:
        return self.name or f"%{id(self) % 0xFFFFF:x}"


@dataclass(eq=False)
class Use:
    """An operator of the block, with symbols in place of names.

    It is a registered operator (`op`), the gradient of an earlier one (`forward`), or else the
    owner of a sub-block, which reads X and writes Out.
    """

    desc: OpDesc
    inputs: dict[str, list[Symbol]]
    outputs: dict[str, list[Symbol]] = field(default_factory=dict)
    op: Op | None = None
    forward: "Use | None" = None
    sources: list[Symbol] = field(default_factory=list)
    results: list[Symbol] = field(default_factory=list)


def primal_name(gradient: str) -> str:
    """`x` for `x@GRAD`, `x@GRAD_1` and `x@GRAD@RENAME@0`."""
    return gradient.rpartition(GRAD)[0]


def is_structural(op_type: str) -> bool:
    """Whether the planner, and no registered operator, gives this type its meaning."""
    if op_type in (*_NO_COMPUTATION, "while", "recurrent", "conditional_block", *_SAVED_ALIASES):
        return True
    forward = op_type.removesuffix("_grad")
    if op_type in REGISTRY or forward == op_type:
        return False
    return forward in REGISTRY or is_structural(forward)


def is_gradient(desc: OpDesc) -> bool:
    """Whether an operator turns the gradients of another's outputs into those of its inputs."""
    is_named_so = desc.type.endswith("_grad") or desc.type in _SAVED_ALIASES
    return is_named_so and all(GRAD in name or name == EMPTY for name in desc.output_names)


def flatten(slots: dict[str, list[Symbol]]) -> list[Symbol]:
    return [symbol for symbols in slots.values() for symbol in symbols]


class Dataflow:
    """The operators of one block, and which value each of their names stands for."""

    def __init__(self, program: ProgramDesc, block: BlockDesc) -> None:
        self.program, self.block = program, block
        self.entering: dict[str, Symbol] = {}  # read before they are written
        self.written: dict[str, Symbol] = {}  # as last written
        self._writers: dict[str, list[Use]] = {}
        self.uses = [self._use(desc) for desc in block.ops if desc.type not in _NO_COMPUTATION]

    def read(self, name: str) -> Symbol:
        """The value of a name after the operators seen so far."""
        if name not in self.written and name not in self.entering:
            self.entering[name] = self._symbol(name)
        return self.written.get(name) or self.entering[name]

    def writers(self, name: str, op_type: str) -> list[Use]:
        """The operators of a type that wrote a name, last first."""
        return [use for use in reversed(self._writers.get(name, ())) if use.desc.type == op_type]

    def _symbol(self, name: str) -> Symbol:
        return Symbol(name, self.program.find_var(self.block, name))

    def _use(self, desc: OpDesc) -> Use:
        inputs, outputs, op = desc.inputs, desc.outputs, None
        if forward := self._forward_of(desc):
            inputs = {slot: names for slot, names in inputs.items() if slot.endswith(GRAD)}
        elif desc.sub_block is not None:
            reads, writes = outer_names(self.program, desc)
            inputs, outputs = {"X": reads}, {"Out": writes}
        else:
            op = lookup(desc.type)(desc.attrs)
            inputs = {slot: inputs[slot] for slot in op.inputs if slot in inputs}
            inputs |= {slot: outputs.get(output, []) for slot, output in op.extends.items()}
            outputs = {slot: outputs[slot] for slot in op.outputs if slot in outputs}

        read = {s: [self.read(n) for n in names if n != EMPTY] for s, names in inputs.items()}
        use = Use(desc, read, op=op, forward=forward)
        for slot, names in outputs.items():
            use.outputs[slot] = [self._symbol(name) for name in names if op or name != EMPTY]
        for symbol in flatten(use.outputs):
            self.written[symbol.name] = symbol
            self._writers.setdefault(symbol.name, []).append(use)

        if op:
            use.sources = [symbol for slot in op.sources for symbol in read.get(slot, ())]
            use.results = [symbol for slot in op.results for symbol in use.outputs.get(slot, ())]
        else:
            use.sources = (forward.sources if forward else []) + flatten(read)
            use.results = flatten(use.outputs)
        return use

    def _forward_of(self, desc: OpDesc) -> Use | None:
        """For a gradient operator, the writer of a variable whose gradient it reads."""
        forward_type = _SAVED_ALIASES.get(desc.type, desc.type.removesuffix("_grad"))
        seeds = [n for s, ns in desc.inputs.items() if s.endswith(GRAD) for n in ns if n != EMPTY]
        if forward_type == desc.type or not seeds:
            return None
        if desc.sub_block is not None:
            raise NotImplementedError(
                f"refluid cannot run the {desc.type} that Fluid saved in this program; "
                "build the network in Python and load its parameters"
            )
        later = desc.attrs.get("later_writers", 0)
        for use in self.writers(primal_name(seeds[0]), forward_type)[later : later + 1]:
            same = all(desc.inputs.get(s, names) == names for s, names in use.desc.inputs.items())
            if same or "later_writers" in desc.attrs or desc.type not in REGISTRY:
                return use
        if desc.type not in REGISTRY and forward_type in REGISTRY:
            raise EnforceNotMet(
                f"{desc.type} reads {seeds[0]!r}, but no {forward_type} before it writes "
                f"{primal_name(seeds[0])!r}; keep the forward operators in the program"
            )
        return None


# Gradient operators in programs that Fluid saved, where not named `<type>_grad`.
_SAVED_ALIASES = {"cross_entropy_grad2": "cross_entropy2"}


def gradient_type(op_type: str) -> str:
    """What the gradient operator of an operator is called."""
    aliases = (alias for alias, forward in _SAVED_ALIASES.items() if forward == op_type)
    return next(aliases, op_type + "_grad")


def outer_names(program: ProgramDesc, owner: OpDesc) -> tuple[list[str], list[str]]:
    """The variables outside that the owner of a sub-block depends on, and those that it writes.

    What it writes it also depends on: a body that never runs leaves the old value.
    """
    assert owner.sub_block is not None
    body = program.blocks[owner.sub_block]
    reads, writes = list(owner.input_names), []
    for desc in body.ops:
        if desc.sub_block is None:
            used, changed = desc.input_names, desc.output_names
        else:
            used, changed = outer_names(program, desc)
        reads += [name for name in used if _is_outer(body, name)]
        writes += [name for name in changed if _is_outer(body, name)]
    stacked = owner.outputs.get("outputs", [])  # of a `recurrent`
    return list(dict.fromkeys(reads + writes)), list(dict.fromkeys(writes + stacked))


def _is_outer(body: BlockDesc, name: str) -> bool:
    return name != EMPTY and (name not in body.vars or body.vars[name].persistable)
