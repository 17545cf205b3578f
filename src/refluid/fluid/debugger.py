"""A program shown as lines of code, or as a graph."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from refluid.fluid.framework import Block, Program
from refluid.ir import OpDesc
from refluid.ops import GRAD


def pprint_program_codes(program_desc: Program) -> str:
    """The forward part of every block, as text."""
    return "\n".join(map(pprint_block_codes, program_desc.blocks))


def pprint_block_codes(block_desc: Block, show_backward: bool = False) -> str:
    """One line for each variable, then one for each operator."""
    lines = [f"# block {block_desc.idx}, inside {block_desc.parent_idx}"]
    lines += [f"{var.name}: {var.dtype}{list(var.shape)}" for var in block_desc.ir.vars.values()]
    lines += map(_as_code, block_desc.ir.ops)
    return "".join(f"{line}\n" for line in lines if show_backward or GRAD not in line)


def _as_code(op: OpDesc) -> str:
    arguments = [f"{slot}={'+'.join(names)}" for slot, names in op.inputs.items() if names]
    arguments += [f"{k}={v!r:.60}" for k, v in op.attrs.items() if not k.startswith("op_")]
    return f"{', '.join(op.output_names)} = {op.type}({', '.join(arguments)})"


def draw_block_graphviz(
    block: Block, highlights: Sequence[str] | None = None, path: str = "./temp.dot"
) -> None:
    """Write a file for Graphviz's `dot`. Names that match a pattern in `highlights` are red."""

    def node(key: str, label: str, shape: str) -> str:
        color = "red" if any(re.match(each, label) for each in highlights or ()) else "black"
        return f"{key} [label={json.dumps(label, ensure_ascii=False)} shape={shape} color={color}]"

    names = dict.fromkeys(n for op in block.ir.ops for n in op.input_names + op.output_names)
    keys = {name: f"var{index}" for index, name in enumerate(names)}
    lines = [node(key, name, "ellipse") for name, key in keys.items()]
    for index, op in enumerate(block.ir.ops):
        lines.append(node(f"op{index}", op.type, "box"))
        lines += [f"{keys[name]} -> op{index}" for name in op.input_names]
        lines += [f"op{index} -> {keys[name]}" for name in op.output_names]
    Path(path).write_text("\n  ".join(["digraph {", *lines]) + "\n}\n", "utf-8")
