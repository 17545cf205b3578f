"""`refluid inspect`: what is in a checkpoint or a saved model, whether or not that can be run."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from refluid.formats.variables import stored_variables
from refluid.formats.weights import read_weights
from refluid.ir import EnforceNotMet, ProgramDesc, VarDesc
from refluid.runtime.model import SavedModel
from refluid.runtime.serving import describe
from refluid.runtime.verification import unsupported_types

LARGEST_SHOWN = 10
_WEIGHTS_ALONE = [
    "These are parameters alone. To run them, build the network with its script and load them.",
    "`refluid export` writes them as .safetensors or .npz.",
]


def printable(text: str) -> str:
    """The text with escapes in place of whatever a terminal or a page would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def summarize(program: ProgramDesc, file: Path) -> dict[str, Any]:
    """The facts, as JSON holds them. `problem` says why the model does not load, or is None."""
    try:
        SavedModel.find(file)
        problem = None
    except (EnforceNotMet, OSError) as error:
        problem = str(error)
    types = Counter(op.type for block in program.blocks for op in block.ops)
    del types["feed"], types["fetch"]
    parameters = map(_parameter, stored_variables(program))
    return {
        "program": str(file),
        "inputs": _ends(program, "feed"),
        "outputs": _ends(program, "fetch"),
        "blocks": len(program.blocks),
        "operators": dict(types.most_common()),
        "parameters": sorted(parameters, key=lambda facts: -facts["bytes"]),
        "variables": [
            _facts(var) | {"operator": op.type}
            for op in program.blocks[0].ops
            for name in op.output_names
            if op.type != "fetch" and (var := program.blocks[0].vars.get(name))
        ],
        "unsupported": unsupported_types(program),
        "problem": problem,
    }


def summarize_weights(files: list[Path]) -> dict[str, Any]:
    """The same, where there is no program."""
    arrays = read_weights(files).items()
    variables = (VarDesc(name, dtype=array.dtype, shape=array.shape) for name, array in arrays)
    return {"files": [*map(str, files)], "parameters": [*map(_parameter, variables)]}


def as_text(summary: dict[str, Any], in_full: bool = False) -> str:
    """The summary for people. `in_full` lists every variable and parameter."""
    if "files" in summary:
        lines = [*_parameter_table(summary["parameters"], True)[1:], "", *_WEIGHTS_ALONE]
        return "\n".join(map(printable, lines))
    operators = summary["operators"]
    lines = [summary["program"]]
    for side in "inputs", "outputs":
        lines += _table(side.title(), [(var["name"], var["type"]) for var in summary[side]])

    blocks = f" in {summary['blocks']} blocks" * (summary["blocks"] > 1)
    marks = dict.fromkeys(summary["unsupported"], "  cannot be run")
    rows = [(name, f"{count:4}{marks.get(name, '')}") for name, count in operators.items()]
    lines += _table(f"Operators: {sum(operators.values())}{blocks}", rows)

    if in_full:
        rows = [(v["name"], f"{v['type']}, from {v['operator']}") for v in summary["variables"]]
        lines += _table("Variables", rows)
    lines += [*_parameter_table(summary["parameters"], in_full), ""]

    if summary["problem"]:
        lines += f"refluid cannot run this model: {summary['problem']}".splitlines()
    else:
        lines.append("The model loads, and refluid has all of its operators.")
    return "\n".join(map(printable, lines))


def _parameter_table(parameters: list[dict[str, Any]], in_full: bool) -> list[str]:
    size, stored = (sum(var[key] for var in parameters) for key in ("size", "bytes"))
    rows = [(var["name"], f"{var['size']:11,}  {var['type']}") for var in parameters]
    if len(rows) > LARGEST_SHOWN and not in_full:
        rows[LARGEST_SHOWN:] = [(f"and {len(rows) - LARGEST_SHOWN} more", "")]
    title = f"Parameters: {size:,} numbers in {len(parameters)} tensors, {stored / 1e6:,.2f} MB"
    return _table(title, rows)


def _parameter(var: VarDesc) -> dict[str, Any]:
    size = math.prod(max(n, 0) for n in var.shape)
    return _facts(var) | {"size": size, "bytes": size * var.dtype.itemsize}


def _table(title: str, rows: list[tuple[str, str]]) -> list[str]:
    width = min(max((len(name) for name, _ in rows), default=0), 48)
    return ["", title, *(f"  {name:{width}}  {rest}".rstrip() for name, rest in rows)]


def _facts(var: VarDesc) -> dict[str, Any]:
    return {
        "name": var.name,
        "type": describe(var),
        "dtype": var.dtype.name,
        "shape": list(var.shape),
        "lod_level": var.lod_level,
    }


def _ends(program: ProgramDesc, op_type: str) -> list[dict[str, Any]]:
    block = program.blocks[0]
    ops = [op for op in block.ops if op.type == op_type and isinstance(op.attrs.get("col"), int)]
    ops.sort(key=lambda op: op.attrs["col"])
    names = [n for op in ops for n in (op.output_names if op_type == "feed" else op.input_names)]
    return [_facts(block.vars.get(name) or VarDesc(name)) for name in names]
