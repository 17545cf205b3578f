"""A program as an SVG picture: a box for each operator, with its parameters and any body inside."""

import unicodedata
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from refluid.cli.arranging import DOWN, Box, arrange
from refluid.cli.summary import printable
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, VarDesc, need
from refluid.runtime.serving import describe
from refluid.runtime.verification import unsupported_types

MAX_OPERATORS = 20_000
_LETTER, _LINE, _MARGIN = 7.3, 15, 8
_LONGEST_LINE, _MOST_LINES = 60, 10
_END, _PLAIN, _LEARNED, _BODY, _REFUSED = "#d9f0d3", "#f4f4f4", "#dbe9f6", "#fffbe8", "#f9d0cc"
# The attributes that are shown, unless they have these values.
_TELLING = {"is_reverse": False, "pooltype": "", "pooling_type": "", "strides": [1, 1], "groups": 1}
_ARROW = {"viewBox": "0 0 8 8", "refX": "8", "refY": "4", "orient": "auto", "id": "arrow"}


def draw(program: ProgramDesc) -> bytes:
    """The whole file."""
    count = sum(len(block.ops) for block in program.blocks)
    need(count <= MAX_OPERATORS, f"{count:,} operators pass a drawing's limit of {MAX_OPERATORS:,}")
    group, width, height = _Artist(program).block(program.blocks[0])
    width, height = width + 4 * _MARGIN, height + 4 * _MARGIN
    svg = Element("svg", _spelt(xmlns="http://www.w3.org/2000/svg", width=width, height=height))
    svg.attrib.update(_spelt(font_family="DejaVu Sans Mono, Menlo, monospace", font_size=12))
    marker = SubElement(svg, "marker", _ARROW, markerWidth="7", markerHeight="7")
    SubElement(marker, "path", d="M0 0L8 4L0 8z", fill="#555")
    SubElement(svg, "rect", width="100%", height="100%", fill="white")
    svg.append(_moved(group, 2 * _MARGIN, 2 * _MARGIN))
    return tostring(svg, "utf-8")


class _Artist:
    def __init__(self, program: ProgramDesc) -> None:
        self.program, self.refused = program, unsupported_types(program)

    def block(self, block: BlockDesc) -> tuple[Element, float, float]:
        """The block's picture and its size."""
        cards: dict[Box, Element] = {}
        writers: dict[str, Box] = {}
        edges: dict[tuple[Box, Box], None] = {}
        read = {name for op in block.ops for name in op.input_names}
        for op in block.ops:
            names = [] if op.type == "feed" else op.input_names
            for name in names:
                if name not in writers and not (var := self.var(block, name)).persistable:
                    writers[name], card = _card([name, describe(var)], _END)
                    cards[writers[name]] = card
            box, card = self.operator(block, op, read)
            cards[box] = card
            edges.update({(writers[name], box): None for name in names if name in writers})
            writers.update(dict.fromkeys(op.output_names, box))

        routes, width, height = arrange(list(cards), list(edges))
        group = Element("g")
        for route in routes:
            style = _spelt(fill="none", stroke="#555", marker_end="url(#arrow)")
            SubElement(group, "path", style, d=_path(route))
        group.extend([_moved(card, box.x - box.width / 2, box.y) for box, card in cards.items()])
        return group, width, height

    def operator(self, block: BlockDesc, op: OpDesc, read: set[str]) -> tuple[Box, Element]:
        if op.type in ("feed", "fetch"):
            names = op.output_names if op.type == "feed" else op.input_names
            side = "input" if op.type == "feed" else "output"
            types = [describe(self.var(block, name)) for name in names]
            return _card([f"{side} {', '.join(names)}", *types], _END)
        details = [f"{k}={op.attrs[k]}" for k, v in _TELLING.items() if op.attrs.get(k, v) != v]
        if op.sub_block is not None and not op.type.endswith("_grad"):
            return _card([op.type, *details], _BODY, self.block(self.program.blocks[op.sub_block]))
        stored = [var for name in op.input_names if (var := self.var(block, name)).persistable]
        details += [f"{var.name[-40:]} {list(var.shape)}" for var in stored]
        results = [name for name in op.output_names if name in read] or op.output_names[:1]
        # A body's variables are named, because that is how its steps pass them on.
        details += [f"→ {f'{n} ' * (block.idx > 0)}{describe(self.var(block, n))}" for n in results]
        if op.type in self.refused:
            return _card([op.type, "cannot be run", *details], _REFUSED)
        return _card([op.type, *details], _LEARNED if stored else _PLAIN)

    def var(self, block: BlockDesc, name: str) -> VarDesc:
        return self.program.find_var(block, name) or VarDesc(name)


def _card(
    lines: list[str], colour: str, body: tuple[Element, float, float] | None = None
) -> tuple[Box, Element]:
    """A box with a title, lines of text, and perhaps a picture under them."""
    if len(lines) > _MOST_LINES + 1:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    lines = [printable(line[:_LONGEST_LINE]) + "…" * (len(line) > _LONGEST_LINE) for line in lines]
    inner, inner_width, inner_height = body or (None, 0, -_MARGIN)
    text_height = len(lines) * _LINE + _MARGIN
    width = max(inner_width, max(map(_columns, lines)) * _LETTER) + 2 * _MARGIN
    box, card = Box(width, text_height + inner_height + _MARGIN), Element("g")
    frame = _spelt(width=box.width, height=box.height, rx=5, fill=colour, stroke="#777")
    SubElement(card, "rect", frame)
    for number, line in enumerate(lines, 1):
        style = _spelt(font_weight="bold") if number == 1 else _spelt(fill="#444")
        SubElement(card, "text", style | _spelt(x=_MARGIN, y=number * _LINE)).text = line
    if inner is not None:
        card.append(_moved(inner, _MARGIN, text_height))
    return box, card


def _path(route: list[Box]) -> str:
    """Curves between the layers, and straight down through each. The ends lean to each other."""
    places = [box.x for box in route]
    for end, neighbour in (0, 1), (-1, -2):
        reach = route[end].width / 4
        places[end] += max(-reach, min(reach, (route[neighbour].x - route[end].x) / 4))
    steps = [f"M{places[0]:.1f} {route[0].y + route[0].height:.1f}"]
    for (start, _), (stop, lower) in pairwise(zip(places, route)):
        top, bend = lower.y - DOWN, lower.y - DOWN / 2
        steps.append(f"V{top:.1f}C{start:.1f} {bend:.1f} {stop:.1f} {bend - 4:.1f} {stop:.1f}")
        steps.append(f" {lower.y:.1f}")
    return "".join(steps)


def _columns(line: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line)


def _moved(group: Element, x: float, y: float) -> Element:
    group.set("transform", f"translate({x:.1f} {y:.1f})")
    return group


def _spelt(**attributes: Any) -> dict[str, str]:
    return {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
