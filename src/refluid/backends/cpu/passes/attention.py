"""Finding `softmax(Q K' + mask) V` where nothing else reads its steps, as when serving."""

from typing import Any, NamedTuple

from refluid.compiler.fusion.groups import Group, boundary_of, group_node
from refluid.compiler.graph import Graph, Node, Symbol, UseDef
from refluid.ops.custom import is_built_in

SWAP = [0, 2, 1, 3]  # between [batch, token, head, feature] and [batch, head, token, feature]
_PLAIN = {"transpose_X": False, "head_number": 1}


class Operand(NamedTuple):
    symbol: Symbol
    is_swapped: bool  # whether tokens come before heads


class Attention(Group):
    """`gain * softmax(alpha * query @ key' + mask) @ value`, for each head."""

    type = "attention"
    pointwise = False
    operands: list[Operand]  # the query, key, value and result
    mask: Symbol | None
    mask_axis: int = -1
    alpha: float = 1.0
    gain: float = 1.0


def fuse_attention(graph: Graph) -> None:
    uses, order = UseDef(graph), {node: index for index, node in enumerate(graph.nodes)}
    changes: dict[Node, Node | None] = {}
    for node in graph.nodes:
        if node.op.type == "softmax" and (members := (match := _Match(uses)).members(node)):
            if not changes.keys().isdisjoint(match.parts):
                continue
            parts = sorted(match.parts, key=order.__getitem__)
            group = group_node(Attention, parts, boundary_of(parts, uses))
            group.op = group.op.replace(**members)
            changes |= dict.fromkeys(parts) | {parts[-1]: group}
    graph.replace(changes)


class _Match:
    """It grows from a softmax in both directions, over values that have no other reader."""

    def __init__(self, uses: UseDef) -> None:
        self.uses, self.parts = uses, list[Node]()

    def members(self, softmax: Node) -> dict[str, Any] | None:
        if not self._take(softmax, "softmax") or softmax.op.attrs["axis"] not in (-1, 3):
            return None
        scores, weights, mask = softmax.reads[0], softmax.writes[0], None
        if add := self._take(self._writer(scores), "elementwise_add"):
            scores, mask = add.reads
        scores, alpha = self._before_scale(scores)
        first = self._take(self._writer(scores), "matmul", transpose_Y=True, **_PLAIN)
        gain = 1.0
        if dropout := self._take(self._reader(weights), "dropout", is_test=True):
            weights, gain = dropout.writes[0], dropout.op.factor  # type: ignore[attr-defined]
        second = self._take(self._reader(weights), "matmul", transpose_Y=False, **_PLAIN)
        if not (first and second and second.reads[0] is weights):
            return None
        query, factor = self._before_scale(first.reads[0])
        operands = [*map(self._before_swap, (query, first.reads[1], second.reads[1]))]
        swap = self._take(self._reader(second.writes[0]), "transpose transpose2", axis=SWAP)
        return {
            "operands": [*operands, Operand((swap or second).writes[0], bool(swap))],
            "mask": mask,
            "mask_axis": add.op.attrs["axis"] if add else -1,
            "alpha": alpha * factor * first.op.attrs["alpha"],
            "gain": gain * second.op.attrs["alpha"],
        }

    def _before_scale(self, symbol: Symbol) -> tuple[Symbol, float]:
        scale = self._take(self._writer(symbol), "scale", bias=0)
        return (scale.reads[0], scale.op.attrs["scale"]) if scale else (symbol, 1.0)

    def _before_swap(self, symbol: Symbol) -> Operand:
        swap = self._take(self._writer(symbol), "transpose transpose2", axis=SWAP)
        return Operand(swap.reads[0] if swap else symbol, bool(swap))

    def _writer(self, symbol: Symbol) -> Node | None:
        return self.uses.writer(symbol) if self._reader(symbol) else None

    def _reader(self, symbol: Symbol) -> Node | None:
        readers = self.uses.readers(symbol)
        return readers[0] if len(readers) == 1 else None

    def _take(self, node: Node | None, types: str, **attrs: Any) -> Node | None:
        """Make the node a part, if it has just its X and Y and only its first output is read."""
        if not (node and node.op.type in types.split() and is_built_in(node.op)):
            return None
        operands = [len(node.inputs.get(slot, ())) for slot in "XY" if slot in node.op.inputs]
        is_whole = {*operands} == {1} and len(node.reads) == len(operands) and node.writes
        is_plain = is_whole and not self.uses.readers(*node.writes[1:])
        if not (is_plain and all(node.op.attrs[name] == value for name, value in attrs.items())):
            return None
        self.parts.append(node)
        return node
